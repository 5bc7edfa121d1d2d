"""Aggregation over the whole input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from snet.engine.codegen import Path
from snet.engine.keyed import Emitted, Lane, Moment, Operator, Partition, Rank
from snet.engine.machine import Context
from snet.model.errors import blame, brief
from snet.model.keys import key_fields, key_outputs, keyed_name
from snet.model.labels import Labels
from snet.model.net import Key, Net, checked_key
from snet.model.patterns import Record
from snet.model.units import Duration
from snet.state.aggregates import Aggregate, Aggregates, AggregatesChange, Totals, require_options
from snet.state.column_gate import ColumnGate
from snet.state.provisional import FINAL, Changes, interval_of, require_free_label, spare_totals
from snet.state.subtotals import Subtotals
from snet.state.sums import exact
from snet.state.timeline import Rules

if TYPE_CHECKING:
    from snet.columns.table import Table
    from snet.state.columnar.partials import Partials
    from snet.state.columnar.pile import Pile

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
        if (result := self.aggregates.finish(self, key_fields(self.key, key), totals, context)) is not None:
            emitted.add(rank, path, result)


class Fold(Aggregating):
    kind = "fold"

    @property
    def combines(self) -> bool:
        """Whether a core can fold a batch by itself, and send on only the totals."""
        return self.aggregates.can_merge

    @cached_property
    def gate(self) -> ColumnGate:
        return ColumnGate()

    @property
    def takes_tables(self) -> bool:
        """Whether `snet.state.columnar` knows its aggregates."""
        return all(aggregate.kind for aggregate in self.aggregates.named.values())

    def labels_beside_lines(self) -> Labels:
        """Those that a `TableWithLines` must have."""
        return self.aggregates.needed_labels(self.key, has_lines=True)

    def scatter_table(self, table: Table, lanes: int, *, is_worth_it: bool = False) -> dict[int, Any] | None:
        """The subtotals for each lane, or None if the table has to be taken record by record."""

        def total() -> dict[int, Any]:
            from snet.state.columnar import folds

            return folds.scatter(self, table, lanes)

        return self.gate.attempt(len(table), total, is_worth_it=is_worth_it) if self.takes_tables else None

    def lane(self, context: Context) -> Lane:
        return _FoldLane(self, context)


class _FoldLane(Lane):
    """A key's entry is its totals, a number that says when it first came, its path, and its slot as it
    was then spelt. The store may file it under any equal one, such as 1.0 for 1.

    Tables of subtotals wait in a pile instead. The entries join that before each table does, and at the end.
    """

    def __init__(self, fold: Fold, context: Context) -> None:
        self._fold = fold
        self._context = context
        self._emit = fold.emit
        self._store = context.store("totals")
        # Only a running fold adds any, but this may resume from one.
        self._changes = Changes(context)
        self._pile: Pile | None = None
        self._add = fold.aggregates.compile()
        self._merges = [(n, a.merge) for n, a in enumerate(fold.aggregates.named.values()) if a.merge]

    def save(self) -> dict[str, Any]:
        return {"pile": self._pile.save() if self._pile else None}

    def restore(self, saved: list[Any]) -> None:
        for lane in saved:
            if lane["pile"]:
                self._open_pile().restore(lane["pile"])

    def change_aggregates(self, change: AggregatesChange) -> None:
        self._store.rewrite(lambda entry: change.totals(entry) + entry[-3:])
        if self._pile:
            self._pile.rewrite(lambda rows: rows.changed(self._fold, change.places))

    def consume(self, part: Any, moment: Moment, emitted: Emitted) -> Iterator[None]:
        opened = moment.turn << _POSITION_BITS
        if not isinstance(part, Partition):
            yield from self._add_table(part, opened)
            return
        records = part.rest if type(part) is Subtotals else part
        if self._pile and (not self._fold.takes_tables or (records and records.positions)):
            yield from self._unpile()
        if type(part) is Subtotals:
            yield from self._merge(part, opened)
        if records:
            yield from self._add_records(records, opened)
        if moment.ends:
            yield from (self._emit_pile if self._pile else self._emit_all)(part.size, emitted)

    def _open_pile(self) -> Pile:
        if self._pile is None:
            from snet.state.columnar import folds

            self._pile = folds.pile_of(self._fold, self._context.storage)
            self._context.storage.others = [self._pile]
        return self._pile

    def _add_table(self, rows: Partials, opened: int) -> Iterator[None]:
        from snet.state.columnar import folds

        yield from self._absorb()
        self._open_pile().add(folds.numbered(rows, opened))
        for _ in self._open_pile().compact():
            yield from self._pause()

    def _absorb(self) -> Iterator[None]:
        from snet.state.columnar.partials import NUMBER, Partials

        for entries in self._entries() if self._store else ():
            if entries:
                numbers, _, slots, totals = zip(*entries, strict=True)
                self._open_pile().add(Partials.of(self._fold, slots, totals, **{NUMBER: numbers}))
            yield from self._pause()

    def _unpile(self) -> Iterator[None]:
        from snet.state.columnar import folds

        yield from self._absorb()
        for rows in self._open_pile().pop_all():
            for part in folds.subtotals(self._fold, rows):
                yield from self._merge(part, 0)
            self._context.storage.fit()

    def _entries(self) -> Iterator[list[Any]]:
        """Empty the store, in the order in which its keys first came."""
        return self._store.drain(lambda items: [(entry[-3], 0, entry[-1], entry) for _, entry in items])

    def _pause(self) -> Iterator[None]:
        if self._context.clock() > self._context.deadline:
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
                    entries[slot] = [*self._add(start(), values), opened + position, path, slot]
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
        columns = (*part.values, map(opened.__add__, part.positions), part.paths, slots)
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
                    key = key_fields(self._fold.key, slot[1] if row[-2] else slot)
                    title = f"{self._fold.title}, merging its totals{f' for {brief(key)}' if key else ''},"
                    raise blame(title, self._fold.name, None, error)  # noqa: B904 - it sets the cause
            if context.clock() > context.deadline:
                yield

    def _emit_all(self, size: int, emitted: Emitted) -> Iterator[None]:
        context, emit = self._context, self._emit
        for batch in self._entries():
            for _, _, _, (*totals, opened, path, slot) in batch:
                emit((size, opened), path, slot[1] if path else slot, totals, emitted, context)
                if context.clock() > context.deadline:
                    yield
            yield from self._pause()

    def _emit_pile(self, size: int, emitted: Emitted) -> Iterator[None]:
        from snet.state.columnar import folds

        fold, context = self._fold, self._context
        yield from self._absorb()
        for rows in folds.final_totals(fold, self._open_pile(), context.storage.budget):
            try:
                results = folds.results(fold, rows, size) if len(rows) else None
            except Exception:
                # One by one, to find the result that is to blame.
                for part in folds.subtotals(fold, rows):
                    for opened, key, *totals in zip(part.positions, part.keys, *part.values, strict=True):
                        self._emit((size, opened), (), key, totals, emitted, context)
            else:
                if results:
                    emitted.add_table(results)
            yield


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
        for rows in filter(None, (part, getattr(part, "rest", None))):
            for position, slot in zip(rows.positions, rows.slots(), strict=True):
                self._changes.add(slot, 0, (moment.turn << _POSITION_BITS) + position)
        for _, number, slot, _ in self._changes.take() if moment.marks and moment.marks.emits_changes else ():
            # A key has no entry if its only records have failed.
            if (entry := self._store[slot]) is not None:
                *totals, _, path, slot = entry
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
