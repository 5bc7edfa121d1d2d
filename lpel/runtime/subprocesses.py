"""Ends the processes that boxes start: with a call that times out, with an aborted job, and with the core."""

from __future__ import annotations

import contextlib
import fcntl
import importlib
import os
import resource
import signal
import socket
import sys
import threading
import time
from bisect import bisect_left
from collections.abc import Hashable
from typing import TYPE_CHECKING

from hwmodel.linux.tasks import has_children

if TYPE_CHECKING:
    import psutil

# Sorts among the births of processes. Linux gives those in ticks of 10 ms, so the process id breaks ties.
Moment = tuple[float, int]

_IS_LINUX = sys.platform == "linux"
_TICK_NANOSECONDS = 10**9 // os.sysconf("SC_CLK_TCK")
_MAX_TURNS = 10_000


class Subprocesses:
    """A process belongs to whoever had the core when it, or its oldest living ancestor, was born.

    Only the times of turns are noted, so nothing looks for processes until some are to be ended.
    """

    def __init__(self) -> None:
        _die_together()
        self._loadavg = os.open("/proc/loadavg", os.O_RDONLY) if _IS_LINUX else -1
        self._earlier_faults = _children_faults()
        self._lock = threading.RLock()
        self._starts: list[Moment] = [self.now()]
        self._turns: list[Hashable] = [None]
        # The owners of processes that are older than the first turn on record.
        self._settled: dict[Moment, Hashable] = {}

    def now(self) -> Moment:
        if not _IS_LINUX:
            return time.time(), 0
        last_pid = int(os.pread(self._loadavg, 100, 0).split()[-1])
        return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // _TICK_NANOSECONDS, last_pid

    def give_turn(self, owner: Hashable) -> None:
        if owner == self._turns[-1]:
            return
        with self._lock:
            if len(self._turns) == _MAX_TURNS:
                self._settled = {born: earlier for _, born, earlier in self._find()}
                del self._starts[:-1], self._turns[:-1]
            self._starts.append(self.now())
            self._turns.append(owner)

    def end_of(self, *owners: Hashable) -> None:
        with self._lock:
            _end([pid for pid, _, owner in self._find() if owner in owners])

    def end_since(self, moment: Moment) -> None:
        """Those that were born after `moment`, whoever their ancestors are."""
        with self._lock:
            _end([pid for pid, born, _ in self._find() if born > moment])

    def end_all(self) -> None:
        """The core's group dies with it anyway, but a child may have left that."""
        with self._lock:
            _end([pid for pid, _, _ in self._find()])

    def _find(self) -> list[tuple[int, Moment, Hashable]]:
        """The id, birth and owner of each of the core's descendants, and of each orphan in its group."""
        if not has_children() and _children_faults() == self._earlier_faults:
            return []
        import psutil

        me, booted = os.getpid(), psutil.boot_time()
        family = {process.pid for process in psutil.Process().children(recursive=True)}
        births: dict[int, Moment] = {}
        parents: dict[int, int] = {}
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if pid != me and (pid in family or os.getpgid(pid) == me):
                    process = psutil.Process(pid)
                    # All jobs on the core share this helper of `multiprocessing`.
                    if "resource_tracker import main" not in " ".join(process.cmdline()):
                        parents[pid], births[pid] = process.ppid(), _birth(process, booted)

        def owner(pid: int) -> Hashable:
            while parents[pid] in births:
                pid = parents[pid]
            turn = bisect_left(self._starts, births[pid]) - 1
            return self._turns[turn] if turn >= 0 else self._settled.get(births[pid])

        return [(pid, born, owner(pid)) for pid, born in births.items()]


def _children_faults() -> int:
    """It grows with every child that has ended, and may have left orphans."""
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def _birth(process: psutil.Process, booted: float) -> Moment:
    created = process.create_time()
    return round((created - booted) * 1e9 / _TICK_NANOSECONDS) if _IS_LINUX else created, process.pid


def _end(pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    # Collect the core's own children, which would otherwise stay as zombies.
    for pid in pids:
        with contextlib.suppress(ChildProcessError, AttributeError):
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            if "multiprocessing" in sys.modules:
                # It would take a child that someone else collected to be alive for ever.
                importlib.import_module("multiprocessing").active_children()
            os.waitpid(pid, 0)


def _die_together() -> None:
    """Lead a process group, and have Linux kill that group as soon as this process ends, however it ends.

    The kernel then closes both ends of a socket pair. Whichever goes first, the other signals its owner.
    """
    with contextlib.suppress(PermissionError):  # It leads a session, and so a group, already.
        os.setpgid(0, 0)
    if _IS_LINUX:
        for end in map(socket.socket.detach, socket.socketpair()):
            fcntl.fcntl(end, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
