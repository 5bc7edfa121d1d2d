"""Remembers where a reader's items came from, until the job has finished them."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Generic, TypeVar

Mark = TypeVar("Mark")


class Ledger(Generic[Mark]):
    """One thread may add while another settles. Unless `is_kept`, nobody will settle, so it only counts."""

    def __init__(self, *, is_kept: bool) -> None:
        self.is_kept = is_kept
        self.total = 0
        self._settled = 0
        self._runs: deque[tuple[int, int, Mark]] = deque()

    def add(self, count: int, mark: Mark) -> None:
        """`mark` describes the next `count` items."""
        if self.is_kept:
            self._runs.append((self.total, self.total + count, mark))
        self.total += count

    def settle(self, count: int) -> Iterator[tuple[Mark, slice]]:
        """The marks that the first `count` items reach into, each with the part not settled before.

        A mark of no items is settled with the item before it.
        """
        while self._runs and (self._settled < count or self._runs[0][1] <= count):
            first, end, mark = self._runs[0]
            start, self._settled = self._settled, min(end, count)
            if self._settled == end:
                self._runs.popleft()
            yield mark, slice(start - first, self._settled - first)
