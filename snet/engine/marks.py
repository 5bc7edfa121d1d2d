"""How a step's watermark moves in one batch. Times are microseconds since the epoch."""

from __future__ import annotations

from bisect import bisect_right
from math import inf

from msgspec import Struct

# A position that is after those of all records.
AFTER_ALL = 1 << 62


class Marks(Struct, array_like=True, gc=False):
    before: float | int
    # How many records the step has had before, and how it writes times.
    seen: int
    form: str
    # It reaches each of `values` with the record at that position.
    positions: list[int] = []
    values: list[int] = []
    # For a step that has timers: the latest time of any record so far, or by arrival the present.
    latest: float | int = -inf
    # By the wall clock: when this run of the job first reached the step.
    began: int = 0
    # For a step that has a leader: how far that source's records alone had brought it before the batch.
    firm: float | int = inf
    # Whether the time has come for the totals that have changed, by the wall clock.
    emits_changes: bool = False

    @property
    def after(self) -> float:
        return self.values[-1] if self.values else self.before

    def at(self, position: int) -> float:
        step = bisect_right(self.positions, position)
        return self.values[step - 1] if step else self.before
