"""Batches that wait on disk, unopened, until their time has come."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from heapq import heappop, heappush
from itertools import chain
from typing import Any

from snet.engine.storage.pages import Pages
from snet.model.keys import KeyGroups, narrowed

# A time, a number that orders the batches of one time, and its bytes.
Batch = tuple[int, int, bytes]
# The next batch of a page: its time, number and size, the page, its offset, and the key groups that count
# unless all do.
_Next = tuple[int, int, int, str, int, tuple[int, ...]]

# Before each batch in a page: the time, number and size of the one after it.
_HEADER = struct.Struct("<3q")


class Batches:
    """A queue of bytes by time. It takes next to no memory, since it knows only one batch of each page."""

    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._heap: list[_Next] = []

    @property
    def first(self) -> float:
        """The earliest time, or infinity."""
        return self._heap[0][0] if self._heap else math.inf

    @property
    def front(self) -> tuple[float, float]:
        """That time, and the number that goes with it."""
        return self._heap[0][:2] if self._heap else (math.inf, 0)

    def push(self, batches: Iterable[Batch]) -> None:
        """They share a page."""
        if ordered := sorted(batches):
            first, *others = [(time, number, len(data)) for time, number, data in ordered]
            headers = [_HEADER.pack(*each) for each in (*others, (0, 0, 0))]
            page = b"".join(chain.from_iterable(zip(headers, (each[2] for each in ordered), strict=True)))
            heappush(self._heap, (*first, self._pages.write(page), 0, ()))

    def pop(self) -> tuple[int, bytes, tuple[int, ...]]:
        """The first one's number and bytes, and which key groups in it are this lane's, unless all are."""
        _, number, size, name, start, groups = heappop(self._heap)
        data = self._pages.file.read(name, start, stop := start + _HEADER.size + size)
        time, following, size = _HEADER.unpack_from(data)
        if size:
            heappush(self._heap, (time, following, size, name, stop, groups))
        else:
            self._pages.release(name)
        return number, data[_HEADER.size :], groups

    def save(self) -> list[Any]:
        return self._heap

    def restore(self, saved: list[Any], groups: KeyGroups | None) -> None:
        """Add what one lane has saved: all of it, or the share of `groups`."""
        for time, number, size, name, start, limits in saved:
            if (limits := narrowed(limits, groups)) is not None:
                self._pages.use(name)
                heappush(self._heap, (time, number, size, name, start, limits))
