"""A clean process that has imported the runtime. It forks the processes of an instance, and replaces them.

It reads the `Setup` on standard input, whose end tells it to go. On standard output it gives the conductor's
address, and after that whatever keeps a process from starting.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import gc
import os
import pickle
import select
import selectors
import signal
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from importlib import import_module
from itertools import zip_longest
from typing import NamedTuple, NoReturn

from hwmodel.linux.pidfd import pidfd_open
from lpel.runtime import roles
from lpel.runtime.frozen import LOOK_SECONDS, FrozenProcesses
from lpel.runtime.setup import CLOSING_SECONDS, Setup
from lpel.scratch import socket_folder
from lpel.wire.mailbox import listening_at

# A process that ends may only be the first to have heard that the conductor has gone.
_RESTART_SECONDS = 0.02
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_CORE = "lpel.runtime.core"
# Few cores lose no time by loading these once a job needs them. Many would each spend CPU time and memory.
_STATE, _FEW_CORES = ("snet.state.combiner", "snet.state.stateful", "snet.state.window"), 4
_ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class _Role(NamedTuple):
    name: str
    serve: Callable[[], None]


class _Supervisor:
    def __init__(self, owner: int, answers: int) -> None:
        self._answers = answers
        self._pid = os.getpid()
        self._children: dict[int, _Role] = {}
        self._is_over = False
        # The conductor, once the kernel has said that it is stopped. It watches the others itself.
        self._stopped: int | None = None
        self._next_look = 0.0
        self._selector = selectors.DefaultSelector()
        self._signals, self._wakeup = os.pipe()
        os.set_blocking(self._wakeup, False)
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, *_ENDINGS):
            signal.signal(number, lambda number, frame: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        self._selector.register(self._signals, selectors.EVENT_READ)
        self._selector.register(sys.stdin.fileno(), selectors.EVENT_READ)
        # Standard input alone would not do: a child that the owner forked keeps it open.
        with contextlib.suppress(OSError):
            self._selector.register(pidfd_open(owner), selectors.EVENT_READ)

    def serve(self, address: str, setup: Setup) -> None:
        chip = setup.chip
        with listening_at(address) as listener:
            self._start(_Role("conductor", partial(roles.serve_conductor, listener, setup)))
        os.write(self._answers, os.fsencode(address) + b"\n")
        try:
            if not setup.has_actors:
                # Once for all cores, while the conductor imports what it needs.
                for module in (_CORE, *_STATE * (chip.cores > _FEW_CORES)):
                    import_module(module)
                gc.freeze()
            gc.enable()
            for core, cpu in () if setup.has_actors else zip_longest(range(chip.cores), setup.cpus):
                self._start(_Role("core", partial(roles.serve_core, address, core, chip.emulated, cpu)))
            if not setup.is_compact:
                self._start(_Role("governor", partial(roles.serve_governor, address, setup)))
                self._start(_Role("meter", partial(roles.serve_meter, address, setup)))
            self._replace_the_dead()
        finally:
            self._end_all()

    def _replace_the_dead(self) -> None:
        vacant: list[_Role] = []
        frozen = FrozenProcesses()
        while not self._is_over:
            # By the clock, since cores that keep dying must not put a look off.
            if self._stopped and time.monotonic() >= self._next_look:
                self._stopped = self._stopped if frozen.look(self._stopped) else None
                self._next_look = time.monotonic() + LOOK_SECONDS
            until_look = self._stopped and max(self._next_look - time.monotonic(), 0)
            if self._wait(_RESTART_SECONDS if vacant else until_look):
                vacant += self._reap()
            else:
                # The system may be short of memory or of processes for a while.
                with contextlib.suppress(OSError):
                    while vacant:
                        self._start(vacant[-1])
                        vacant.pop()

    def _end_all(self) -> None:
        """Cores end by themselves once the conductor has, and close their class boxes first."""
        for pid, role in self._children.items():
            if role.name == "conductor":
                _kill_group(pid)
        deadline = time.monotonic() + CLOSING_SECONDS
        while self._children and self._wait(max(deadline - time.monotonic(), 0)):
            self._reap()
        for pid in self._children:
            _kill_group(pid)
            os.waitpid(pid, 0)

    def _wait(self, seconds: float | None) -> bool:
        """Whether anything happened within this time."""
        events = self._selector.select(seconds)
        for key, _ in events:
            if key.fd != self._signals:
                self._selector.unregister(key.fd)
                self._is_over = True
            elif set(os.read(self._signals, 256)) & set(_ENDINGS):
                self._is_over = True
        return bool(events)

    def _reap(self) -> list[_Role]:
        dead = []
        while self._children and (ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            pid, status = ended
            if os.WIFSTOPPED(status):
                if pid in self._children and self._children[pid].name == "conductor":
                    self._stopped, self._next_look = pid, time.monotonic() + LOOK_SECONDS
                continue
            dead.append(role := self._children.pop(pid))
            _kill_group(pid)
            self._is_over = self._is_over or role.name == "conductor"
            if status:
                self._tell(f"a {role.name} ended with status {os.waitstatus_to_exitcode(status)}\n")
        return dead

    def _start(self, role: _Role) -> None:
        if not (pid := os.fork()):
            self._play(role)
        self._children[pid] = role
        # Its group holds whatever it starts. Both sides make it, since either may run first.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)

    def _play(self, role: _Role) -> NoReturn:
        status = 1
        try:
            os.setpgid(0, 0)
            self._forget()
            _name_process(role.name)
            _die_with(self._pid)
            faulthandler.enable()
            # The conductor may be gone before this process has joined.
            with contextlib.suppress(ConnectionRefusedError):
                role.serve()
            status = 0
        except BaseException:
            if not self._tell(traceback.format_exc()):
                traceback.print_exc()
        finally:
            os._exit(status)

    def _forget(self) -> None:
        """Leave a child none of this process's signals and descriptors."""
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, *_ENDINGS):
            signal.signal(number, signal.SIG_DFL)
        for descriptor in (*self._selector.get_map(), self._wakeup):
            if descriptor != sys.stdin.fileno():
                os.close(descriptor)  # type: ignore[arg-type]
        # Not `unregister`, which would act on the supervisor's selector too.
        self._selector.close()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), sys.stdin.fileno())

    def _tell(self, fault: str) -> bool:
        """False once the instance is ready, when the owner no longer listens."""
        with contextlib.suppress(OSError):
            return bool(os.write(self._answers, fault.encode(errors="replace")))
        return False


def _name_process(role: str) -> None:
    """As `top` and `ps -e` show it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_NAME, f"lpel-{role}".encode())


def _die_with(supervisor: int) -> None:
    """Nobody else would end a core whose box never returns."""
    _when_parent_dies(signal.SIGKILL)
    if os.getppid() != supervisor:
        os._exit(1)


def _when_parent_dies(number: signal.Signals) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def main(owner: int) -> NoReturn:
    # What a process prints must not land among the owner's results.
    answers = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    _name_process("supervisor")
    # If it is stopped by then, nobody else would ever continue it.
    _when_parent_dies(signal.SIGCONT)
    # Time in which the owner is not ready is used to import what the children would.
    for module in (_CORE, "lpel.conductor.router"):
        if not select.select([sys.stdin], [], [], 0)[0]:
            import_module(module)
    with contextlib.suppress(EOFError, BrokenPipeError):
        setup: Setup = pickle.load(sys.stdin.buffer)
        # The collector would otherwise write to every page that the children share.
        gc.freeze()
        supervisor = _Supervisor(owner, answers)
        with socket_folder() as folder:
            supervisor.serve(os.path.join(folder, "conductor"), setup)
    os._exit(0)
