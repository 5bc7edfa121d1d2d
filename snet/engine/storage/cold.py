"""The entries of a store that lie on disk, and an index of them by the hashes of their keys.

A page holds the pickles of its entries, and then one of all their keys and bounds. An entry that is read
leaves for memory and is struck off its page, so none is ever in two places and a page is never rewritten.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snet.engine.storage.pages import PAGE_BYTES, Pages

Item = tuple[Hashable, Any]
# A page's name, where its keys begin, and a bit for each entry that is still there.
SavedPage = tuple[str, int, bytes]

# An entry of the index is 32 bits of hash, then the page's number and the row in it. Entries whose hashes
# are alike by chance are read together, which does no harm.
_ROW_BITS = 14
_ROW = (1 << _ROW_BITS) - 1
_PLACE = (1 << 32) - 1
_HASH = _PLACE << 32
_MIX = 0x9E3779B97F4A7C15
PAGE_ROWS = 1 << _ROW_BITS
# A page with a smaller share of its entries left is compacted.
_SPARSE = 0.3
# Each level of the index is at least this many times as large as the next.
_LEVEL_RATIO = 8
_BYTES_PER_ROW = 18


@dataclass(slots=True)
class _Page:
    name: str
    offset: int
    bounds: array[int]
    is_there: bytearray
    count: int
    saved: SavedPage | None = None


class _Level:
    def __init__(self, entries: NDArray[np.uint64]) -> None:
        self.entries = entries
        self.is_there = np.ones(len(entries), bool)
        # For single keys, which NumPy is slow with.
        self.plain: Any = entries.data
        self.is_plainly_there: Any = self.is_there.data


class ColdEntries:
    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._by_number: dict[int, _Page] = {}
        self._free_numbers: list[int] = []
        self._sparse: set[int] = set()
        self._levels: list[_Level] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def memory(self) -> int:
        return self._count * _BYTES_PER_ROW

    def add(self, items: Sequence[Item]) -> int:
        """Write as many of `items` as fill a page, and say how many that is."""
        codec = self._pages.codec
        rows, bounds = codec.dumps_each(items[:PAGE_ROWS], PAGE_BYTES)
        keys = [key for key, _ in items[: len(bounds) - 1]]
        name = self._pages.write(rows + codec.dumps((keys, bounds)))
        self._index(name, keys, bounds, np.ones(len(keys), bool))
        return len(keys)

    def take(self, keys: Collection[Hashable]) -> list[Item]:
        """Remove and return the entries of these keys, and now and then another."""
        hashes = np.unique(_hashes(keys))
        places = []
        for level in self._levels:
            firsts = level.entries.searchsorted(hashes)
            counts = level.entries.searchsorted(hashes | np.uint64(_PLACE), "right") - firsts
            found = np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
            found = found[level.is_there[found]]
            level.is_there[found] = False
            places.append(level.entries[found] & np.uint64(_PLACE))
        return self._read(np.sort(np.concatenate(places)).tolist())

    def take_one(self, key: Hashable) -> list[Item]:
        least, places = hash(key) * _MIX & _HASH, []
        for level in self._levels:
            entries, is_there = level.plain, level.is_plainly_there
            index = bisect_left(entries, least)
            while index < len(entries) and entries[index] <= least | _PLACE:
                if is_there[index]:
                    is_there[index] = False
                    places.append(entries[index] & _PLACE)
                index += 1
        return self._read(places) if places else []

    def take_sparse(self) -> list[Item]:
        """Remove and return what is left in some of the pages that are mostly gone."""
        keys: list[Hashable] = []
        size = 0.0
        while self._sparse and len(keys) < PAGE_ROWS and size < PAGE_BYTES:
            page = self._by_number[self._sparse.pop()]
            keys += compress(self._keys_and_bounds(page.name, page.bounds[-1])[0], page.is_there)
            size += page.bounds[-1] * page.count / len(page.is_there)
        return self.take(keys) if keys else []

    def scan(self, *, is_last: bool = False) -> Iterator[list[Item]]:
        """All entries, page by page. With `is_last`, each page is released, and nothing may follow."""
        self._levels = [] if is_last else self._levels
        for page in list(self._by_number.values()):
            data = self._pages.file.read(page.name, 0, page.bounds[-1])
            rows = compress(map(slice, page.bounds, page.bounds[1:]), page.is_there)
            items = self._pages.codec.loads_each(map(data.__getitem__, rows))
            if is_last:
                self._pages.release(page.name)
            yield items

    def save(self) -> list[SavedPage]:
        for page in self._by_number.values():
            if page.saved is None:
                bits = np.packbits(np.frombuffer(page.is_there, np.uint8)).tobytes()
                page.saved = (page.name, page.bounds[-1], bits)
        return [page.saved for page in self._by_number.values() if page.saved]

    def restore(self, saved: list[SavedPage], owns: Callable[[list[Any]], list[bool]] | None) -> None:
        """Only the keys are read. `owns` says which of them are this lane's, unless all are."""
        for name, keys_at, bits in saved:
            keys, bounds = self._keys_and_bounds(name, keys_at)
            is_there = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(keys)).astype(bool)
            if owns:
                is_there &= np.array(owns(keys))
            if is_there.any():
                self._pages.use(name)
                self._index(name, keys, bounds, is_there)

    def _keys_and_bounds(self, name: str, start: int) -> tuple[list[Hashable], array[int]]:
        return self._pages.codec.loads(self._pages.file.read(name, start))  # type: ignore[no-any-return]

    def _index(
        self, name: str, keys: list[Hashable], bounds: array[int], is_there: NDArray[np.bool_]
    ) -> None:
        number = self._free_numbers.pop() if self._free_numbers else len(self._by_number)
        places = np.arange(len(keys), dtype=np.uint64) + np.uint64(number << _ROW_BITS)
        entries = np.sort((_hashes(keys) | places)[is_there])
        offset = self._pages.file.offset(name)
        self._by_number[number] = _Page(name, offset, bounds, bytearray(is_there.tobytes()), len(entries))
        self._count += len(entries)
        while self._levels and len(self._levels[-1].entries) < _LEVEL_RATIO * len(entries):
            level = self._levels.pop()
            entries = np.concatenate([level.entries[level.is_there], entries])
            entries.sort(kind="stable")  # This merges the two sorted halves.
        self._levels.append(_Level(entries))

    def _read(self, places: list[int]) -> list[Item]:
        offsets, sizes, by_number = [], [], self._by_number
        for place in places:
            page, row = by_number[place >> _ROW_BITS], place & _ROW
            start = page.bounds[row]
            offsets.append(page.offset + start)
            sizes.append(page.bounds[row + 1] - start)
            page.is_there[row] = False
            page.count -= 1
        items = self._pages.codec.loads_each(self._pages.file.read_spans(offsets, sizes))
        self._count -= len(places)
        for number in {place >> _ROW_BITS for place in places}:
            page = by_number[number]
            page.saved = None
            if not page.count:
                self._pages.release(by_number.pop(number).name)
                self._free_numbers.append(number)
                self._sparse.discard(number)
            elif page.count < _SPARSE * len(page.is_there):
                self._sparse.add(number)
        return items


def _hashes(keys: Collection[Hashable]) -> NDArray[np.uint64]:
    """Python's own hashes, which suit any key. They differ between runs, so the index is never saved."""
    hashes = np.fromiter(map(hash, keys), np.int64, len(keys)).view(np.uint64)
    return hashes * np.uint64(_MIX) & np.uint64(_HASH)
