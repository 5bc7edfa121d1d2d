"""Aggregation over the whole input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from snet.engine.codegen import Path
from snet.engine.keyed import Emitted, Lane, Moment, Operator, Partition, Rank
from snet.engine.machine import Context
from snet.model.errors import BoxError, blame, brief
from snet.model.keys import key_fields, key_outputs, keyed_name
from snet.model.net import Key, Net, checked_key
from snet.model.patterns import Record
from snet.state.aggregates import Aggregate, Aggregates, AggregatesChange, Totals, require_options
from snet.state.sums import exact

_KEYS_BETWEEN_LOOKS = 2048
_POSITION_BITS = 32


class Aggregating(Operator):
    """An operator that keeps aggregates for each key, and needs no clock."""

    def __init__(self, key: Key | None, aggregates: Mapping[str, Aggregate], name: str | None) -> None:
        self.key = None if key is None else checked_key(key)
        self.name = name or keyed_name(", ".join(aggregates) or "keys", self.key)
        self.aggregates = Aggregates(aggregates, f"snet.{self.kind}", key_outputs(self.key))

    def needs(self, record: Record) -> Iterable[str]:
        return (*super().needs(record), *self.aggregates.labels)

    def settings(self) -> object:
        return self.aggregates.settings()

    def read(self, batch: Partition) -> None:
        self.aggregates.read(self, batch)

    def rank(self, position: int) -> Rank:
        return (position,)

    def emit(
        self, rank: Rank, path: Path, key: Any, totals: Totals, emitted: Emitted, context: Context
    ) -> None:
        try:
            emitted.add(rank, path, self.aggregates.finish(self, key_fields(self.key, key), totals))
        except BoxError as error:
            context.reject(error)


class Fold(Aggregating):
    kind = "fold"

    @property
    def combines(self) -> bool:
        """Whether a core can fold a batch by itself, and send on only the totals."""
        return self.aggregates.can_merge

    @property
    def takes_tables(self) -> bool:
        """Whether `snet.state.partials` knows its aggregates, and it reads nothing but labels."""
        aggregates = self.aggregates.named.values()
        is_known = all(a.kind and a.merge and isinstance(a.of, str | None) for a in aggregates)
        return is_known and not callable(self.key)

    def lane(self, context: Context) -> Lane:
        return _FoldLane(self, context)


@dataclass(slots=True)
class Subtotals(Partition):
    """A batch that is already folded: a row for each key, and in `values` the totals of each aggregate.

    Positions only say in which order the keys first came.
    """

    def __len__(self) -> int:
        return len(self.keys)


class _FoldLane(Lane):
    """A key's entry is its totals, then a number that says when it first came, and then its path."""

    def __init__(self, fold: Fold, context: Context) -> None:
        self._fold = fold
        self._context = context
        self._store = context.store("totals")
        # At most one entry: a pile of the tables that have come since any other part did.
        self._piled: dict[None, Any] = {}
        self._add = fold.aggregates.compile()
        self._merges: list[tuple[int, Any]] = list(enumerate(a.merge for a in fold.aggregates.named.values()))

    def save(self) -> dict[str, Any]:
        return {"partials": self._piled}

    def restore(self, saved: list[Any]) -> None:
        self._piled = saved[0]["partials"]

    def change_aggregates(self, change: AggregatesChange) -> None:
        self._store.rewrite(lambda entry: change.totals(entry) + entry[-2:])

    def consume(self, part: Any, moment: Moment, emitted: Emitted) -> Iterator[None]:
        opened = moment.turn << _POSITION_BITS
        if not isinstance(part, Partition):
            yield from self._pile_up(part, opened)
            return
        if part.positions or moment.ends:
            yield from self._merge_pile()
        yield from (self._merge if type(part) is Subtotals else self._add_records)(part, opened)
        if moment.ends:
            yield from self._emit_all(part.size, emitted)

    def _pile_up(self, table: Any, opened: int) -> Iterator[None]:
        from snet.state.partials import Partials

        piled = self._piled
        if piled and not piled[None].takes(table):
            yield from self._merge_pile()
        if not piled:
            piled[None] = Partials(table)
        piled[None].add(table, opened)

    def _merge_pile(self) -> Iterator[None]:
        if piled := self._piled:
            yield from self._merge(piled.pop(None).subtotals(self._fold), 0)

    def _add_records(self, part: Partition, opened: int) -> Iterator[None]:
        context, entries, start = self._context, self._store, self._fold.aggregates.start
        entries.prefetch(part.slots())
        for position, (slot, path, _, values, record) in zip(part.positions, part.rows(), strict=True):
            self._store.latest = slot
            try:
                if (entry := entries[slot]) is None:
                    entries[slot] = [*self._add(start(), values), opened + position, path]
                else:
                    self._add(entry, values)
            except (Exception, SystemExit) as error:
                context.reject(self._fold.failure(record, error))
            if context.clock() > context.deadline:
                yield

    def _merge(self, part: Partition, opened: int) -> Iterator[None]:
        context, entries, merges = self._context, self._store, self._merges
        slots: Sequence[Any] = part.slots()
        self._store.latest = slots[0] if slots else None
        columns = (*part.values, map(opened.__add__, part.positions), part.paths)
        rows = zip(slots, zip(*columns, strict=True), strict=True)
        for start in range(0, len(slots), _KEYS_BETWEEN_LOOKS):
            entries.prefetch(slots[start : start + _KEYS_BETWEEN_LOOKS])
            for slot, row in islice(rows, _KEYS_BETWEEN_LOOKS):
                if (entry := entries[slot]) is None:
                    entries[slot] = list(row)
                    continue
                try:
                    for n, merge in merges:
                        entry[n] = merge(entry[n], row[n])
                except (Exception, SystemExit) as error:
                    # No single record is to blame, so none can be set aside.
                    key = key_fields(self._fold.key, slot[1] if row[-1] else slot)
                    title = f"{self._fold.title}, merging its totals{f' for {brief(key)}' if key else ''},"
                    raise blame(title, self._fold.name, None, error)  # noqa: B904 - it sets the cause
            if context.clock() > context.deadline:
                yield

    def _emit_all(self, size: int, emitted: Emitted) -> Iterator[None]:
        context, emit = self._context, self._fold.emit
        for batch in self._store.drain(lambda items: [(entry[-2], 0, slot, entry) for slot, entry in items]):
            for _, _, slot, (*totals, opened, path) in batch:
                emit((size, opened), path, slot[1] if path else slot, totals, emitted, context)
                if context.clock() > context.deadline:
                    yield
            if context.clock() > context.deadline:
                yield


def fold(key: Key | None = None, *, name: str | None = None, **aggregates: Aggregate) -> Net:
    """Emit one record for each key when the input ends, in the order in which the keys first came.

    `fold("word", n=snet.count())` gives records such as `{"word": "the", "n": 3}`.
    """
    require_options("snet.fold", name=name)
    return Fold(key, {n: exact(a) if isinstance(a, Aggregate) else a for n, a in aggregates.items()}, name)
