"""A core's process: blocked on its mailbox, running a firing, or held back to the chip's speed."""

from __future__ import annotations

import contextlib
import contextvars
import gc
import importlib
import os
import queue
import resource
import select
import stat
import sys
import threading
import time
from collections import deque

from hwmodel.gpus import cuda_is_broken
from hwmodel.throttle import Throttle
from lpel.runtime.box_logs import BoxLogs
from lpel.runtime.box_output import BoxOutput
from lpel.runtime.hub import INTERRUPT
from lpel.runtime.interrupts import handle_surely
from lpel.runtime.random_streams import RandomStreams
from lpel.runtime.subprocesses import Subprocesses
from lpel.runtime.time_limit import TimeLimit
from lpel.runtime.visible_gpus import VisibleGpus
from lpel.wire import messages as m
from lpel.wire.channel import Channel
from lpel.wire.mailbox import Mailbox
from lpel.wire.modules.importer import Importer
from lpel.wire.payloads import as_payload
from lpel.wire.program import Program
from lpel.wire.shared_buffer import keep_freed_memory
from lpel.worker.leased import LeasedWorker, Outcome, answer_to
from lpel.worker.worker import Interrupted, seal_for_travel
from snet.engine.machine import Context
from snet.model.shared_buffer import WORTH_SHARING
from snet.model.shared_data import see_everywhere

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_BYTES_BETWEEN_COLLECTIONS = 16_000_000
# A finaliser may log while its own thread is sending, and must not wait for that for ever.
_SENDING_SECONDS = 1.0
# The tasks of an async box inherit this, and go on while another job has its turn.
_job_of_task: contextvars.ContextVar[int] = contextvars.ContextVar("job")


