"""A server's part of a scrape."""

from __future__ import annotations

from collections import Counter

from lpel.api.sharing.records import JobRecord
from lpel.conductor.job_series import MAX_NAMES
from lpel.metrics.labels import Vocabulary
from lpel.metrics.series import Key, Samples


class Counters:
    """They start from what the jobs on disk say, and do not fall when an old job is forgotten."""

    def __init__(self) -> None:
        self.conductors_lost = 0
        self._names = Vocabulary(MAX_NAMES)
        self._totals: Counter[Key] = Counter()
        self._counted: dict[int, Counter[Key]] = {}

    def samples(self, records: list[JobRecord]) -> Samples:
        before, self._counted = self._counted, {}
        # A job that was given no name has none until it has begun.
        for record in (record for record in records if record.name):
            name = self._names.admit(record.name)
            counts = self._counted[record.id] = Counter()
            counts["job_restarts_total", *name] = record.restarts
            counts["jobs_given_up_total", *name] = int(record.status == "failed")
            self._totals.update(counts)
            self._totals.subtract(before.get(record.id))
        return {**self._totals, ("restarts_total", "conductor"): self.conductors_lost}
