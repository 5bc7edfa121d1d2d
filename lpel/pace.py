"""When each record of a paced source is due."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable

from msgspec import Struct

_NEVER = 1e18
DUE_SAMPLES = 16


class Pace(Struct, array_like=True):
    """By `times[k]`, `totals[k]` records are past; between those points they are evenly spread.

    Both start at 0. After the last point the pattern starts again.
    """

    times: list[float]
    totals: list[int]

    @classmethod
    def of_rate(cls, rate: float) -> Pace:
        return cls([0.0, 1 / rate], [0, 1])

    @classmethod
    def of_arrivals(cls, times: list[float]) -> Pace:
        """Records at just these times, and then none."""
        return cls([0.0, *times, _NEVER], [0, *range(len(times) + 1)])

    def due(self, index: int) -> float:
        """Seconds from the start until the record with this index is due."""
        times, totals = self.times, self.totals
        if index < len(totals) - 2 and totals[index + 1] == index < totals[index + 2]:
            # One record to each point, as in every simulation: no search is needed.
            return times[index + 1]
        laps, index = divmod(index, totals[-1])
        k = bisect_right(totals, index) - 1
        share = (index - totals[k]) / (totals[k + 1] - totals[k])
        return laps * times[-1] + times[k] + share * (times[k + 1] - times[k])

    def count_by(self, seconds: float) -> int:
        """How many records are due at this time from the start."""
        if seconds < 0:
            return 0
        times, totals = self.times, self.totals
        laps, seconds = divmod(seconds, times[-1])
        k = bisect_right(times, seconds) - 1
        between = totals[k + 1] - totals[k]
        within = int((seconds - times[k]) / (times[k + 1] - times[k]) * between) + 1
        return int(laps) * totals[-1] + totals[k] + min(within, between)


def due_samples(due: Callable[[int], float], first: int, count: int) -> list[float]:
    """The times of a batch's records, or of the oldest in each of a few equal shares of it."""
    samples = min(count, DUE_SAMPLES)
    return [due(first + count * n // samples) for n in range(samples)]
