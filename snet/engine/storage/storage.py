"""All the state of one lane: keeps it within a budget of memory, saves it and restores it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from msgspec import Struct

from snet.engine.storage.batches import Batches
from snet.engine.storage.codec import SavedClass
from snet.engine.storage.pages import SMALL_BYTES, Pages
from snet.engine.storage.store import Store
from snet.engine.storage.timers import Timers
from snet.model.keys import ALL_GROUPS, KeyGroups

# Spilling frees this share of the budget beyond what it must, so that pages are not tiny.
_HEADROOM = 1 / 16


class SavedLane(Struct, kw_only=True):
    """A snapshot of a range of key groups. Checkpoints hold this, so its names must stay."""

    groups: KeyGroups
    # The pages that it needs. Those of `writer` from the number `written` on belong to a later snapshot.
    pages: list[str]
    writer: str
    written: int
    # A pickle of what the lane, its stores and its timers have saved, and the classes that this names.
    state: bytes
    classes: dict[str, SavedClass]
    run: str = ""
    late: int = 0
    # What the members of its totals stand for, in order.
    aggregates: list[str] = []


class Storage:
    def __init__(
        self, groups: KeyGroups = ALL_GROUPS, *, budget: float = math.inf, is_saved: bool = False
    ) -> None:
        self.groups = groups
        # In bytes of memory.
        self.budget = budget
        self.pages = Pages(is_saved=is_saved)
        self.stores: dict[str, Store] = {}
        self.queues: dict[str, Timers] = {}
        self.batches = Batches(self.pages)
        # State that keeps its own `memory` small, and that the lane saves.
        self.others: Sequence[Any] = ()
        # While state is being restored: set for lanes that make their stores only as they need them.
        self.is_restoring = False

    def store(
        self,
        name: str,
        title: str,
        slot_of: Callable[[Any], Hashable] | None = None,
        held: Callable[[Any], int] | None = None,
    ) -> Store:
        if name not in self.stores:
            self.stores[name] = Store(title, self.pages, slot_of, held)
        return self.stores[name]

    def timers(self, name: str, title: str) -> Timers:
        if name not in self.queues:
            self.queues[name] = Timers(title, self.pages)
        return self.queues[name]

    @property
    def parts(self) -> list[Store | Timers]:
        return [*self.stores.values(), *self.queues.values()]

    @property
    def memory(self) -> int:
        return sum(part.memory for part in (*self.parts, *self.others))

    @property
    def disk(self) -> int:
        return self.pages.file.bytes

    @property
    def largest(self) -> str:
        """The title of the store that has the most, if it has one."""
        return max(((store.total_bytes, store.title) for store in self.stores.values()), default=(0, ""))[1]

    def measure(self) -> None:
        for part in self.parts:
            part.measure()

    def fit(self) -> None:
        """Compact what is on disk, and move there what is beyond the budget. No value may be in use."""
        for part in self.parts:
            part.tidy()
        if (memory := self.memory) > (budget := self.budget):
            share = 1 - budget * (1 - _HEADROOM) / memory
            for part in self.parts:
                if part.memory > _HEADROOM * budget:
                    part.spill(share * part.memory)

    def write_ahead(self) -> None:
        for store in self.stores.values():
            if store.unsaved > 2 * SMALL_BYTES:
                store.write_ahead()

    def save(self, lane: Any, *, for_checkpoint: bool = True) -> SavedLane:
        """`lane` is what the operator keeps apart from stores and timers."""
        pages = self.pages
        state = {
            "lane": lane,
            "stores": {name: store.save() for name, store in self.stores.items()},
            "timers": {name: timers.save() for name, timers in self.queues.items()},
            "batches": self.batches.save(),
        }
        saved = SavedLane(
            groups=self.groups,
            pages=list(pages.users),
            writer=pages.writer,
            written=pages.written,
            state=pages.codec.dumps(state),
            classes=pages.codec.saved_classes,
        )
        pages.note_saved(for_checkpoint=for_checkpoint)
        return saved

    def missing(self, saved: Sequence[SavedLane]) -> list[str]:
        """The pages that must be put in `pages.file` before `restore`."""
        names = dict.fromkeys(name for lane in saved for name in lane.pages)
        return [name for name in names if name not in self.pages.file]

    def restore(
        self, saved: Sequence[SavedLane], run: str, restore_lane: Callable[[list[Any]], None]
    ) -> None:
        """Take over this lane's key groups from the lanes that had them."""
        for lane in saved:
            self.pages.codec.adopt(lane.classes, is_same_run=lane.run == run)
        states = [self.pages.codec.loads(lane.state) for lane in saved]
        # A page may have several users, and must outlast the first to finish with it.
        inherited = self.pages.file.names()
        self.pages.users.update(inherited)
        self.is_restoring = True
        restore_lane([state["lane"] for state in states])
        self.is_restoring = False
        for lane, state in zip(saved, states, strict=True):
            is_within = self.groups[0] <= lane.groups[0] and lane.groups[1] <= self.groups[1]
            groups = None if is_within else self.groups
            for name, store in state["stores"].items():
                self.stores[name].restore(store, groups, is_only=len(saved) == 1)
            for name, timers in state["timers"].items():
                self.queues[name].restore(timers, groups)
            self.batches.restore(state["batches"], groups)
        for name in inherited:
            self.pages.release(name)
        self.measure()

    def close(self) -> None:
        """Free the disk now, and not when Python collects the lane."""
        self.pages.file.close()
