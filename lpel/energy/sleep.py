"""Lets the idle cores of an emulated chip fall asleep, and makes work wait while they wake."""

from __future__ import annotations

from collections.abc import Container
from math import inf

from hwmodel import Chip
from lpel.wire import messages as m


class Sleep:
    """A core goes into each state of its kind once it has been idle for that state's `after_seconds`."""

    def __init__(self, chip: Chip) -> None:
        # By core, for each state: from and until how long after its last work it is in it, and its wake-up.
        self._states = []
        for tile in chip.tiles:
            ends = [*(state.after_seconds for state in tile.kind.sleep[1:]), inf]
            spans = zip(tile.kind.sleep, ends, strict=False)
            self._states += [[(s.after_seconds, end, s.wake_seconds) for s, end in spans]] * len(tile.cores)
        self._idle_since = dict.fromkeys(range(chip.cores), -1e9)
        self._waking: dict[int, float] = {}
        self._finished: int | None = None
        self._counted_until = 0.0
        self._asleep = [[0.0] * len(states) for states in self._states]

    @classmethod
    def of(cls, chip: Chip) -> Sleep | None:
        """A real core sleeps as its kernel sees fit."""
        return cls(chip) if chip.emulated and any(island.kind.sleep for island in chip.islands) else None

    def note_result(self, result: m.Result, at: float) -> None:
        result.intended += self._waking.pop(result.core, 0.0)
        self._finished = result.core

    def note_firings(self, instructions: list[m.Message], running: Container[int], at: float) -> None:
        """After each step of the scheduler."""
        if self._finished is not None and self._finished not in running:
            self._idle_since[self._finished] = at
        self._finished = None
        for fire in instructions:
            if type(fire) is m.Fire and fire.core in self._idle_since:
                wake = self._waking[fire.core] = self._count(fire.core, self._idle_since.pop(fire.core), at)
                fire.at += wake

    def take(self, at: float) -> list[list[float]]:
        """By core and state: the seconds asleep since the last call."""
        for core, since in self._idle_since.items():
            self._count(core, since, at)
        asleep, self._asleep = self._asleep, [[0.0] * len(states) for states in self._states]
        self._counted_until = at
        return asleep

    def _count(self, core: int, since: float, at: float) -> float:
        """Gives the time that the core would now take to wake."""
        wake = 0.0
        for state, (start, end, seconds) in enumerate(self._states[core]):
            if since + start < at:
                slept = min(since + end, at) - max(since + start, self._counted_until)
                self._asleep[core][state] += max(slept, 0.0)
                wake = seconds
        return wake
