"""Aggregation over the whole input."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import islice, repeat
from operator import not_
from typing import Any

from snet.engine.codegen import Path
from snet.engine.keyed import Emitted, Lane, Moment, Operator, Partition, Rank
from snet.engine.machine import Context
from snet.model.errors import BoxError, blame, brief
from snet.model.keys import key_fields, key_outputs, keyed_name
from snet.model.labels import Labels
from snet.model.net import Key, Net, checked_key
from snet.model.patterns import Record
from snet.model.units import Duration
from snet.state.aggregates import Aggregate, Aggregates, AggregatesChange, Totals, require_options
from snet.state.provisional import FINAL, Changes, interval_of, require_free_label, spare_totals
from snet.state.subtotals import Subtotals
from snet.state.sums import exact
from snet.state.timeline import Rules

_KEYS_BETWEEN_LOOKS = 2048
_POSITION_BITS = 32


class Aggregating(Operator):
    """An operator that keeps aggregates for each key, and needs no clock."""

    def __init__(self, key: Key | None, aggregates: Mapping[str, Aggregate], name: str | None) -> None:
        self.key = None if key is None else checked_key(key)
        self.usual_name = keyed_name(", ".join(aggregates) or "keys", self.key)
        self.name = name or self.usual_name
        self.aggregates = Aggregates(aggregates, f"snet.{self.kind}", key_outputs(self.key))

    def needs(self, record: Record) -> Iterable[str]:
        return (*super().needs(record), *self.aggregates.labels)

    def needed_labels(self, later: Labels) -> Labels:
        return self.aggregates.needed_labels(self.key)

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

    @property
    def wants_tables(self) -> bool:
        return self.takes_tables

    def lane(self, context: Context) -> Lane:
        return _FoldLane(self, context)


class _FoldLane(Lane):
    """A key's entry is its totals, then a number that says when it first came, and then its path.

    The tables that have come since any other part did are kept apart, as `Partials`. So a key that has an
    entry came before all that have none.
    """

    def __init__(self, fold: Fold, context: Context) -> None:
        self._fold = fold
        self._context = context
        self._emit = fold.emit
        self._store = context.store("totals")
        # Only a running fold adds any, but this may resume from one.
        self._changes = Changes(context)
        # More than one only after a resume, if the lanes before had tables of different types.
        self._partials: list[Any] = []
        context.storage.others = self._partials
        self._add = fold.aggregates.compile()
        self._merges: list[tuple[int, Any]] = list(enumerate(a.merge for a in fold.aggregates.named.values()))

    def save(self) -> dict[str, Any]:
        return {"partials": [partials.save() for partials in self._partials]}

    def restore(self, saved: list[Any]) -> None:
        if tables := [partials for lane in saved for partials in lane["partials"]]:
            from snet.state.partial_store import Partials

            self._partials += Partials.restored(tables, self._context.storage)

    def change_aggregates(self, change: AggregatesChange) -> None:
        self._store.rewrite(lambda entry: change.totals(entry) + entry[-2:])
        for _ in self._merge_partials(change.places):
            self._context.storage.fit()

    def consume(self, part: Any, moment: Moment, emitted: Emitted) -> Iterator[None]:
        opened = moment.turn << _POSITION_BITS
        if not isinstance(part, Partition):
            yield from self._add_table(part, opened)
            return
        if part.positions or len(self._partials) > 1:
            yield from self._merge_partials()
        yield from (self._merge if type(part) is Subtotals else self._add_records)(part, opened)
        if moment.ends:
            yield from self._emit_all(part.size, emitted)

    def _add_table(self, table: Any, opened: int) -> Iterator[None]:
        from snet.state.partial_store import Partials

        if not all(partials.takes(table) for partials in self._partials):
            yield from self._merge_partials()
        if not self._partials:
            self._partials.append(Partials(table.schema, self._context.storage))
        self._partials[0].add(table, opened)

    def _merge_partials(self, places: list[int | None] | None = None) -> Iterator[None]:
        while self._partials:
            for table in self._partials.pop().take_all():
                yield from self._merge_table(table, places)

    def _merge_table(self, table: Any, places: list[int | None] | None = None) -> Iterator[None]:
        from snet.state.partials import subtotals

        for part in subtotals(self._fold, table, places):
            yield from self._merge(part, 0)
            if places is not None:
                yield

    def _add_records(self, part: Partition, opened: int) -> Iterator[None]:
        context, entries, start = self._context, self._store, self._fold.aggregates.start
        entries.prefetch(part.slots())
        for position, (slot, path, _, values, record) in zip(part.positions, part.rows(), strict=True):
            if context.is_poison and (yield from context.is_poison(record)):
                continue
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
        context, emit = self._context, self._emit
        newer = (yield from self._sort_partials()) if self._partials else ()
        entries = self._store.drain(lambda items: [(entry[-2], 0, slot, entry) for slot, entry in items])
        for batch in entries:
            for _, _, slot, (*totals, opened, path) in batch:
                emit((size, opened), path, slot[1] if path else slot, totals, emitted, context)
                if context.clock() > context.deadline:
                    yield
            if context.clock() > context.deadline:
                yield
        for part in newer:
            self._emit_whole(part, size, emitted)
            if context.clock() > context.deadline:
                yield

    def _emit_whole(self, part: Subtotals, size: int, emitted: Emitted) -> None:
        """Column by column, which the plain keys and built-in aggregates of a table allow."""
        key, named = self._fold.key, self._fold.aggregates.named
        keys = () if key is None else [part.keys] if isinstance(key, str) else zip(*part.keys, strict=True)
        totals = (map(each.finish, column) for each, column in zip(named.values(), part.values, strict=True))
        labels, columns = (*key_outputs(key), *named), [*keys, *totals]
        rows = zip(*columns, strict=True) if columns else [()]
        emitted.records += map(dict, map(zip, repeat(labels), rows))
        emitted.ranks += zip(repeat(size), part.positions)
        emitted.paths += part.paths

    def _sort_partials(self) -> Generator[None, None, Iterator[Subtotals]]:
        """Merge the keys that have entries into those, and return the others, which never need one."""
        from snet.state.partial_store import OpenedOrder
        from snet.state.partials import keys_of, subtotals

        order = OpenedOrder()
        for table in self._partials.pop().take_all():
            if self._store:
                are_known = self._store.has(keys_of(self._fold, table))
                yield from self._merge_table(table.filter(are_known))
                table = table.filter(list(map(not_, are_known)))
            order.add(table)
            if self._context.clock() > self._context.deadline:
                yield
        return (part for table in order.tables() for part in subtotals(self._fold, table))


class RunningFold(Fold):
    """Also emits its totals so far. Its state is a fold's, so either resumes from the other's checkpoint."""

    def __init__(self, *fold: Any, emit_every: Duration) -> None:
        super().__init__(*fold)
        self.rules = Rules(emit_every=interval_of(emit_every))
        require_free_label(self, [*key_outputs(self.key), *self.aggregates.named])

    @property
    def takes_tables(self) -> bool:
        return False

    def lane(self, context: Context) -> Lane:
        return _RunningLane(self, context)


class _RunningLane(_FoldLane):
    def __init__(self, fold: Fold, context: Context) -> None:
        super().__init__(fold, context)
        self._emit = self._emit_marked
        self._is_final = False

    def consume(self, part: Any, moment: Moment, emitted: Emitted) -> Iterator[None]:
        if part is None:
            return
        self._is_final = moment.ends and not moment.stopped
        yield from super().consume(part, moment, emitted)
        if moment.ends:
            return
        context, fold = self._context, self._fold
        for position, slot in zip(part.positions, part.slots(), strict=True):
            self._changes.add(slot, 0, (moment.turn << _POSITION_BITS) + position)
        for _, number, slot, _ in self._changes.take() if moment.marks and moment.marks.emits_changes else ():
            # A key has no entry if its only records have failed.
            if (entry := self._store[slot]) is not None:
                *totals, _, path = entry
                key = slot[1] if path else slot
                totals = spare_totals(fold, fold.aggregates, key_fields(fold.key, key), totals)
                self._emit((part.size, number), path, key, totals, emitted, context)
            if context.clock() > context.deadline:
                yield

    def _emit_marked(
        self, rank: Rank, path: Path, key: Any, totals: Totals, emitted: Emitted, context: Context
    ) -> None:
        before = len(emitted.records)
        self._fold.emit(rank, path, key, totals, emitted, context)
        for result in emitted.records[before:]:
            result[FINAL] = self._is_final


def fold(
    key: Key | None = None,
    *,
    emit_every: Duration | None = None,
    name: str | None = None,
    **aggregates: Aggregate,
) -> Net:
    """Emit one record for each key when the input ends, in the order in which the keys first came.

    `fold("word", n=snet.count())` gives records such as `{"word": "the", "n": 3}`.

    :param key: A label, a tuple of labels or a function of the record. Without it there is one result.
    :param emit_every: Also emit the totals so far of the keys that have changed, this long by the wall clock
        after the first change. Each result replaces its key's last one. Every result then has the label
        `final`, which is True only when the input has ended without a stop. A later step with state must
        stand behind `snet.finals`.
    :param name: The step's name in reports, errors and checkpoints.
    :param aggregates: Such as `n=snet.count()`.
    """
    require_options("snet.fold", name=name, emit_every=emit_every)
    named = {n: exact(a) if isinstance(a, Aggregate) else a for n, a in aggregates.items()}
    return (
        Fold(key, named, name) if emit_every is None else RunningFold(key, named, name, emit_every=emit_every)
    )
