"""Kills a process that has been stopped, as by SIGSTOP, while the instance waits for it. It is then replaced.

The supervisor is continued instead, since the others would die with it.

Silence would not tell it from a slow box, so the kernel is asked. Looks are counted and time is not, so
processes that are stopped and continued together, or whose machine sleeps, come to no harm.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections import Counter
from collections.abc import Hashable, Iterable
from math import inf
from typing import TYPE_CHECKING

from lpel.wire.messages import Hello, Probe, Vacant

if TYPE_CHECKING:
    from lpel.conductor.clients import Peer
    from lpel.scheduler import Scheduler

LOOK_SECONDS = 1.0
_LOOKS = 4
_ROLES = ("governor", "meter")


class FrozenProcesses:
    """For processes of this machine. One that is frozen gets the signal `remedy`."""

    def __init__(self, remedy: signal.Signals = signal.SIGKILL) -> None:
        self._remedy = remedy
        # Of those last seen stopped: the CPU time that each had, and at how many looks in a row.
        self._stopped: dict[int, tuple[float, int]] = {}

    def look(self, pid: int) -> bool:
        """Whether it is stopped, and has yet to get the remedy."""
        import logging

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
                fate = "replaced" if self._remedy == signal.SIGKILL else "continued"
                logging.getLogger("lpel").warning("lpel: process %d is frozen, so it is %s", pid, fate)
                process.send_signal(self._remedy)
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
    """Looks at whoever has owed the conductor one answer since the look before. Otherwise it never wakes.

    A place that stays vacant is owed by whoever starts its process: the `supervisor`, or the owner's Ray.
    """

    def __init__(self, scheduler: Scheduler, supervisor: int) -> None:
        # The governor and the meter, while they have not spoken since they were asked.
        self.asked: dict[Peer, float] = {}
        self.due = 0.0
        self._scheduler = scheduler
        self._frozen = FrozenProcesses()
        self._owed: set[tuple[Peer | int, Hashable]] = set()
        self._supervisor, self._frozen_supervisor = supervisor, FrozenProcesses(signal.SIGCONT)
        # Cores by their number, and the others by their role.
        self._present: set[int | str] = set()
        self._joins: Counter[int | str] = Counter()
        self._vacant: set[tuple[int | str, int]] = set()

    def join(self, hello: Hello) -> None:
        if (place := _place(hello)) is not None:
            self._present.add(place)
            self._joins[place] += 1

    def leave(self, hello: Hello) -> None:
        self._present.discard(_place(hello))

    @property
    def next_look(self) -> float:
        scheduler = self._scheduler
        if scheduler.running or self.asked or len(self._present) < scheduler.cores + len(_ROLES):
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
        self._look_at_vacancies(peers)

    def _look_at_vacancies(self, peers: Iterable[Peer]) -> None:
        places: set[int | str] = {*range(self._scheduler.cores), *_ROLES}
        vacant = {(place, self._joins[place]) for place in places - self._present}
        late, self._vacant = vacant & self._vacant, vacant
        if late:
            self._frozen_supervisor.look(self._supervisor)
        if cores := {place: joins for place, joins in late if isinstance(place, int)}:
            for peer in peers:
                if peer.hello.role == "owner":
                    peer.post(Vacant(cores))


def _place(hello: Hello) -> int | str | None:
    return hello.core if hello.role == "core" else hello.role if hello.role in _ROLES else None
