"""The conductor's process: one thread that moves messages between sockets and the pure conductor."""

from __future__ import annotations

import contextlib
import os
import resource
import selectors
import signal
import socket
import time
import traceback
from math import inf
from typing import Any

import msgspec

from lpel.conductor.clients import REQUESTS, Clients
from lpel.conductor.conductor import Conductor
from lpel.conductor.meter_log import MeterLog
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.output_pipe import OutputPipe
from lpel.wire.pickled import Pickled

# Tells a core to look in its mailbox in the middle of a firing. Ignored by a process that does not expect it.
INTERRUPT = signal.SIGURG
_NEEDED = {"owner", "governor", "meter"}


def interrupt(pid: int) -> None:
    """A core on another node has no number here, and is interrupted by its relay."""
    if pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, INTERRUPT)


class Hub:
    """It never blocks on a peer: what a socket cannot take waits in that peer's mailbox."""

    def __init__(self, conductor: Conductor, listener: socket.socket) -> None:
        # Every large payload in flight is an open file here.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._conductor = conductor
        self._listener = listener
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._hellos: dict[Mailbox, m.Hello] = {}
        self._cores: dict[int, Mailbox] = {}
        self._roles: dict[str, Mailbox] = {}
        self._clients = Clients(self._post, self._step)
        self._unflushed: set[Mailbox] = set()
        self._clogged: set[Mailbox] = set()
        self._pidfds: dict[Mailbox, int] = {}
        self._meter_log = MeterLog()
        self._is_ready = False
        self._is_stopping = False

    def serve(self) -> None:
        """Until the owner says `Stop` or goes away."""
        try:
            while not self._is_stopping:
                self._turn()
        except Exception:
            for mailbox, hello in self._hellos.items():
                if hello.role in ("owner", "guest"):
                    mailbox.post(m.Crashed(traceback.format_exc()))
                    self._flush(mailbox)
            raise
        finally:
            self._listener.close()
            for mailbox in self._hellos:
                mailbox.close()

    def _turn(self) -> None:
        wake = self._conductor.next_wake
        for key, events in self._selector.select(None if wake == inf else wake - time.monotonic()):
            mailbox: Mailbox | OutputPipe | None = key.data
            if isinstance(mailbox, OutputPipe):
                self._pass_output(mailbox)
            elif mailbox is None:
                connection, _ = self._listener.accept()
                connection.setblocking(False)
                self._selector.register(connection, selectors.EVENT_READ, Mailbox(connection))
            elif mailbox.socket.fileno() < 0:
                continue
            elif key.fd == self._pidfds.get(mailbox):
                # What it said last still counts: shutting down lets that be read, and then ends the reading.
                mailbox.socket.shutdown(socket.SHUT_RD)
                self._read(mailbox)
            else:
                if events & selectors.EVENT_WRITE:
                    self._unflushed.add(mailbox)
                if events & selectors.EVENT_READ:
                    self._read(mailbox)
        if time.monotonic() >= wake:
            self._step(m.Wake())
        # Cores first, since they idle until they hear.
        for mailbox in sorted(self._unflushed, key=lambda mailbox: self._hellos[mailbox].core < 0):
            self._flush(mailbox)
        self._unflushed.clear()

    def _read(self, mailbox: Mailbox) -> None:
        try:
            messages = mailbox.receive()
        except (OSError, msgspec.DecodeError):
            self._leave(mailbox)
            return
        for message in messages:
            if type(message) is m.Piped:
                self._selector.register(pipe := OutputPipe(message), selectors.EVENT_READ, pipe)
            elif isinstance(message, m.ToClient):
                if type(message) is not m.Reported or self._meter_log.is_news():
                    self._route(message)
            elif isinstance(message, m.Hello):
                self._join(mailbox, message)
            elif isinstance(message, m.Stop):
                self._is_stopping = True
            elif isinstance(message, m.MeterSaved):
                self._meter_log.shorten(message)
            elif type(message) in REQUESTS:
                self._clients.handle(message, mailbox, self._hellos[mailbox].pid)
            elif type(message) is m.Grown:
                self._grow(message)
            else:
                self._step(message)

    def _pass_output(self, pipe: OutputPipe) -> None:
        if (printed := pipe.read()) is None:
            self._selector.unregister(pipe)
        elif printed.text:
            self._route(printed)

    def _grow(self, grown: m.Grown) -> None:
        for instruction in self._conductor.grow(grown, time.monotonic()):
            self._route(instruction)
        for mailbox, hello in self._hellos.items():
            if hello.role in ("owner", "guest"):
                self._post(mailbox, m.Described(0, grown.chip))

    def _step(self, event: m.Message) -> None:
        for instruction in self._conductor.step(event, time.monotonic()):
            self._route(instruction)

    def _route(self, message: Any) -> None:
        if isinstance(message, m.ToCore):
            mailbox = self._cores.get(message.core)
        elif isinstance(message, m.ToClient):
            self._clients.tell(message)
            return
        elif isinstance(message, m.ToMeter):
            self._meter_log.messages.append(message)
            mailbox = self._roles.get("meter")
        elif isinstance(message, m.ToEndpoint):
            mailbox = self._roles.get("meter")
        elif isinstance(message, m.ToAgent):
            mailbox = self._roles.get(message.steward)
        else:
            mailbox = self._roles.get("governor")
        if mailbox is None:
            return
        self._post(mailbox, message)
        if isinstance(message, m.Drop) and message.interrupts:
            self._flush(mailbox)
            interrupt(self._hellos[mailbox].pid)

    def _post(self, mailbox: Mailbox, message: m.Message) -> None:
        mailbox.post(message)
        self._unflushed.add(mailbox)

    def _flush(self, mailbox: Mailbox) -> None:
        try:
            is_clogged = not mailbox.flush()
        except OSError:
            return  # Reading will show that the peer is gone.
        if is_clogged != (mailbox in self._clogged):
            self._clogged ^= {mailbox}
            events = selectors.EVENT_READ | (selectors.EVENT_WRITE if is_clogged else 0)
            self._selector.modify(mailbox.socket, events, mailbox)

    def _join(self, mailbox: Mailbox, hello: m.Hello) -> None:
        if earlier := self._cores.get(hello.core) or self._roles.get(hello.role):
            self._leave(earlier)
        self._hellos[mailbox] = hello
        # A child that a dead process had forked may keep its socket open, so the process is watched too.
        with contextlib.suppress(AttributeError, OSError):
            self._pidfds[mailbox] = os.pidfd_open(hello.pid)
            self._selector.register(self._pidfds[mailbox], selectors.EVENT_READ, mailbox)
        if hello.role == "core":
            self._cores[hello.core] = mailbox
            self._step(m.CoreJoined(hello.core, hello.pid))
        elif hello.role == "guest":
            self._post(mailbox, m.Described(0, Pickled(self._conductor.chip)))
        else:
            self._roles[hello.role] = mailbox
        if hello.role == "governor":
            self._step(m.GovernorJoined())
        elif hello.role == "meter":
            if self._meter_log.state:
                self._post(mailbox, self._meter_log.state)
            self._step(m.MeterJoined())
            for message in self._meter_log.replay():
                self._post(mailbox, message)
        is_complete = len(self._cores) == self._conductor.chip.cores and self._roles.keys() >= _NEEDED
        if is_complete and not self._is_ready:
            self._is_ready = True
            self._post(self._roles["owner"], m.Ready())

    def _leave(self, mailbox: Mailbox) -> None:
        self._selector.unregister(mailbox.socket)
        mailbox.close()
        if (pidfd := self._pidfds.pop(mailbox, None)) is not None:
            self._selector.unregister(pidfd)
            os.close(pidfd)
        self._unflushed.discard(mailbox)
        self._clogged.discard(mailbox)
        match self._hellos.pop(mailbox, None):
            case m.Hello(role="core", core=core):
                del self._cores[core]
                self._step(m.CoreLost(core))
            case m.Hello(role="owner"):
                self._is_stopping = True
            case m.Hello(role="guest"):
                self._clients.leave(mailbox)
            case m.Hello(role=role):
                del self._roles[role]
                if role == "governor":
                    self._step(m.GovernorLost())
