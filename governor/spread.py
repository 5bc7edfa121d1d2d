"""How costs are spread, with those that have yet to be seen."""

from __future__ import annotations

from bisect import bisect_right
from itertools import pairwise
from math import exp, fsum, log, sqrt
from typing import NamedTuple

# A plan is cut into steps where these shares of the batches are not yet done.
_SURVIVALS = (0.85, 0.65, 0.45, 0.28, 0.16, 0.09, 0.05, 0.025, 0.012, 0.006, 0.003, 0.0012, 0.0004)
# Beyond the largest cost, each step ends so many times as far from it as the one before.
_STRIDE = 1.6
# At most so many of the largest costs show how the tail goes on.
_TAIL = 48
# Few tails go on as a power law for ever. This is about the bend of a log-normal one.
_BEND = 0.04
# The most slope that is taken to go on from a cost that stands alone.
_LONE_SLOPE = 0.15
# What has happened only once, among many more than this, was a freak.
_FREAK_AMONG = 2000
# The odds that there is a far costlier kind of batch. It would most likely show itself within so many.
# The limit must have room for so many times a high cost.
_AMBUSH, _AMBUSH_WITHIN, _FAR = 0.35, 400, 6
# Such a batch is so many slopes beyond the largest cost, and at least this factor.
_UNHEARD_OF, _LEAST_UNHEARD_OF = 3, 1.25
# A tail is long if the costliest batches are so many times the median.
_LONG = 3


def quantiles(values: list[float]) -> list[float]:
    """Of sorted values: the quartiles, and what one in ten exceeds."""
    return [max(values[int(len(values) * share)], 1e-9) for share in (0.25, 0.5, 0.75, 0.9)]


class Step(NamedTuple):
    """Of all batches, the share that is `alive` in its middle, and the share that `ends` within it."""

    start: float
    length: float
    alive: float
    ends: float


class Spread:
    """Of two or more sorted `values`. No cost beyond `limit` is expected, unless one has been seen.

    One batch in twenty is above `high`, and `dear` is the mean of the costliest one in a hundred. One that is
    beyond `unheard_of` is of a new kind.
    """

    def __init__(self, values: list[float], limit: float) -> None:
        self._values, self.limit, count = values, limit, len(values)
        self.quantiles, self.largest = quantiles(values), max(values[-1], 1e-9)
        # The deviation of the logarithm, if that is normal.
        self.scatter = log(self.quantiles[2] / self.quantiles[0]) / 1.35
        self.high, dearest = max(values[int(count * 0.95)], 1e-9), values[int(count * 0.99) :]
        self.dear = max(fsum(dearest) / len(dearest), 1e-9)
        self.has_tail = self.dear > _LONG * self.quantiles[1]
        self._tail = [max(value, 1e-9) for value in values[: -min(round(sqrt(count)), _TAIL) - 2 : -1]]
        self._slope, self._doubt = _slope(self._tail), 1 - exp(-count / _FREAK_AMONG)
        self.unheard_of = self.largest * max(exp(_UNHEARD_OF * self._slope), _LEAST_UNHEARD_OF)
        self._ambush = _AMBUSH * exp(-count / _AMBUSH_WITHIN) * max(1 - _FAR * self.high / limit, 0.0)
        self._cut_off = self._fitted(max(limit, self._tail[-1]))
        marks = [(knot, self._survival(knot)) for knot in self._knots()]
        self.steps = [
            Step(start, end - start, max(self._survival((start + end) / 2), 1e-12), before - after)
            for (start, before), (end, after) in pairwise(marks)
        ]
        self.starts = [step.start for step in self.steps]
        # From each step on: the share of the batches that end there, and the work that is done there.
        self._onward = [(0.0, 0.0)]
        for _, length, alive, ends in reversed(self.steps):
            self._onward.insert(0, (self._onward[0][0] + ends, self._onward[0][1] + length * alive))
        self.mean = self._onward[0][1]

    def late_share(self, reach: float, followers: float) -> float:
        """If time is up at `reach`, and each unit of work beyond that holds up so many `followers`."""
        index = bisect_right(self.starts, reach) - 1
        start, length, alive, ends = self.steps[index]
        rest, (over, work) = max(1 - (reach - start) / length, 0.0), self._onward[index + 1]
        return over + rest * ends + followers * (work + rest * length * alive)

    def seen_late(self, reach: float, followers: float) -> float:
        """The same, but only by the costs that have been seen."""
        if reach >= self.largest:
            return 0.0
        over = self._values[bisect_right(self._values, reach) :]
        freak = self._doubt * (1 + followers * (self.largest - reach))
        return (len(over) + followers * (sum(over) - len(over) * reach) - freak) / len(self._values)

    def _knots(self) -> list[float]:
        values, beyond = self._values, self._slope / 3
        knots = {0.0, self.largest, self.limit}
        knots.update([values[int((len(values) - 1) * (1 - share))] for share in _SURVIVALS])
        while (knot := self.largest * (1 + beyond)) < self.limit:
            knots.add(knot)
            beyond *= _STRIDE
        return sorted(knots)

    def _survival(self, cost: float) -> float:
        """The share of the batches to come that cost more."""
        count = len(self._values)
        over: float = count - bisect_right(self._values, cost)
        if cost < self._tail[-1]:
            over += 1
        elif cost < self.limit:
            ambush = self._ambush * (1 - cost / self.limit) ** 2
            over = max(over - self._doubt, self._fitted(cost) - self._cut_off + ambush)
        return over / (count + 1)

    def _fitted(self, cost: float) -> float:
        """How many of as many again will cost more: by the tail as a whole, or else by its very end."""
        tail, power = self._tail, 1 / min(self._slope, _LONE_SLOPE)
        first, second = min(tail[0] / cost, 1.0) ** power, min(tail[1] / cost, 1.0) ** power
        distance = log(cost / tail[-1]) / self._slope
        lone: float = first + self._doubt * (second - first)
        return max(len(tail) * exp(-distance - _BEND * distance**2), lone)


def _slope(tail: list[float]) -> float:
    """By how much the logarithm of the cost rises while its odds fall by e: Hill's estimate.

    Wide gaps are cut short, so that one between two kinds of record does not pass for a slope.
    """
    gaps = sorted([rank * log(larger / smaller) for rank, (larger, smaller) in enumerate(pairwise(tail), 1)])
    widest = 5 * gaps[(len(gaps) - 1) // 2]
    return min(max(sum([min(gap, widest) for gap in gaps]) / len(gaps), 0.02), 1.0)
