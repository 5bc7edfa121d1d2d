"""Kills a process that has been stopped, as by SIGSTOP, while the instance waits for it. It is then replaced.

Silence would not tell it from a slow box, so the kernel is asked. Looks are counted and time is not, so
processes that are stopped and continued together, or whose machine sleeps, come to no harm.
"""

from __future__ import annotations

import contextlib
import logging
import os
import time
from collections.abc import Hashable, Iterable
from math import inf
from typing import TYPE_CHECKING

from lpel.wire.messages import Probe

if TYPE_CHECKING:
    from lpel.conductor.clients import Peer
    from lpel.scheduler import Scheduler

LOOK_SECONDS = 1.0
_LOOKS = 4


class FrozenProcesses:
    """For processes of this machine."""

    def __init__(self) -> None:
        # Of those last seen stopped: the CPU time that each had, and at how many looks in a row.
        self._stopped: dict[int, tuple[float, int]] = {}

    def look(self, pid: int) -> bool:
        """Whether it is stopped, and has yet to be killed."""
        import psutil

        had, looks = self._stopped.pop(pid, (None, 0))
        with contextlib.suppress(psutil.Error):
            # One that a debugger holds has another status.
            if (process := psutil.Process(pid)).status() != psutil.STATUS_STOPPED:
                return False
            # One that is stopped and continued by turns, as by cpulimit, gains time.
            has = sum(process.cpu_times()[:2])
            if (looks := looks + 1 if has == had else 1) < _LOOKS:
                self._stopped[pid] = has, looks
            else:
                logging.getLogger("lpel").warning("lpel: process %d is frozen, so it is replaced", pid)
                process.kill()
        return pid in self._stopped


def kill_if_frozen(child: int) -> None:
    """Returns once this child has ended. A parent is told of a stop, so until then nothing wakes."""
    frozen = FrozenProcesses()
    with contextlib.suppress(AttributeError, ChildProcessError):
        while (
            news := os.waitid(os.P_PID, child, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        ) and news.si_code == os.CLD_STOPPED:
            time.sleep(LOOK_SECONDS)
            while frozen.look(child):
                time.sleep(LOOK_SECONDS)


class Watchdog:
    """Looks at whoever has owed the conductor one answer since the look before. Otherwise it never wakes."""

    def __init__(self, scheduler: Scheduler) -> None:
        # The governor and the meter, while they have not spoken since they were asked.
        self.asked: dict[Peer, float] = {}
        self.due = 0.0
        self._scheduler = scheduler
        self._frozen = FrozenProcesses()
        self._owed: set[tuple[Peer | int, Hashable]] = set()

    @property
    def next_look(self) -> float:
        scheduler = self._scheduler
        if scheduler.running or self.asked:
            return self.due
        for job in scheduler.jobs.values():
            if job.cores.awaited:
                return self.due
        return inf

    def look(self, peers: Iterable[Peer], now: float) -> None:
        scheduler = self._scheduler
        owed: set[tuple[Peer | int, Hashable]] = {
            *self.asked.items(),
            *((core, since) for core, (_, _, since) in scheduler.running.items()),
            *((core, number) for number, job in scheduler.jobs.items() for core in job.cores.awaited),
        }
        late = {who for who, _ in owed & self._owed}
        self._owed, self.due = owed, now + LOOK_SECONDS
        for peer in peers if late else ():
            if peer in late or peer.hello.core in late:
                if peer.hello.pid:
                    self._frozen.look(peer.hello.pid)
                else:
                    peer.post(Probe(peer.hello.core))
