"""Saves the entries that a store has in memory as a chain of pages, each with what changed since the last."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from itertools import compress, repeat
from operator import is_not, not_
from typing import Any, NamedTuple

from snet.engine.storage.pages import PAGE_BYTES, Pages

_MAX_PAGE_KEYS = 32_768
# The chain may be this many times as large as the entries that it rebuilds.
_SLACK = 2


class _Link(NamedTuple):
    name: str
    size: int
    # Those that it changes or removes.
    keys: list[Hashable]


class ChangeLog:
    def __init__(self, pages: Pages) -> None:
        self._pages = pages
        self._links: deque[_Link] = deque()

    def __bool__(self) -> bool:
        return bool(self._links)

    def append(self, entries: dict[Hashable, Any], changes: dict[Hashable, Any], entry_bytes: float) -> None:
        """Save the `changes` that have led to these entries. A key whose value is None has been removed."""
        keys, values = list(changes), list(changes.values())
        obsolete, carried = self._oldest(entries, len(keys), entry_bytes)
        step = max(1, min(_MAX_PAGE_KEYS, int(PAGE_BYTES / entry_bytes)))
        # Small links are merged as they double, or a trickle of changes would leave thousands of pages.
        links, size = self._links, len(keys) + len(carried)
        while len(links) > obsolete and len(links[-1].keys) <= min(size, step - size):
            size += len(links[-1].keys)
            carried.update(links[-1].keys)
            self._pages.release(links.pop().name)
        keys += (unchanged := list(carried.difference(changes)))
        values += map(entries.get, unchanged)
        for start in range(0, len(keys), step):
            some, own = keys[start : start + step], values[start : start + step]
            is_kept = list(map(is_not, own, repeat(None)))
            removed = [] if all(is_kept) else list(compress(some, map(not_, is_kept)))
            data = self._pages.codec.dumps(([*compress(some, is_kept)], [*compress(own, is_kept)], removed))
            name = self._pages.write(data, is_read_here=False)
            self._links.append(_Link(name, len(data), some))
        for _ in range(obsolete):
            self._pages.release(self._links.popleft().name)

    def clear(self) -> None:
        while self._links:
            self._pages.release(self._links.pop().name)

    def save(self) -> list[str]:
        return [link.name for link in self._links]

    def replay(self, names: list[str], *, goes_on: bool) -> dict[Hashable, Any]:
        """The entries of a saved chain. If it `goes_on`, later changes are added to that chain."""
        entries: dict[Hashable, Any] = {}
        for name in names:
            data = self._pages.file.read(name)
            keys, values, removed = self._pages.codec.loads(data)
            entries.update(zip(keys, values, strict=True))
            for key in removed:
                entries.pop(key, None)
            if goes_on:
                self._pages.use(name)
                self._pages.file.remove(name)
                self._links.append(_Link(name, len(data), keys + removed))
        return entries

    def _oldest(self, entries: dict[Hashable, Any], changes: int, entry_bytes: float) -> tuple[int, set[Any]]:
        """How many links to drop from the front, and the keys that must be saved again for that.

        This compacts the chain a little at a time, in step with what is added to it.
        """
        spare_keys = sum(len(link.keys) for link in self._links) - _SLACK * len(entries)
        spare_bytes = sum(link.size for link in self._links) - _SLACK * len(entries) * entry_bytes
        count, carried = 0, set[Hashable]()
        for link in self._links:
            if (spare_keys <= 0 and spare_bytes <= 0) or len(carried) > changes:
                break
            carried.update(filter(entries.__contains__, link.keys))
            spare_keys -= len(link.keys)
            spare_bytes -= link.size
            count += 1
        return count, carried
