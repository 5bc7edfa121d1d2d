"""Batches that wait on disk, unopened, until their time has come."""

from __future__ import annotations

import math
from heapq import heappop, heappush
from typing import Any

from snet.engine.storage.pages import Pages
from snet.model.keys import KeyGroups, narrowed

# Its earliest time, a number, its page, and the key groups that count unless all do.
_Batch = tuple[int, int, str, tuple[int, ...]]


class Batches:
    """A queue of bytes by time. It takes next to no memory, since each batch is a page."""

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._heap: list[_Batch] = []

    @property
    def first(self) -> float:
        """The earliest time, or infinity."""
        return self._heap[0][0] if self._heap else math.inf

    def is_first_after(self, number: int) -> bool:
        return bool(self._heap) and self._heap[0][1] > number

    def push(self, earliest: int, number: int, data: bytes) -> None:
        heappush(self._heap, (earliest, number, self._pages.write(data), ()))

    def pop(self) -> tuple[int, bytes, tuple[int, ...]]:
        """The first one's number and bytes, and which key groups in it are this lane's, unless all are."""
        _, number, name, groups = heappop(self._heap)
        data = self._pages.file.read(name)
        self._pages.release(name)
        return number, data, groups

    def save(self) -> list[Any]:
        return self._heap

    def restore(self, saved: list[Any], groups: KeyGroups | None) -> None:
        """Add what one lane has saved: all of it, or the share of `groups`."""
        for earliest, number, name, limits in saved:
            if (limits := narrowed(limits, groups)) is not None:
                self._pages.use(name)
                heappush(self._heap, (earliest, number, name, limits))
