"""When the items that a client holds have arrived, as far as that is known."""

from __future__ import annotations

import time
from bisect import bisect_right
from functools import partial

from lpel.pace import DUE_SAMPLES, due_samples


class Arrivals:
    """Items are counted from the start of the input, and timed in runs."""

    def __init__(self) -> None:
        self._firsts: list[int] = []
        self._spans: list[tuple[float, float]] = []

    def note(self, first: int, since: float, until: float) -> None:
        """The items from `first` on are taken to have come evenly over this time, the first at its start."""
        self._firsts.append(first)
        self._spans.append((since, until))

    def of(self, item: int, total: int) -> float:
        """`total` items have come so far."""
        firsts = self._firsts
        if not firsts:
            return time.monotonic()
        run = max(bisect_right(firsts, item) - 1, 0)
        since, until = self._spans[run]
        if since == until or item <= firsts[run]:
            return since
        end = firsts[run + 1] if run + 1 < len(firsts) else total
        return since + (until - since) * (item - firsts[run]) / (end - firsts[run])

    def samples(self, first: int, count: int, total: int) -> list[float]:
        """As `due_samples`, for the items from `first` on."""
        if self._firsts == [first] and first + count == total:
            since, until = self._spans[0]
            shares = min(count, DUE_SAMPLES) if since < until else 1
            return [since + (until - since) * share / shares for share in range(shares)]
        return due_samples(partial(self.of, total=total), first, count)

    def forget(self, before: int, total: int) -> None:
        used = len(self._firsts) if before == total else max(bisect_right(self._firsts, before) - 1, 0)
        del self._firsts[:used], self._spans[:used]
