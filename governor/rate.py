"""How fast records arrive."""

from __future__ import annotations

from math import expm1, inf, sqrt

# Each average's memory as a share of the latency target, and by how many deviations the next may differ.
_MEMORIES = (0.4, 1.2, 4.0)
_DEVIATIONS = 1.5
_RECORDS_REMEMBERED = 2000
_TARGETS_LASTING = 20


class Rate:
    """A long average, which is dragged along by shorter ones once they differ by more than chance would.

    So it is calm under a steady load, where each change of speed wastes energy, and quick in a burst.
    """

    def __init__(self, target: float) -> None:
        self._memories = [share * target for share in _MEMORIES]
        self._averages = [0.0] * len(_MEMORIES)
        self._weights = [0.0] * len(_MEMORIES)
        # The rate that a record meets, on average. In a bursty load that is the rate of the bursts.
        self.usual = self._records = 0.0
        # The mean over many targets, to which a burst is likely to return.
        self.lasting = self._lasted = 0.0
        self._longest = _TARGETS_LASTING * target

    def learn(self, arrived: int, seconds: float) -> float:
        """Gives the records a second."""
        averages, weights = self._averages, self._weights
        lowest, highest = 0.0, inf
        for n, memory in enumerate(self._memories):
            weight = -expm1(-seconds / memory)
            weights[n] += weight * (1 - weights[n])
            average = averages[n] + weight / weights[n] * (arrived / seconds - averages[n])
            averages[n] = average = lowest if average < lowest else highest if average > highest else average
            # As for a Poisson count, which is never less sure than one record.
            one = _DEVIATIONS**2 / (2 * memory * weights[n])
            chance = sqrt(one * average)
            lowest, highest = average - chance, average + chance + one
        self._lasted += seconds - self._lasted * min(seconds / self._longest, 1.0)
        self.lasting += (arrived - self.lasting * seconds) / self._lasted
        if arrived:
            self._records = min(self._records + arrived, max(_RECORDS_REMEMBERED, arrived))
            self.usual += arrived / self._records * (averages[-1] - self.usual)
        return averages[-1]
