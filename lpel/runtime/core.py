"""A core's process: blocked on its mailbox, running a firing, or held back to the chip's speed."""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import os
import select
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from hwmodel.throttle import Throttle
from lpel.runtime.hub import INTERRUPT
from lpel.runtime.interrupts import handle_surely
from lpel.runtime.time_limit import time_limit
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.modules.importer import Importer
from lpel.wire.program import Program
from lpel.wire.shared_buffer import keep_freed_memory
from lpel.worker.stopwatch import TimedWorker
from lpel.worker.worker import Interrupted, seal_for_travel
from snet.engine.machine import Context
from snet.model.shared_data import see_everywhere

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class CoreProcess:
    def __init__(self, address: str, core: int, emulated: bool) -> None:
        self._mailbox = Mailbox.connect(address)
        self._core = core
        self._emulated = emulated
        self._worker = TimedWorker(
            lambda: Context(time_limit=time_limit), seal_for_travel, self._enter, self._send_aside
        )
        self._throttle = Throttle(1.0)
        self._inbox: deque[m.Message] = deque()
        self._sending = threading.Lock()
        self._messenger = ThreadPoolExecutor(1, "lpel-messenger")
        self._job = 0
        self._program: Program | None = None
        self._is_interruptible = False
        self._own_paths = sys.path.copy()
        self._importer = Importer()

    def serve(self) -> None:
        handle_surely(INTERRUPT, self._interrupt_if_dropped)
        _keep_sockets_from_forks()
        keep_freed_memory()
        # A batch makes thousands of dicts, and the collector would go through Ray's objects again and again.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        printed = _Printed(lambda text: self._send_aside(m.Printed(self._job, text)))
        with (
            contextlib.suppress(ConnectionError),
            contextlib.redirect_stdout(printed),
            contextlib.redirect_stderr(printed),
        ):
            self._send(m.Hello("core", self._core, os.getpid()))
            while True:
                while not self._inbox:
                    self._inbox += self._mailbox.receive()
                reply = self._handle(self._inbox.popleft())
                printed.flush()
                if reply:
                    # Jobs that were dropped just before the instance stopped still get their boxes closed.
                    with contextlib.suppress(ConnectionError):
                        self._send(reply)

    def _handle(self, message: m.Message) -> m.Message | None:
        match message:
            case m.Fire():
                self._job = message.job
                return self._fire(message)
            case m.Load():
                self._job = message.job
                return self._worker.load(message)
            case m.Drop():
                self._job = message.job
                return self._worker.drop(message)
            case m.Speed():
                self._throttle.change(message.at, message.speed)
        return None

    def _fire(self, fire: m.Fire) -> m.Result:
        try:
            self._is_interruptible = True
            self._interrupt_if_dropped(look=False)
            result, failed = self._worker.fire(fire)
            self._is_interruptible = False
        except Interrupted:
            return m.Result(self._core, [])
        if failed:
            self._send(failed)
        elif self._emulated:
            self._hold(fire, result)
        return result

    def _hold(self, fire: m.Fire, result: m.Result) -> None:
        throttle = self._throttle
        throttle.hold(fire.at, result.cpu, result.slept)
        while not self._is_dropped():
            for message in [message for message in self._inbox if isinstance(message, m.Speed)]:
                self._inbox.remove(message)
                self._handle(message)
            # Even a hold that is already over must look for changes of speed that came during the firing.
            if not self._look(max(throttle.wake - time.monotonic(), 0)):
                break
        result.intended = throttle.release(time.monotonic()) - fire.at

    def _look(self, seconds: float) -> bool:
        """Whether anything reached the inbox within this time."""
        is_readable = bool(select.select([self._mailbox.socket], [], [], seconds)[0])
        if is_readable:
            self._inbox += self._mailbox.receive()
        return is_readable

    def _is_dropped(self) -> bool:
        return any(isinstance(message, m.Drop) and message.job == self._job for message in self._inbox)

    def _interrupt_if_dropped(self, look: bool = True) -> None:
        if not self._is_interruptible:
            return
        with contextlib.suppress(ConnectionError):
            while look and self._look(0):
                pass
        if self._inbox and self._is_dropped():
            self._is_interruptible = False
            raise Interrupted

    def _send(self, message: m.Message) -> None:
        with self._sending:
            self._mailbox.send(message)

    def _send_aside(self, message: m.Message) -> None:
        """Send from another thread, since a signal may end a firing in the middle of a message."""
        self._messenger.submit(self._send, message).result()

    def _enter(self, program: Program) -> None:
        """Let the user's code find modules and files as it does in the user's own process."""
        if program is not self._program:
            self._program = program
            sys.path[:] = dict.fromkeys([*program.module_paths, *self._own_paths])
            importlib.invalidate_caches()
            self._importer.switch_to(program.modules)
            see_everywhere(program.shared)
            try:
                os.chdir(program.directory)
            except OSError:
                # On a node without that folder, a relative path must not find another job's file.
                os.chdir(os.sep)


def _keep_sockets_from_forks() -> None:
    """Ray does not replace a dead core while a child that a box forked still holds its sockets."""
    sockets = {
        int(name): status.st_ino for name in os.listdir("/dev/fd") if (status := _socket_status(int(name)))
    }

    def let_go() -> None:
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor, inode in sockets.items():
            if (status := _socket_status(descriptor)) and status.st_ino == inode:
                os.dup2(nothing, descriptor, inheritable=False)
        os.close(nothing)

    os.register_at_fork(after_in_child=let_go)


def _socket_status(descriptor: int) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        if stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
            return status
    return None


class _Printed(io.TextIOBase):
    """Standard output and error of boxes, which go to the client's standard error line by line."""

    def __init__(self, send: Callable[[str], None]) -> None:
        self._send = send
        self._pid = os.getpid()
        self._text = ""

    def write(self, text: str) -> int:
        self._text += text
        if "\n" in text:
            self.flush()
        return len(text)

    def flush(self) -> None:
        text, self._text = self._text, ""
        # A child that a box forked must keep out of the mailbox.
        if text and os.getpid() == self._pid:
            self._send(text.encode(errors="backslashreplace").decode())
