"""How costs are spread, and up to which cost a plan must allow."""

from __future__ import annotations

from bisect import bisect_right
from itertools import chain, pairwise, repeat
from math import exp, inf, log
from statistics import median
from typing import NamedTuple

ALLOWED_LATE = 0.01

# A plan is cut into steps where these shares of the batches are not yet done.
_SURVIVALS = (1.0, 0.85, 0.7, 0.55, 0.4, 0.28, 0.18, 0.11, 0.06, 0.03, 0.015, 0.007)
_HIGH = 0.95
# So many of the largest values show how the tail goes on.
_TAIL = 24
# About one record in so many runs a rare risk.
_RARE = 4
# There is always this much to spend, even if the costliest batches alone use up what p99 allows.
_LEAST_ROOM = 0.002


def quantiles(values: list[float]) -> list[float]:
    """Of sorted values: the quartiles, and what one in ten exceeds."""
    return [max(values[int(len(values) * share)], 1e-9) for share in (0.25, 0.5, 0.75, 0.9)]


class Risk(NamedTuple):
    """Batches cannot take longer than `limit`, and one that overruns holds up so many `followers` a second.
    Of the lateness that p99 allows and that could be avoided, a plan may `spend` this share."""

    limit: float
    followers: float
    spend: float

    def differs_from(self, other: Risk) -> bool:
        return any(abs(new - old) > 0.25 * old for new, old in zip(self, other, strict=True))


class Spread:
    """Of these sorted `values`, which are in units of so many `seconds`.

    Few are above `high`, and plans allow for `worst`. `rare` is the worst for a risk that is run only now and
    then. Each of `steps` is where it starts, and the share that gets that far.
    """

    def __init__(self, values: list[float], risk: Risk, seconds: float = 1.0) -> None:
        self.risk = risk
        self._values, self._seconds = values, max(seconds, 1e-9)
        count = len(values)
        self.quantiles, self.largest = quantiles(values), values[-1]
        # The deviation of the logarithm, if that is normal.
        self.scatter = log(self.quantiles[2] / self.quantiles[0]) / 1.35
        most, followers = risk.limit / self._seconds, risk.followers * self._seconds
        unavoidable = sum([1 + followers * (value - most) for value in values[bisect_right(values, most) :]])
        room = risk.spend * max(ALLOWED_LATE * count - unavoidable, _LEAST_ROOM * count)
        if not followers:
            # An early outlier says little of how many there will be, and alone it does little harm.
            room += risk.spend * min(count / 50, 2)
        tail = [(value, weight) for value, weight in _unseen(values) if value < 1.1 * most]
        self.worst, self.rare = (
            max(
                min(_worst(values, tail, followers, unavoidable + share * room) * (1 + 2 / count), most), 1e-9
            )
            for share in (1, _RARE)
        )
        self.high = min(values[int(count * _HIGH)], self.worst)
        starts = sorted({0.0, *(values[int(count * (1 - share))] for share in _SURVIVALS)})
        self.steps = [
            (start, 1 - bisect_right(values, start) / (count + 1)) for start in starts if start < self.worst
        ]

    def at(self, risk: Risk) -> Spread:
        return Spread(self._values, risk, self._seconds)


def _unseen(values: list[float]) -> list[tuple[float, float]]:
    """Costs beyond all so far, largest first, and how many of each to expect among as many again.

    The tail is taken to go on as a power law, like the largest values. The median keeps a gap between two
    kinds of record from passing for a slope.
    """
    top = values[: -min(_TAIL, len(values) // 2) - 2 : -1]
    gaps = [rank * log(max(a, 1e-9) / max(b, 1e-9)) for rank, (a, b) in enumerate(pairwise(top), 1)]
    slope = min(median(gaps) / log(2), 1.0)
    return [(top[0] * exp(slope * (k + 0.5)), exp(-k) * (1 - exp(-1))) for k in reversed(range(5))]


def _worst(values: list[float], tail: list[tuple[float, float]], followers: float, allowed: float) -> float:
    """The least cost that may be planned for, if no more than `allowed` are to be late."""
    worst, late, overruns = inf, 0.0, 0.0
    for value, weight in chain(tail, zip(reversed(values), repeat(1.0))):
        held_up = overruns * followers * (worst - value) if overruns else 0.0
        if late + held_up > allowed:
            return worst - (allowed - late) / (overruns * followers)
        worst, late, overruns = value, late + held_up + weight, overruns + weight
        if late > allowed:
            break
    return worst
