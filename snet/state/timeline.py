"""A batch's times, summed up for the watermark.

Any core can do this for any batch, because it needs nothing of the batches before. Marks are rounded down to
a grain, so a timeline has a few steps however many records the batch has.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice

from msgspec import Struct

_BEFORE_ANY_TIME = -(1 << 64)


class Rules(Struct, frozen=True, array_like=True):
    """How one step's watermark moves in one job. Durations are in microseconds unless noted."""

    # None waits for the end of the input.
    lateness: int | None = None
    # Marks are `phase` and a multiple of `grain`.
    grain: int = 1
    phase: int = 0
    # All that a record opens has ended this long after its time.
    span: int = 0
    # A time this far ahead of the one before is trusted without a second record. None trusts every time.
    max_jump: int | None = 0
    # Whether one input record may reach the step as several, so that a repeated time proves nothing.
    has_copies: bool = False
    # Seconds of silence after which time runs on by the wall clock.
    idle: float | None = None
    by_arrival: bool = False
    # The sources to wait for, and all that were merged.
    sources: tuple[str, ...] = ("",)
    merged: tuple[str, ...] = ()
    is_live: bool = False
    # False if `lateness` is known to cover the whole input, read as one.
    has_partitions: bool = True
    # The stages of the timed steps whose results it takes, and whether its own records move it too.
    follows: tuple[int, ...] = ()
    reads_times: bool = True
    # Whether its time is the `end` of those steps' windows.
    follows_ends: bool = False
    # Whether it acts when nothing comes. Then `idle` has no limit, and the wall clock waits for a backlog.
    has_timers: bool = False
    # The one source whose times matter. Others can hold the watermark back, but not take it past this one.
    leader: str | None = None
    # Seconds by the wall clock after which totals that have changed are emitted.
    emit_every: float | None = None
    # For each file of a folder, the earliest time with which it or a later one starts.
    starts: tuple[float, ...] = ()

    def floor(self, time: float) -> float:
        return time - (time - self.phase) % self.grain if math.isfinite(time) else time

    def mark_of(self, trusted: float) -> float:
        """The watermark once the time `trusted` has been reached."""
        return -math.inf if self.lateness is None else self.floor(trusted - self.lateness)

    def trusted(self, before: int | None, time: int) -> float:
        """The time that two records in a row vouch for. If they disagree, one may be a wrong date."""
        if before is None or (self.has_copies and before == time):
            return time if self.max_jump is None else -math.inf
        agree = self.max_jump is None or abs(time - before) <= self.max_jump
        return max(before, time) if agree else min(before, time)


class SourceTimes(Struct, array_like=True, gc=False):
    """The times of one source's records in a batch."""

    source: str
    first_position: int
    first: int
    last: int
    # The marks that the records after the first vouch for, rising, and the position of each.
    positions: list[int] = []
    marks: list[int] = []
    # The latest time that they vouch for, if the rules have `idle`.
    high: int | None = None


class Timeline(Struct, array_like=True, gc=False):
    count: int
    first_position: int
    # How the first time was written: see `snet.state.times.form_of`.
    form: str = "number"
    sources: list[SourceTimes] = []
    # Only if the rules have timers.
    latest: int | None = None


def source_times(rules: Rules, source: str, positions: Sequence[int], times: list[int]) -> SourceTimes:
    assert rules.lateness is not None
    found = SourceTimes(source, positions[0], times[0], times[-1])
    # The time that brings the next mark. A pair of records that are both before it changes nothing.
    bar = _BEFORE_ANY_TIME
    before = times[0]
    for index, time in enumerate(islice(times, 1, None), 1):
        if (time >= bar or before >= bar) and (trusted := rules.trusted(before, time)) >= bar:
            mark = int(rules.mark_of(trusted))
            found.positions.append(positions[index])
            found.marks.append(mark)
            bar = mark + rules.grain + rules.lateness
        before = time
    if rules.idle is not None and len(times) > 1:
        high = max(map(rules.trusted, times, islice(times, 1, None)))
        found.high = int(high) if math.isfinite(high) else None
    return found
