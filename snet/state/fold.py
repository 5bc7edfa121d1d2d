"""Aggregation that needs no clock: over the whole input, or over every so many records of a key."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any

from msgspec import Struct

from snet.codegen import Path
from snet.errors import BoxError
from snet.keyed import Emitted, Lane, Moment, Operator, Part, Rank, Row
from snet.keys import key_fields, key_outputs, keyed_name
from snet.machine import Context
from snet.net import Key, Net, checked_key
from snet.patterns import Record
from snet.state.aggregates import Aggregate, Aggregates, Totals, require_options
from snet.state.shapes import Counted


class Fold(Operator):
    kind = "fold"

    def __init__(self, key: Key | None, aggregates: Mapping[str, Aggregate], name: str | None) -> None:
        self.key = None if key is None else checked_key(key)
        self.name = name or keyed_name(", ".join(aggregates) or "keys", self.key)
        self.aggregates = Aggregates(aggregates, f"snet.{self.kind}", key_outputs(self.key))

    def needs(self, record: Record) -> Iterable[str]:
        return (*super().needs(record), *self.aggregates.labels)

    def settings(self) -> object:
        return list(self.aggregates.named)

    def read(self, batch: Part) -> None:
        self.aggregates.read(self, batch)

    def rank(self, position: int) -> Rank:
        return (position,)

    def lane(self, context: Context) -> Lane:
        return _FoldLane(self, context)


class CountWindow(Fold):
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
    count: int = 0


class _FoldLane(Lane):
    remembers = ("_store.entries",)

    def __init__(self, fold: Fold, context: Context) -> None:
        self._fold = fold
        self._context = context
        self._store = context.store(fold.title)
        self._add = self._add_record = fold.aggregates.compile()

    def consume(self, part: Part, moment: Moment, emitted: Emitted) -> Iterator[None]:
        context, clock, accept, turn = self._context, self._context.clock, self._accept, moment.turn
        # A part that was made from a table has whole runs of values in each row.
        adder = getattr(part, "adder", None)
        self._add = adder(list(self._fold.aggregates.named.values())) if adder else self._add_record
        for position, row in zip(part.positions, part.rows(), strict=True):
            self._store.latest = row[0]
            try:
                full = accept(turn, position, row)
            except (Exception, SystemExit) as error:
                context.reject(self._fold.failure(row[-1], error))
                continue
            if full:
                self._emit((position,), full, emitted)
            if clock() > context.deadline:
                yield
        if moment.ends:
            groups = self._newest_first()
            self._store.entries.clear()
            while groups:
                group = groups.pop()
                self._emit((part.size, group.opened), group, emitted)
                if clock() > context.deadline:
                    yield

    def _accept(self, turn: int, position: int, row: Row) -> _Group | None:
        """Add a record, and return the group that it completes."""
        slot, path, key, values, _ = row
        groups = self._store.entries
        group = groups.get(slot)
        if group is None:
            group = groups[slot] = _Group((turn, position), path, key, self._fold.aggregates.start())
        self._add(group.totals, values)
        return None

    def _newest_first(self) -> list[_Group]:
        return list(reversed(self._store.entries.values()))

    def _emit(self, rank: Rank, group: _Group, emitted: Emitted) -> None:
        fold = self._fold
        try:
            result = fold.aggregates.finish(fold, key_fields(fold.key, group.key), group.totals)
        except BoxError as error:
            self._context.reject(error)
        else:
            emitted.add(rank, group.path, result)


class _CountLane(_FoldLane):
    """Each key has a list of open windows, the oldest first."""

    def __init__(self, window: CountWindow, context: Context) -> None:
        super().__init__(window, context)
        self._shape = window.shape

    def _accept(self, turn: int, position: int, row: Row) -> _Group | None:
        slot, path, key, values, _ = row
        groups: list[_Group] = self._store.entries.setdefault(slot, [])
        if not groups or groups[-1].count == self._shape.every:
            groups.append(_Group((turn, position), path, key, self._fold.aggregates.start()))
        for group in groups:
            self._add(group.totals, values)
            group.count += 1
        if groups[0].count < self._shape.size:
            return None
        if len(groups) == 1:
            del self._store.entries[slot]
        return groups.pop(0)

    def _newest_first(self) -> list[_Group]:
        groups = (group for groups in self._store.entries.values() for group in groups)
        return sorted(groups, key=attrgetter("opened"), reverse=True)


def fold(key: Key | None = None, *, name: str | None = None, **aggregates: Aggregate) -> Net:
    """Emit one record for each key when the input ends, in the order in which the keys first came.

    `fold("word", n=snet.count())` gives records such as `{"word": "the", "n": 3}`.
    """
    require_options("snet.fold", name=name)
    return Fold(key, aggregates, name)
