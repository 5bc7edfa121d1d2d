"""Latency quantiles in constant memory."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from math import ceil, exp, inf, log

_BUCKETS_PER_E = 500  # A quantile is high by 0.2% at most.
_SHORTEST = 1e-6


class Latencies:
    def __init__(self, target: float | None = None) -> None:
        self.longest = self._recent = 0.0
        # All records, and those over the target.
        self.records = self.late = 0.0
        self._target = target or inf
        self._records: defaultdict[int, float] = defaultdict(float)

    def add(self, seconds: float, records: float) -> None:
        self._records[ceil(log(seconds if seconds > _SHORTEST else _SHORTEST) * _BUCKETS_PER_E)] += records
        self.records += records
        if seconds > self._target:
            self.late += records
        if seconds > self._recent:
            self._recent = seconds
            self.longest = max(self.longest, seconds)

    def take_recent(self) -> float:
        """The longest since the last call, or 0."""
        recent, self._recent = self._recent, 0.0
        return recent

    def histogram(self, bounds: Sequence[float]) -> tuple[list[float], float]:
        """The records between each bound and the one before, and the sum of all their latencies."""
        counts, total = [0.0] * len(bounds), 0.0
        for bucket, records in self._records.items():
            seconds = exp(bucket / _BUCKETS_PER_E)
            counts[bisect_left(bounds, seconds)] += records
            total += seconds * records
        return counts, total

    def quantile(self, share: float) -> float:
        """The latency that this share of the records did not exceed; 0 if there were none."""
        remaining = share * sum(self._records.values())
        for bucket in sorted(self._records):
            remaining -= self._records[bucket]
            if remaining <= 1e-9:
                return min(exp(bucket / _BUCKETS_PER_E), self.longest)
        return self.longest
