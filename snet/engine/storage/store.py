"""A step's entries on one lane, by key."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from itertools import compress, filterfalse, islice
from operator import itemgetter, or_
from typing import TYPE_CHECKING, Any

from snet.engine.storage.change_log import ChangeLog
from snet.engine.storage.codec import Unpicklable
from snet.engine.storage.pages import PAGE_BYTES, SMALL_BYTES, Pages
from snet.engine.storage.sizes import SAMPLED_ITEMS, mean_size, size_of, spread
from snet.engine.storage.timers import Timers
from snet.model.keys import KeyGroups, are_in

if TYPE_CHECKING:
    from snet.engine.storage.cold import ColdEntries

Item = tuple[Any, Any]

# What a dict takes for each entry, less the pair in which the entry is measured.
_SLOT_BYTES = 16
_BATCH = 16_384


class _AnyKey:
    def __contains__(self, key: object) -> bool:
        return True


_ANY_KEY = _AnyKey()


class Store(dict[Any, Any]):
    """`store[key]` gives a key's value or None. The caller may change that in place, set it or delete it.

    A key must be read before it is set or deleted, and a value must not be held while the lane yields.

    The dict itself has only the entries that were used lately, so those cost a plain look-up. The others are
    *idle* in a second dict, or *cold* on disk. Reading one brings it back, which is also how the store learns
    that it may have changed.
    """

    def __init__(
        self,
        title: str,
        pages: Pages,
        slot_of: Callable[[Any], Hashable] | None = None,
        held: Callable[[Any], int] | None = None,
    ) -> None:
        self.title = title
        # Gives the slot that decides a key's group, unless the key is that slot.
        self.slot_of = slot_of
        # The key used last. A key that takes all the records would slip through a sample.
        self.latest: Any = None
        self._held = held
        self._pages = pages
        self._idle: dict[Hashable, Any] = {}
        self._cold: ColdEntries | None = None
        # Keys that are known not to be cold.
        self._not_cold: set[Hashable] = set()
        self._log = ChangeLog(pages)
        # The keys, besides the dict's own, whose entries differ from the log's, unless that is empty.
        self._changed: set[Hashable] = set()
        self._can_spill = True
        self._entry_bytes = 1.0
        self._latest_bytes = 0

    # Gives None unless the entry was used lately. For loops that every nanosecond counts in.
    recent = dict.get

    @property
    def elsewhere(self) -> Container[Hashable]:
        """Has at least the keys whose entries `recent` does not find, until the lane yields."""
        return _ANY_KEY if self._cold else self._idle

    def __missing__(self, key: Hashable) -> Any:
        if self._idle and (value := self._idle.pop(key, None)) is not None:
            self[key] = value
            if self._log:
                self._changed.add(key)
            return value
        if self._cold is not None and key not in self._not_cold and self._cold:
            self.update(self._cold.take_one(key))
            return dict.get(self, key)
        return None

    def get(self, key: Hashable, default: Any = None, /) -> Any:
        value = self[key]
        return default if value is None else value

    def __contains__(self, key: object) -> bool:
        return self[key] is not None

    def __len__(self) -> int:
        return self._in_memory + len(self._cold or ())

    def prefetch(self, keys: Iterable[Hashable]) -> None:
        """Fetch those of `keys` that are cold, which is faster than one by one."""
        if self._cold:
            self._not_cold = set(
                filterfalse(self._idle.__contains__, filterfalse(super().__contains__, keys))
            )
            self.update(self._cold.take(self._not_cold))

    def look_up(self, keys: Iterable[Hashable]) -> list[Any]:
        """The value of each, or None."""
        recent, elsewhere = self.recent, self.elsewhere
        return [self[key] if key in elsewhere else recent(key) for key in keys]

    def has(self, keys: list[Hashable]) -> list[bool]:
        self.prefetch(keys)
        return list(map(or_, map(super().__contains__, keys), map(self._idle.__contains__, keys)))

    def scan(self) -> Iterator[Item]:
        """All keys and values, in no order, to be looked at only."""
        yield from self._idle.items()
        yield from self.items()
        for items in self._cold.scan() if self._cold else ():
            yield from items

    def drain(self, ranked: Callable[[list[Item]], list[tuple[Any, ...]]]) -> Iterator[list[Any]]:
        """Empty the store, and give the tuples that `ranked` makes of its items, in order, in batches.

        They differ in their first two members. A batch may be empty, so that the caller can pause.
        """
        if not self._cold:
            rows = [row for items in self._take_all() for row in ranked(items)]
            rows.sort(reverse=True)
            while rows:
                yield rows[: -_BATCH - 1 : -1]
                del rows[-_BATCH:]
            return
        # Nothing is saved after the end, so these pages stay here.
        sorter = Timers(self.title, Pages())
        for items in self._take_all():
            sorter.extend(ranked(items))
            sorter.measure()
            sorter.tidy()
            yield []
        rest = sorter.drain()
        yield from iter(lambda: list(islice(rest, _BATCH)), [])

    def rewrite(self, change: Callable[[Any], Any]) -> None:
        """Replace each value by `change(value)`."""
        for entries in (self, self._idle):
            entries.update([(key, change(value)) for key, value in entries.items()])
        self._forget_log()
        cold, self._cold = self._cold, None
        for items in cold.scan(is_last=True) if cold else ():
            self._write_cold([(key, change(value)) for key, value in items])

    def held(self) -> int:
        """How many records wait in it."""
        return sum(map(self._held, map(itemgetter(1), self.scan()))) if self._held else 0

    # What follows is for the lane's `Storage`.

    @property
    def memory(self) -> int:
        """Bytes, by the last measuring."""
        return self._entries_bytes + (self._cold.memory if self._cold else 0)

    @property
    def total_bytes(self) -> float:
        """As if all were in memory."""
        return self._entries_bytes + len(self._cold or ()) * self._entry_bytes

    @property
    def unsaved(self) -> float:
        """The bytes of memory that the next snapshot would have to write."""
        if not self._log:
            return self._entries_bytes
        return max(dict.__len__(self), len(self._changed)) * self._entry_bytes

    def measure(self) -> None:
        most = self if dict.__len__(self) >= len(self._idle) else self._idle
        keys = spread(most.keys(), SAMPLED_ITEMS)
        self._entry_bytes = mean_size([(key, most[key]) for key in keys]) + _SLOT_BYTES
        self._latest_bytes = size_of(dict.get(self, self.latest, self._idle.get(self.latest)))

    def tidy(self) -> None:
        if self._cold:
            self._write_cold(self._cold.take_sparse())

    def spill(self, excess: float) -> None:
        """Move about so many bytes of the entries that have been idle longest to disk."""
        if not self._can_spill:
            return
        idle, wanted = self._idle, int(excess / self._entry_bytes) + 1
        while idle and wanted > 0:
            items = list(
                islice(idle.items(), min(wanted, _BATCH, int(4 * PAGE_BYTES / self._entry_bytes) + 1))
            )
            wanted -= len(items)
            for key, _ in items:
                del idle[key]
            if self._log:
                self._changed.update(map(itemgetter(0), items))
            self._write_cold(items)
            if not self._can_spill:
                return
        if not idle:
            # Not spilled at once: an entry that every batch uses must stay, however large it is.
            recent = self._make_idle()
            self._changed.update(recent if self._log else ())

    def write_ahead(self) -> None:
        """Save what has changed, so that the next snapshot has little to do."""
        # Taken in their own order, the recent entries need no look-up, which would miss the CPU's cache.
        changes = self._make_idle()
        if not self._log:
            changes = self._idle
        elif others := self._changed.difference(changes):
            changes = changes | dict(zip(others, map(self._idle.get, others), strict=True))
        self._log.append(self._idle, changes, self._entries_bytes / max(len(self._idle), 1) + 1)
        self._changed = set()

    def save(self) -> dict[str, Any]:
        cold = self._cold.save() if self._cold else []
        if self._entries_bytes < SMALL_BYTES:
            self._forget_log()
            return {"entries": self._idle | dict(self.items()), "log": [], "cold": cold}
        self.write_ahead()
        return {"entries": {}, "log": self._log.save(), "cold": cold}

    def restore(self, saved: dict[str, Any], groups: KeyGroups | None, *, is_only: bool) -> None:
        """Add what one lane has saved: all of it, or the keys in `groups`. `is_only` if no more follow."""

        def owns(keys: list[Any]) -> list[bool]:
            assert groups
            return are_in(list(map(self.slot_of, keys)) if self.slot_of else keys, groups)

        entries = saved["entries"] or self._log.replay(saved["log"], goes_on=is_only and not groups)
        self._idle.update(compress(entries.items(), owns(list(entries))) if groups else entries)
        if saved["cold"]:
            self._cold_entries().restore(saved["cold"], owns if groups else None)

    @property
    def _in_memory(self) -> int:
        return dict.__len__(self) + len(self._idle)

    @property
    def _entries_bytes(self) -> int:
        return max(int(self._in_memory * self._entry_bytes), self._latest_bytes) if self._in_memory else 0

    def _make_idle(self) -> dict[Hashable, Any]:
        """Returns the entries that were recent."""
        recent = self.copy()
        self.clear()
        if self._idle:
            self._idle.update(recent)
        else:
            self._idle = recent
        return recent

    def _forget_log(self) -> None:
        self._log.clear()
        self._changed = set()

    def _write_cold(self, items: list[Item]) -> None:
        self._not_cold = set()
        try:
            while items:
                del items[: self._cold_entries().add(items)]
        except Unpicklable:
            self._can_spill = False
            self.update(items)

    def _cold_entries(self) -> ColdEntries:
        if self._cold is None:
            from snet.engine.storage.cold import ColdEntries  # Only large state is worth importing NumPy for.

            self._cold = ColdEntries(self._pages)
        return self._cold

    def _take_all(self) -> Iterator[list[Item]]:
        """Memory is freed first, and as the items are taken."""
        cold, self._cold = self._cold, None
        self._forget_log()
        items = [*self._idle.items(), *self.items()]
        self._idle = {}
        self.clear()
        items.reverse()
        while items:
            yield items[: -_BATCH - 1 : -1]
            del items[-_BATCH:]
        yield from cold.scan(is_last=True) if cold else ()
