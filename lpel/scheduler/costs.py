"""What a job's batches cost, learnt from those that have finished."""

from __future__ import annotations

from math import sqrt

from snet.engine.machine import Grouped

# The weight that earlier batches keep when another finishes.
_MEMORY = 0.95
# The earlier slope counts as much as a batch whose size is this far from the mean.
_INERTIA_ROWS = 0.3
# A group is planned to stay this many standard deviations short of full, since one row too many costs a call.
_HEADROOM = 1.3


class Cost:
    """A straight line through the seconds that one stage has taken for batches of each size.

    Rows are records of the source, however many of them reach the stage. While all batches have one size, the
    line keeps its slope. It starts with everything per row, which is the most that a larger batch can cost.
    """

    def __init__(self) -> None:
        self.per_call = self.per_row = 0.0
        # Until batches of two sizes have been seen.
        self.is_guess = True
        self._is_warm = False
        self._weight = self._rows = self._seconds = self._variance = self._covariance = 0.0

    def learn(self, rows: int, seconds: float, *, is_cold: bool = False) -> None:
        """A batch that has paid for imports and cold caches counts only until there is another."""
        if is_cold and self._is_warm:
            return
        if not self._is_warm:
            self._is_warm = not is_cold
            self._weight, self._rows, self._seconds, self.per_row = 1.0, rows, seconds, seconds / rows
            return
        self._weight = self._weight * _MEMORY + 1
        offset = rows - self._rows
        self.is_guess = self.is_guess and not offset
        self._rows += offset / self._weight
        self._seconds += (seconds - self._seconds) / self._weight
        self._variance = self._variance * _MEMORY + offset * (rows - self._rows)
        self._covariance = self._covariance * _MEMORY + offset * (seconds - self._seconds)
        inertia = _INERTIA_ROWS**2
        slope = (self._covariance + inertia * self.per_row) / (self._variance + inertia)
        self.per_row = min(max(slope, 0.0), self._seconds / self._rows)
        self.per_call = self._seconds - self.per_row * self._rows


class Groups:
    """How many records of the source it takes to fill a job's groups, behind steps that drop some."""

    def __init__(self) -> None:
        self._fills: dict[int, _Fill] = {}
        self._records = self._other_work = 0.0

    def records(self, seconds: float) -> int:
        """No more than the steps that take no groups can do in this time."""
        wanted = max([fill.records for fill in self._fills.values()], default=0)
        return int(min(wanted, self._records * seconds / (self._other_work + 1e-9)))

    def learn(self, records: int, work: float, grouped: list[Grouped]) -> None:
        self._records = self._records * _MEMORY + records
        self._other_work = self._other_work * _MEMORY + max(work - sum([each.seconds for each in grouped]), 0)
        for each in grouped:
            if each.node not in self._fills:
                self._fills[each.node] = _Fill(each.size)
        for node, fill in self._fills.items():
            fill.learn(records, sum([each.rows for each in grouped if each.node == node]))


class _Fill:
    """The share of the records that reach one box, and how much that varies."""

    __slots__ = ("_records", "_rows", "_size", "_squares")

    def __init__(self, size: int) -> None:
        self._size = size
        self._records = self._rows = self._squares = 0.0

    @property
    def records(self) -> int:
        if self._rows >= self._records:
            return self._size
        # Half a row stands in for those that have yet to be seen.
        share = max(self._rows, 0.5) / self._records
        deviation = sqrt(min(self._squares / self._records / share, 1.0) * self._size)
        return round(max(self._size - _HEADROOM * deviation, self._size / 2) / share)

    def learn(self, records: int, rows: int) -> None:
        self._records = self._records * _MEMORY + records
        self._rows = self._rows * _MEMORY + rows
        # Batches cut even a regular pattern at any point, and that one row is no sign of chance.
        error = max(abs(rows - records * self._rows / self._records) - 1, 0.0)
        self._squares = self._squares * _MEMORY + error * error
