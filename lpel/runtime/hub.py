"""The conductor's process: one thread that moves messages between sockets and the router."""

from __future__ import annotations

import contextlib
import os
import resource
import selectors
import signal
import socket
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from typing import TYPE_CHECKING

import msgspec

from hwmodel.linux.pidfd import pidfd_open
from lpel.conductor.clients import Peer
from lpel.runtime.frozen import Watchdog
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.output_pipe import OutputPipe

if TYPE_CHECKING:
    from lpel.conductor.router import Router

# Tells a core to look in its mailbox in the middle of a firing. Ignored by a process that does not expect it.
INTERRUPT = signal.SIGURG
# What the governor and the meter must answer.
_QUESTIONS = (m.Observed, m.Accounted)

Send = Callable[[m.Message], None]


def interrupt(pid: int) -> None:
    """A core on another node has no number here, and is interrupted by its relay."""
    if pid:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, INTERRUPT)


def allow_many_files() -> None:
    """Every large payload that a process holds is an open file."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Hub:
    """It never blocks on a peer: what a socket cannot take waits in that peer's mailbox."""

    def __init__(self, router: Router, listener: socket.socket) -> None:
        allow_many_files()
        self._router = router
        self._listener = listener
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        self._peers: dict[Mailbox, Peer] = {}
        self._unflushed: set[Mailbox] = set()
        self._clogged: set[Mailbox] = set()
        self._pidfds: dict[Mailbox, int] = {}
        self._watchdog = Watchdog(router.conductor.scheduler, os.getppid())
        self._answers: deque[tuple[m.Message, Peer]] = deque()
        self._is_stopping = False

    def lodge(self, role: str, make: Callable[[Send], Send]) -> None:
        """Play a role in this process. `make` is told how to answer, and gives what takes its messages."""
        peer: Peer = Peer(m.Hello(role), make(lambda answer: self._answers.append((answer, peer))))
        self._watchdog.join(peer.hello)
        self._router.join(peer, time.monotonic())

    def serve(self) -> None:
        """Until the owner says `Stop` or goes away."""
        try:
            while not self._is_stopping:
                self._turn()
        except Exception:
            self._router.tell_every_client(m.Crashed(traceback.format_exc()))
            self._flush_all()
            raise
        finally:
            self._listener.close()
            for mailbox in self._peers:
                mailbox.close()

    def _turn(self) -> None:
        wake = self._router.conductor.next_wake
        until = min(wake, self._watchdog.next_look)
        ready = self._selector.select(None if until == inf else until - time.monotonic())
        # What a box has printed goes first, so that it comes before the news of that box's failure.
        for key, _ in ready:
            if type(key.data) is OutputPipe:
                self._pass_output(key.data)
        for key, events in ready:
            if key.data is None:
                connection, _ = self._listener.accept()
                connection.setblocking(False)
                self._selector.register(connection, selectors.EVENT_READ, Mailbox(connection))
            elif type(mailbox := key.data) is OutputPipe or mailbox.socket.fileno() < 0:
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
        if (now := time.monotonic()) >= wake:
            self._router.step(m.Wake(), now)
        if now >= self._watchdog.due:
            self._watchdog.look(self._peers.values(), now)
        while self._answers:
            self._router.hear(*self._answers.popleft(), time.monotonic())
        self._flush_all()

    def _read(self, mailbox: Mailbox) -> None:
        try:
            messages = mailbox.receive()
        except (OSError, msgspec.DecodeError):
            self._leave(mailbox)
            return
        for message in messages:
            if type(message) is m.Hello:
                self._join(mailbox, message)
            elif mailbox not in self._peers:
                self._leave(mailbox)
                return
            elif type(message) is m.Stop:
                self._is_stopping = True
            elif type(message) is m.Crashed:
                self._router.tell_every_client(message)
                self._is_stopping = True
            elif type(message) is m.Piped:
                self._selector.register(pipe := OutputPipe(message), selectors.EVENT_READ, pipe)
            else:
                self._watchdog.asked.pop(peer := self._peers[mailbox], None)
                self._router.hear(message, peer, time.monotonic())

    def _pass_output(self, pipe: OutputPipe) -> None:
        if (printed := pipe.read()) is None:
            self._selector.unregister(pipe)
        elif printed.text:
            self._router.clients.tell(printed)

    def _post(self, mailbox: Mailbox, message: m.Message) -> None:
        mailbox.post(message)
        self._unflushed.add(mailbox)
        if type(message) is m.Drop and message.interrupts:
            self._flush(mailbox)
            interrupt(self._peers[mailbox].hello.pid)
        elif type(message) in _QUESTIONS:
            self._watchdog.asked.setdefault(self._peers[mailbox], time.monotonic())

    def _flush_all(self) -> None:
        # Cores first, since they idle until they hear.
        mailboxes: Iterable[Mailbox] = self._unflushed
        if len(self._unflushed) > 1:
            mailboxes = sorted(mailboxes, key=lambda mailbox: self._peers[mailbox].hello.core < 0)
        for mailbox in mailboxes:
            self._flush(mailbox)
        self._unflushed.clear()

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
        if earlier := self._router.holder_of(hello):
            self._leave(next(other for other, peer in self._peers.items() if peer is earlier))
        # A core that talks nonsense is replaced, but a client has other jobs.
        mailbox.forgives = hello.role in ("owner", "guest")
        peer = self._peers[mailbox] = Peer(hello, partial(self._post, mailbox))
        # A child that a dead process had forked may keep its socket open, so the process is watched too.
        with contextlib.suppress(OSError):
            self._pidfds[mailbox] = pidfd_open(hello.pid)
            self._selector.register(self._pidfds[mailbox], selectors.EVENT_READ, mailbox)
        self._watchdog.join(hello)
        self._router.join(peer, time.monotonic())

    def _leave(self, mailbox: Mailbox) -> None:
        self._selector.unregister(mailbox.socket)
        mailbox.close()
        if (pidfd := self._pidfds.pop(mailbox, None)) is not None:
            self._selector.unregister(pidfd)
            os.close(pidfd)
        self._unflushed.discard(mailbox)
        self._clogged.discard(mailbox)
        if peer := self._peers.pop(mailbox, None):
            self._is_stopping = self._is_stopping or peer.hello.role == "owner"
            self._watchdog.asked.pop(peer, None)
            self._watchdog.leave(peer.hello)
            self._router.leave(peer, time.monotonic())
