"""Watermarks: the time up to which an operator's input counts as complete.

Every lane of an operator hears the time of every record, so all hold the same watermark without talking to
each other. It depends on the order of the records alone, unless a live source falls silent.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from snet.engine.keyed import Moment
from snet.state.times import SECOND

# Seconds. What falls due within one tick is closed by one alarm.
_TICK = 0.02


@dataclass(slots=True)
class Timeline:
    """All the records of a batch, whichever lanes they go to. Times of arrival are left out."""

    positions: Sequence[int]
    times: list[int]
    # The first time, as its record had it.
    sample: Any = None
    # For each merged source, a byte for each record that says whether it is that source's.
    masks: list[bytes] = field(default_factory=list)


class ArrivalWatermark:
    """The time of arrival itself, held still if the wall clock is set back."""

    remembers: tuple[str, ...] = ("mark",)

    def __init__(self) -> None:
        self.mark: float = -math.inf

    def advance(self, timeline: Timeline, moment: Moment) -> tuple[list[int], list[float]]:
        now = self.mark = int(max(self.mark, round(moment.arrived * SECOND)))
        times = [now] * len(timeline.positions)
        return times, list(times)

    def alarm(self, end: int, now: float) -> float | None:
        return max(end / SECOND, now + _TICK)


@dataclass(slots=True)
class _Source:
    name: str
    # The latest time that is trusted.
    high: float = -math.inf
    # The time of the last record, if that was a jump. The next record confirms or refutes it.
    doubt: int | None = None
    # The doubt that a silence has acted on, for want of a next record.
    guess: int | None = None
    # When the last record arrived, in seconds.
    heard: float | None = None
    ended: bool = False

    def follow(self, times: list[int], mask: bytes, max_jump: float) -> list[float]:
        """The trusted time after each record. Only those that `mask` picks move it."""
        high, doubt = self.high, self.doubt
        highs = []
        for time, own in zip(times, mask, strict=True):
            if own:
                if doubt is not None:
                    if time - high > max_jump and doubt - time <= max_jump:
                        high = doubt
                    doubt = None
                if time > high:
                    if time - high > max_jump:
                        doubt = time
                    else:
                        high = time
            highs.append(high)
        self.high, self.doubt = high, doubt
        return highs


class EventWatermark:
    """The least of the sources' latest times, less the allowed lateness.

    `horizon(time)` is the watermark that closes all that a record of that time can have opened. `idle` is
    in seconds, and None if silence means nothing.
    """

    remembers: tuple[str, ...] = ("mark", "_sources", "_first", "_last")

    def __init__(
        self,
        sources: Sequence[str],
        lateness: float,
        max_jump: float,
        idle: float | None,
        horizon: Callable[[int], int],
    ) -> None:
        self.mark: float = -math.inf
        self._sources = [_Source(name) for name in sources or [""]]
        self._lateness = lateness
        self._max_jump = max_jump
        self._idle = idle
        self._horizon = horizon
        self._first: int | None = None
        self._last = Moment(-1, math.inf)

    def advance(self, timeline: Timeline, moment: Moment) -> tuple[list[int], list[float]]:
        """Each record's time, and the watermark once it has come. `mark` is then that after the batch."""
        if self._first is None and timeline.times:
            self._first = timeline.times[0]
            for source in self._sources:
                source.heard = moment.arrived
        trusted = max(source.high for source in self._sources)
        least: list[float] | None = None
        for number, source in enumerate(self._sources):
            mask = timeline.masks[number] if timeline.masks else b"\1" * len(timeline.times)
            highs = source.follow(timeline.times, mask, self._max_jump)
            if any(mask):
                if source.guess is not None and source.high < source.guess:
                    self.mark = min(self.mark, self._closing(trusted))
                source.heard, source.guess = moment.arrived, None
            source.ended = source.name in moment.ended
            if not source.ended:
                least = [a if a < b else b for a, b in zip(least, highs, strict=True)] if least else highs
        floor, lateness = self.mark, self._lateness
        bar = floor + lateness
        marks = least or [floor] * len(timeline.times)
        if least and (lateness or least[0] < floor):
            marks = [high - lateness if high > bar else floor for high in least]
        self.mark = marks[-1] if marks else floor
        if self._idle is not None and self._first is not None:
            self._run_on(moment, self._idle, self._first)
        self._last = moment
        return timeline.times, marks

    def _run_on(self, moment: Moment, idle: float, first: int) -> None:
        """Let the time of each idle source run at the wall's rate, but only to close what is open."""
        reached, held_back = math.inf, 0.0
        if moment.silence is not None and moment.turn == self._last.turn + 1:
            # No batch has gone elsewhere, so the part of the wait that was not silence was back-pressure.
            held_back = max(0, moment.arrived - self._last.arrived - moment.silence)
        for source in self._sources:
            assert source.heard is not None
            source.heard = min(source.heard + held_back, moment.arrived)
            quiet = moment.arrived - source.heard - idle
            if source.ended:
                continue
            if quiet < 0:
                reached = min(reached, source.high)
                continue
            if self._would_guess(source):
                source.guess = source.doubt
            reached = min(reached, self._base(source, first) + round(quiet * SECOND))
        newest = max(source.high if source.guess is None else source.guess for source in self._sources)
        self.mark = max(self.mark, min(reached - self._lateness, self._closing(newest)))

    def alarm(self, end: int, now: float) -> float | None:
        """When silence will have brought the watermark to `end`, or as near as it can."""
        if self._idle is None or self._first is None or self._lateness == math.inf:
            return None
        bases = [self._base(source, self._first) for source in self._sources]
        goal = min(end, self._closing(max(bases)))
        if goal <= self.mark:
            return None
        due = now + _TICK
        for source, base in zip(self._sources, bases, strict=True):
            ahead = goal + self._lateness - base
            if source.heard is not None and not source.ended and (ahead > 0 or base != source.high):
                due = max(due, source.heard + self._idle + max(ahead, 0) / SECOND)
        return due

    def _would_guess(self, source: _Source) -> bool:
        # Not before the trusted windows have had their time: one wrong date must not close them early.
        return source.doubt is not None and self.mark >= self._closing(source.high)

    def _base(self, source: _Source, first: int) -> float:
        """The time from which a silent source runs on. One that has never spoken starts with the others."""
        if source.doubt is not None and self._would_guess(source):
            return source.doubt
        return first if source.high == -math.inf else source.high

    def _closing(self, time: float) -> float:
        return time if time == -math.inf else self._horizon(int(time))
