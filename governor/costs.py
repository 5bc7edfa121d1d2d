"""What a job's records are likely to cost, judged by those that have finished."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from math import exp, log, sqrt

from governor.jobs import Finished

_STEPS = 24
_FEWEST_SAMPLES = 4
_MOST_SAMPLES = 4000
_MEAN_OVER = 200
# The share of records that costs beyond the plan may make late. p99 allows one in a hundred.
_UNPLANNED = 0.003
_HIGH = 0.98


@dataclass(frozen=True)
class Spread:
    """The depths of batches. Few are above `high`, and plans allow for `worst`.

    With `worst` cut into equal steps, `survival[k]` is the share that needs more than k of them.
    """

    high: float
    worst: float
    survival: list[float]


class Costs:
    """`mean` is the work of one record, and `per_batch` of a batch. `spread` is None until a few are done."""

    def __init__(self) -> None:
        self.mean = self.per_batch = 0.0
        self.spread: Spread | None = None
        self._depths: deque[float] = deque(maxlen=_MOST_SAMPLES)
        self._batches = self._records = self._work = 0.0
        self._unsorted = 0

    def learn(self, finished: list[Finished], rate: float, target: float) -> None:
        """`rate` is in records a second."""
        kept = exp(-len(finished) / _MEAN_OVER)
        self._records = self._records * kept + sum([batch.records for batch in finished])
        self._work = self._work * kept + sum([batch.work for batch in finished])
        self._batches = self._batches * kept + len(finished)
        self.mean, self.per_batch = self._work / self._records, self._work / self._batches
        depths = [batch.depth for batch in finished]
        self._depths.extend(depths)
        self._unsorted += len(depths)
        is_surprised = self.spread is not None and self.spread.worst < min(max(depths), target)
        if len(self._depths) >= _FEWEST_SAMPLES and (is_surprised or self._unsorted * 4 >= len(self._depths)):
            batches = rate * self._batches / self._records
            self.spread, self._unsorted = _spread(sorted(self._depths), batches, target), 0


def _spread(depths: list[float], rate: float, target: float) -> Spread:
    count = len(depths)
    worst, median = max(_worst(depths, rate, target), 1e-9), max(depths[count // 2], 1e-9)
    # A small sample has yet to show its tail, which is taken to be as heavy as a power law.
    if worst > median:
        worst = min(median * (worst / median) ** (log(_MOST_SAMPLES) / log(count)), target)
    worst *= 1 + 1 / sqrt(count)
    survival = [1 - bisect_right(depths, k * worst / _STEPS) / (count + 1) for k in range(_STEPS)]
    return Spread(min(depths[int(count * _HIGH)], worst), worst, survival)


def _worst(depths: list[float], rate: float, target: float) -> float:
    """Results leave in order, so a batch that overruns makes late all that fall due until it ends."""
    worst, late = min(depths[-1], target), 0.0
    for overruns, depth in enumerate(reversed(depths[:-1]), 1):
        late += 1 + overruns * rate * max(worst - depth, 0)
        if late > _UNPLANNED * len(depths):
            break
        worst = min(depth, worst)
    return worst
