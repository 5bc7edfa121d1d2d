"""Aggregation over every so many records of a key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any

from msgspec import Struct

from snet.engine.codegen import Path
from snet.engine.keyed import Emitted, Lane, Moment, Partition, Rank, Row
from snet.engine.machine import Context
from snet.model.net import Key
from snet.state.aggregates import Aggregate, Totals
from snet.state.fold import Aggregating
from snet.state.shapes import Counted


class CountWindow(Aggregating):
    kind = "window"

    def __init__(
        self, shape: Counted, key: Key | None, aggregates: Mapping[str, Aggregate], name: str
    ) -> None:
        super().__init__(key, aggregates, name)
        self.shape = shape

    def settings(self) -> object:
        return super().settings(), self.shape.size, self.shape.every

    def lane(self, context: Context) -> Lane:
        return _CountLane(self, context)


class _Group(Struct, eq=False):
    # The turn and position of its first record.
    opened: tuple[int, int]
    path: Path
    key: Any
    totals: Totals
    count: int


class _CountLane(Lane):
    """Each key has a list of open windows, the oldest first."""

    remembers = ("_store.entries",)

    def __init__(self, window: CountWindow, context: Context) -> None:
        self._window = window
        self._context = context
        self._store = context.store(window.title)
        self._add = window.aggregates.compile()

    def consume(self, part: Partition, moment: Moment, emitted: Emitted) -> Iterator[None]:
        context = self._context
        for position, row in zip(part.positions, part.rows(), strict=True):
            self._store.latest = row[0]
            try:
                full = self._accept(moment.turn, position, row)
            except (Exception, SystemExit) as error:
                context.reject(self._window.failure(row[-1], error))
                continue
            if full:
                self._emit((position,), full, emitted)
            if context.clock() > context.deadline:
                yield
        if moment.ends:
            groups = [group for groups in self._store.entries.values() for group in groups]
            self._store.entries.clear()
            for group in sorted(groups, key=attrgetter("opened")):
                self._emit((part.size, group.opened), group, emitted)
                if context.clock() > context.deadline:
                    yield

    def _accept(self, turn: int, position: int, row: Row) -> _Group | None:
        """Add a record, and return the group that it completes."""
        slot, path, key, values, _ = row
        groups: list[_Group] = self._store.entries.get(slot) or []
        for group in groups:
            self._add(group.totals, values)
            group.count += 1
        if not groups or groups[-1].count > self._window.shape.every:
            totals = self._add(self._window.aggregates.start(), values)
            groups.append(_Group((turn, position), path, key, totals, 1))
            self._store.entries[slot] = groups
        if groups[0].count < self._window.shape.size:
            return None
        if len(groups) == 1:
            del self._store.entries[slot]
        return groups.pop(0)

    def _emit(self, rank: Rank, group: _Group, emitted: Emitted) -> None:
        self._window.emit(rank, group.path, group.key, group.totals, emitted, self._context)