class CoreProcess:
    def __init__(self, address: str, core: int, emulated: bool) -> None:
        self._mailbox = Mailbox.connect(address)
        # A thread that waits in `receive` itself is woken whenever the peer reads, too.
        self._poll = select.poll()
        self._poll.register(self._mailbox.socket, select.POLLIN)
        # The job that may hold a lease on this core, and the channel to its client.
        self._tenant: tuple[int, Channel] | None = None
        self._core = core
        self._emulated = emulated
        self._subprocesses = Subprocesses()
        self._time_limit = TimeLimit(self._subprocesses)
        self._output = BoxOutput(self._send, self._whose)
        self._logs = BoxLogs(self._send_aside, self._whose)
        self._worker = LeasedWorker(
            lambda: Context(time_limit=self._time_limit, owns_process=True),
            seal_for_travel,
            self._enter,
            self._send_aside,
            is_emulated=emulated,
        )
        self._streams = RandomStreams(core)
        self._gpus = VisibleGpus(core)
        self._throttle = Throttle(1.0)
        self._inbox: deque[m.Message] = deque()
        self._outbox: queue.SimpleQueue[tuple[m.Message, threading.Lock]] = queue.SimpleQueue()
        self._sending = threading.Lock()
        # Held by whoever reads the mailbox in the middle of a firing.
        self._looking = threading.RLock()
        self._job = 0
        self._program: Program | None = None
        self._is_interruptible = self._has_missed_signal = False
        self._own_paths = sys.path.copy()
        self._importer = Importer()
        self._bytes_after_collection = _resident_bytes()

    def serve(self) -> None:
        handle_surely(INTERRUPT, self._interrupt_if_dropped, self._unblock)
        threading.Thread(target=self._send_for_others, name="lpel-messenger", daemon=True).start()
        _keep_sockets_from_forks()
        keep_freed_memory()
        # A batch makes thousands of dicts, and the collector would go through Ray's objects again and again.
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        with contextlib.suppress(ConnectionError):
            self._send(m.Hello("core", self._core, os.getpid()))
            conductor = self._mailbox.socket.fileno()
            while True:
                while self._inbox:
                    self._handle(self._inbox.popleft())
                # One at a time, since a firing may read the conductor's messages itself.
                if self._poll.poll()[-1][0] == conductor:
                    self._inbox += self._mailbox.receive()
                elif self._tenant:
                    self._serve_tenant(*self._tenant)
        self._subprocesses.end_all()

    def _serve_tenant(self, job: int, channel: Channel) -> None:
        try:
            fire = channel.receive()
        except ConnectionError:
            # BSD and macOS tell of a client that has closed its end.
            self._detach()
            return
        self._turn_to(job, is_firing=True)
        answer = answer_to(fire, self._run(fire)[0])
        if not channel.send(answer):
            channel.send(m.Answer(job, answer.number, answer.at, None))
        self._output.flush()

    def _attach(self, attach: m.Attach) -> None:
        # It may have been meant for the core that this one replaces.
        if self._worker.has_loaded(attach.job):
            self._detach()
            self._tenant = attach.job, Channel(attach.fires, attach.answers, m.Fire)
            self._poll.register(attach.fires.descriptor, select.POLLIN)

    def _detach(self) -> None:
        if self._tenant:
            self._poll.unregister(self._tenant[1].reading.descriptor)
            self._tenant = None

    def _handle(self, message: m.Message) -> None:
        match message:
            case m.Fire():
                self._turn_to(message.job, is_firing=True)
                self._reply(self._fire(message))
            case m.Load():
                self._turn_to(message.job)
                self._reply(reply := self._load(message))
                if type(reply) is m.Failed:
                    self._exit_if_cuda_is_broken()
            case m.Attach():
                self._attach(message)
            case m.Replacing():
                self._streams.note_replacement()
            case m.Drop():
                self._turn_to(message.job)
                self._drop(message)
            case m.Speed():
                self._throttle.change(message.at, message.speed)

    def _turn_to(self, job: int, *, is_firing: bool = False) -> None:
        self._subprocesses.give_turn((job, is_firing))
        if job != self._job:
            self._job = job
            _job_of_task.set(job)
            self._output.switch_to(job)

    def _whose(self) -> int:
        return _job_of_task.get(self._job)

    def _reply(self, message: m.Message) -> None:
        self._output.flush()
        self._send(message)

    def _load(self, load: m.Load) -> m.Message:
        # First, since the program's modules may start CUDA as they are imported.
        gpus = self._gpus.show(load.gpus, load.given_gpus) if load.gpus else None
        with self._streams.watching() as generators:
            reply = self._worker.load(load)
        if type(reply) is m.Loaded:
            reply.gpus = gpus
        if (load.program or load.hosted) and self._program and type(reply) is m.Loaded:
            self._streams.split(generators, self._program)
        return reply

    def _drop(self, drop: m.Drop) -> None:
        if self._tenant and self._tenant[0] == drop.job:
            self._detach()
        reply = self._worker.drop(drop)
        if drop.is_aborted:
            self._subprocesses.end_of((drop.job, True), (drop.job, False))
        self._reply(reply)
        self._job, self._program = 0, None
        self._importer.switch_to(None)
        # Classes and modules are cycles, so whatever a job has left in them stays until it is collected.
        if _resident_bytes() > self._bytes_after_collection + _BYTES_BETWEEN_COLLECTIONS:
            gc.collect()
            self._bytes_after_collection = _resident_bytes()
        self._logs.drop(drop.job)
        self._output.drop(drop.job)

    def _run(self, fire: m.Fire) -> Outcome:
        try:
            self._allow_interrupts()
            outcome = self._worker.fire(fire)
            with self._looking:
                self._is_interruptible = False
        except Interrupted:
            return m.Result(self._core, []), None
        return outcome

    def _fire(self, fire: m.Fire) -> m.Result:
        result, failed = self._run(fire)
        for piece in result.pieces:
            # What a sink's encoder gave need not be copied through the conductor either.
            for index, payload in enumerate(piece.payloads):
                if type(payload) is bytes and len(payload) > WORTH_SHARING:
                    piece.payloads[index] = as_payload(payload)
        if failed:
            self._reply(failed)
        if failed or result.rejected or any(each.rejected for each in result.following or ()):
            self._exit_if_cuda_is_broken()
        if self._emulated and not failed:
            self._hold(fire, result)
        return result

    def _exit_if_cuda_is_broken(self) -> None:
        """Every later record would fail too. As after a crash, a new core finds the one that is to blame."""
        if cuda_is_broken():
            self._reply(
                m.Warned(self._job, "a kernel failed and left CUDA unusable, so its core is replaced")
            )
            os._exit(1)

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
        is_readable = _is_readable(self._mailbox.socket.fileno(), seconds)
        if is_readable:
            self._inbox += self._mailbox.receive()
        return is_readable

    def _is_dropped(self) -> bool:
        return any(isinstance(message, m.Drop) and message.job == self._job for message in self._inbox)

    def _allow_interrupts(self) -> None:
        self._is_interruptible = True
        if self._has_missed_signal or self._inbox:
            self._has_missed_signal = False
            self._interrupt_if_dropped()

    def _interrupt_if_dropped(self) -> None:
        if self._abandon_if_dropped():
            self._is_interruptible = False
            raise Interrupted

    def _abandon_if_dropped(self) -> bool:
        """Whether the running firing's job has ended. If so, its calls wait for no process any longer."""
        with self._looking:
            if not self._is_interruptible:
                self._has_missed_signal = True
                return False
            with contextlib.suppress(ConnectionError):
                while self._look(0):
                    pass
            if is_dropped := self._is_dropped():
                # What a class box has started in `__init__` stays until the box has been closed.
                self._subprocesses.end_of((self._job, True))
            return is_dropped

    def _unblock(self) -> None:
        self._time_limit.end_overdue_processes()
        self._abandon_if_dropped()

    def _send(self, message: m.Message) -> None:
        # Jobs that were dropped just before the instance stopped still get their boxes closed.
        with self._sending:
            try:  # noqa: SIM105 - this runs after every firing
                self._mailbox.send(message)
            except ConnectionError:
                pass

    def _send_aside(self, message: m.Message) -> None:
        """Send from another thread, since a signal may end a firing in the middle of a message."""
        (sent := threading.Lock()).acquire()
        self._outbox.put((message, sent))
        sent.acquire(timeout=_SENDING_SECONDS)

    def _send_for_others(self) -> None:
        while True:
            message, sent = self._outbox.get()
            self._send(message)
            sent.release()

    def _enter(self, program: Program) -> None:
        """Let the user's code find modules and files as it does in the user's own process."""
        if program is not self._program:
            # Another job's modules must not be left half put away.
            was_interruptible, self._is_interruptible = self._is_interruptible, False
            self._program = program
            sys.path[:] = dict.fromkeys([*program.module_paths, *self._own_paths])
            importlib.invalidate_caches()
            self._importer.switch_to(program.modules)
            self._logs.switch_to(self._job, program.logs)
            see_everywhere(program.shared)
            try:
                os.chdir(program.directory)
            except OSError:
                # On a node without that folder, a relative path must not find another job's file.
                os.chdir(os.sep)
            if was_interruptible:
                self._allow_interrupts()


def _is_readable(descriptor: int, seconds: float) -> bool:
    """A hold needs the microseconds of `select`, but that takes only low descriptors."""
    with contextlib.suppress(ValueError):
        return bool(select.select([descriptor], [], [], seconds)[0])
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def _resident_bytes() -> int:
    """Or else the most that there have been."""
    with contextlib.suppress(OSError), open("/proc/self/statm", "rb") as sizes:
        return int(sizes.read().split()[1]) * resource.getpagesize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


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
