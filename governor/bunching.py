"""Arrivals bunch by chance, and then wait for each other even at top speed."""

from __future__ import annotations

from math import log, sqrt

from governor.costs import Costs
from governor.pools import Pool

# Time is kept for all bunches but one in e to this power.
_RARITY = 8.0
# A load beyond this share of the chip is expected to pass.
_FULLEST = 0.85
# Arrivals are counted over spans of one target, of which so many are remembered. If the counts vary this
# share as much as those of a Poisson process, it is taken to be one.
_SPANS, _AS_RANDOM = 30, 0.5


class Bunching:
    """Learns how far arrivals are from evenly spaced."""

    def __init__(self, target: float) -> None:
        self._target = target
        self._arrived = self._seconds = self._last_rate = 0.0
        self._variance = self._if_random = 1.0

    def learn(self, arrived: int, seconds: float) -> None:
        self._arrived += arrived
        self._seconds += seconds
        if self._seconds < self._target:
            return
        if expected := self._last_rate * self._seconds:
            kept = 1 - 1 / _SPANS
            self._variance = self._variance * kept + (self._arrived - expected) ** 2
            self._if_random = self._if_random * kept + self._arrived + expected
        self._last_rate, self._arrived, self._seconds = self._arrived / self._seconds, 0.0, 0.0

    def wait(self, pool: Pool, costs: Costs, demand: float, others: float) -> float:
        """The longest to expect at top speed, for a job with this `demand` beside that of `others`.

        The odds of any wait are Sakasegawa's, and they fall with its length as in Kingman's bound.
        """
        load = min((demand + others) / pool.capacity, _FULLEST)
        rarity = _RARITY + sqrt(2 * len(pool.cores) + 2) * log(load + 1e-9)
        if rarity <= 0:
            return 0.0
        evenness = max(1 - self._variance / self._if_random / _AS_RANDOM, 0.0)
        lump = max(costs.typical - evenness * costs.per_batch, 0.0)
        return rarity * demand * lump / (2 * pool.capacity**2 * (1 - load))
