"""What a job's records are likely to cost, judged by those that have finished and by their hints."""

from __future__ import annotations

from collections import deque
from itertools import cycle
from math import exp, inf, log, sqrt
from operator import mul

from governor.jobs import Finished, Grouping, Running
from governor.spread import Spread, quantiles

FEWEST_SAMPLES = 4
_MOST_SAMPLES = 8000
# With hints, no batch is expected to stray so many times as far as any has.
_WILDEST = 3
# Until it ends, a batch of a new kind is guessed to take this share of the limit.
_GUESS = 0.75
# Under this share, a batch that seems to run for long is more likely on its way to or from its core.
_NOTICED = 0.02
_MEAN_OVER = 600
# The size of groups is judged by so many, and how far their costs stray by so many.
_GROUPS_REMEMBERED, _MOST_GROUPS = 24, 1000
# The model is fitted again when this share of its samples is new.
_STALE = 0.15
# Costs have shifted when all recent quantiles are so many deviations, and this factor, from the usual ones.
_SHIFT_DEVIATIONS, _LEAST_SHIFT = 3.5, 1.5
# Hints that explain less than this share of the mean cost are left aside.
_LEAST_HINTED = 0.1


class Costs:
    """`mean` is the work of one record, and `per_batch` of a batch. A second of work is part of a batch with
    a depth of `typical`, on average.

    `depths` is None until a few batches are done, and none is expected beyond `limit`. If hints are of use
    or batches are groups, `errors` describes each batch's depth as a multiple of its `unit`.
    """

    def __init__(self, cores: int, limit: float) -> None:
        self._limit = limit
        self.mean = self.per_batch = self.typical = 0.0
        self.depths: Spread | None = None
        self.errors: Spread | None = None
        self.is_hinted, self.per_record, self.per_hint = False, 0.0, 0.0
        self._grouping: Grouping | None = None
        self._samples: deque[Finished] = deque(maxlen=_MOST_SAMPLES)
        self._batches = self._records = self._work = self._squares = 0.0
        self._unfitted, self._guessed, self._unheard_of = 0, 0, inf
        # The cheap batches of a burst finish first and the costly ones last. That is no shift.
        self._recent: deque[Finished] = deque(maxlen=max(32, 2 * cores))
        self._unchecked = 0

    @property
    def count(self) -> int:
        return len(self._samples)

    def expected(self, records: float, hint: float) -> float:
        """The work of so many records, in any number of batches."""
        if hint and self.is_hinted:
            return self.per_record * records + self.per_hint * hint
        return self.mean * records

    def unit(self, records: float, hint: float) -> float:
        """The work that is expected of one batch."""
        if self._grouping and not self.is_hinted:
            return self._grouping.per_call + self._grouping.per_row * records or 1e-9
        return self.expected(records, hint) or 1e-9

    def learn(self, finished: list[Finished], grouping: Grouping | None = None) -> None:
        self._grouping = grouping
        kept = exp(-len(finished) / (_GROUPS_REMEMBERED if grouping else _MEAN_OVER))
        self._records = self._records * kept + sum([batch.records for batch in finished])
        self._work = self._work * kept + sum([batch.work for batch in finished])
        self._squares = self._squares * kept + sum([batch.work * batch.depth for batch in finished])
        self._batches = self._batches * kept + len(finished)
        self._samples.extend(finished)
        self._recent.extend(finished)
        self._unfitted += len(finished)
        self._unchecked += len(finished)
        has_shifted = self._follow_shift()
        self.mean, self.per_batch = self._work / self._records, self._work / self._batches
        self.typical = self._squares / self._work if self._work else 0.0
        if self.count < FEWEST_SAMPLES:
            return
        stale = min(_STALE * self.count, _GROUPS_REMEMBERED if grouping else inf)
        if has_shifted or self._unfitted >= stale or any(map(self._is_surprise, finished)):
            self._fit()

    def notice(self, running: list[Running]) -> None:
        """A batch that is far beyond all others tells of a costlier kind, well before it ends."""
        if self.depths and not self.errors:
            deep = [run.depth for run in running if run.depth > self._unheard_of]
            if len(deep) != self._guessed:
                self._fit(len(deep))

    def _is_surprise(self, batch: Finished) -> bool:
        spread = self.errors or self.depths
        return spread is None or self._value(batch) > 1.2 * spread.largest

    def _value(self, batch: Finished) -> float:
        """As the spread by which records are paced has it."""
        return batch.depth / self.unit(batch.records, batch.hint) if self.errors else batch.depth

    def _fit(self, guessed: int = 0) -> None:
        batches, errors = [batch for batch in self._samples if batch.hint], []
        line = _fit_line(batches) if len(batches) >= FEWEST_SAMPLES else None
        self.is_hinted, (self.per_record, self.per_hint) = bool(line), line or (0.0, 0.0)
        if self._grouping and not line:
            batches = list(self._samples)[-_MOST_GROUPS:]
        if self._grouping or line:
            errors = [batch.depth / self.unit(batch.records, batch.hint) for batch in batches]
        self.errors = Spread(sorted(errors), _WILDEST * max(errors) + 1e-9) if errors else None
        if errors and not line:
            # Groups change their size with the load, and with the time that they are given.
            sizes = [self.unit(batch.records, 0.0) for batch in batches[-_GROUPS_REMEMBERED:]]
            depths = sorted(map(mul, errors, cycle(sizes)))
        else:
            depths = sorted([batch.depth for batch in self._samples])
        self._unfitted, self._guessed, self.depths = 0, guessed, Spread(depths, self._limit)
        unheard_of = max(self.depths.unheard_of, _NOTICED * self._limit)
        self._unheard_of = unheard_of if unheard_of < _GUESS * self._limit else inf
        if guessed:
            self.depths = Spread(sorted(depths + [_GUESS * self._limit] * guessed), self._limit)

    def _follow_shift(self) -> bool:
        """If costs have shifted, scale the earlier samples along, which keeps what is known of their tail."""
        recent, spread = self._recent, self.errors or self.depths
        if spread is None or 4 * self._unchecked < len(recent) or self.count < 2 * len(recent):
            return False
        self._unchecked = 0
        # A new mix of the same kinds of record moves some quantiles, but a shift moves all.
        now = quantiles(sorted(map(self._value, recent)))
        least, *_, most = sorted([log(new / old) for new, old in zip(now, spread.quantiles, strict=True)])
        if max(least, -most) < max(_SHIFT_DEVIATIONS * spread.scatter / sqrt(len(recent)), log(_LEAST_SHIFT)):
            return False
        factor = now[1] / spread.quantiles[1]
        earlier = [
            Finished(batch.records, batch.work * factor, batch.depth * factor, batch.hint)
            for batch in list(self._samples)[: -len(recent)]
        ]
        self._samples = deque([*earlier, *recent], maxlen=_MOST_SAMPLES)
        samples = list(self._samples)[-_MEAN_OVER:]
        self._records, self._batches = sum([batch.records for batch in samples]), len(samples)
        self._work = sum([batch.work for batch in samples])
        self._squares = sum([batch.work * batch.depth for batch in samples])
        return True


def _fit_line(batches: list[Finished]) -> tuple[float, float] | None:
    """Work for each record and for each unit of hint. Errors grow with the hint, so large ones weigh less."""
    points = [(batch.hint / batch.records, batch.work / batch.records) for batch in batches]
    usual = sum([x for x, _ in points]) / len(points)
    weights = [1 / (x + usual / 4) ** 2 for x, _ in points]
    weighted = list(zip(weights, points, strict=True))
    mean_x = sum([weight * x for weight, (x, _) in weighted]) / sum(weights)
    mean_y = sum([weight * y for weight, (_, y) in weighted]) / sum(weights)
    variance = sum([weight * (x - mean_x) ** 2 for weight, (x, _) in weighted])
    if not variance > 1e-9 * mean_x**2 * sum(weights):
        return None
    slope = sum([weight * (x - mean_x) * (y - mean_y) for weight, (x, y) in weighted]) / variance
    slope = min(slope, mean_y / mean_x)
    return (max(mean_y - slope * mean_x, 0.0), slope) if slope * mean_x > _LEAST_HINTED * mean_y else None
