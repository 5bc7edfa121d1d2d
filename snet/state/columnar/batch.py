"""Reads a batch as a table of subtotals that has a row for each record."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, compress, pairwise, repeat
from operator import is_not, itemgetter, truth
from typing import Any

import numpy as np

from snet.columns.rows import SLICE_ROWS
from snet.columns.table import Column, Table, TableWithLines, values_of
from snet.engine.lazy_records import ColumnRecords, JsonRecords
from snet.model.callables import finishing
from snet.model.keys import key_function
from snet.model.labels import labels_read
from snet.model.net import Key
from snet.model.patterns import Record, Test
from snet.model.zoned import all_pinned
from snet.state.aggregates import Aggregate, whole_record
from snet.state.columnar.comparisons import passing
from snet.state.columnar.moments import Moments, Values
from snet.state.columnar.partials import NUMBER, Partials, Totalling, form_of
from snet.state.columnar.ranked import Ranked, require_plain_ranks
from snet.state.columnar.totals import Counts, Extremes, Lists, Sets, Sums, Totals
from snet.state.columnar.vectors import (
    MANY,
    Array,
    Records,
    Unfit,
    Vector,
    as_records,
    numbers_of,
    objects,
    vector_of,
)


class Batch:
    """A table or some records. Each value and test is read once, however many aggregates share it.

    Any exception means that the batch has to be taken record by record, which will find the one to blame.
    """

    def __init__(self, given: Table | list[Record]) -> None:
        self._given = given
        self._known: dict[tuple[Any, ...], Any] = {}

    def __len__(self) -> int:
        return len(self._given)

    def rows(self, step: Totalling, times: Array | None = None) -> Partials:
        """`times` are for the aggregates that go by them."""
        labels = step.key if isinstance(step.key, tuple) else [step.key] * (step.key is not None)
        totals = [self._totals(aggregate, times) for aggregate in step.aggregates.named.values()]
        return Partials(list(map(self._key, labels)), totals, {NUMBER: np.arange(len(self))})

    def column(self, of: Key, where: Test | None = None) -> Column:
        """The values in the records that pass the test."""
        return self._once(self._column, of, where)

    def sources(self) -> list[Any]:
        if isinstance(given := self._given, list):
            return [record.get("source") for record in given]
        return values_of(given.columns.get("source", [None] * len(self)))

    def whole(self, rows: Array) -> Vector:
        if isinstance(given := self._given, list):
            records = objects([given[row].copy() for row in rows.tolist()])
            return as_records(records) if len(rows) >= MANY else records
        if isinstance(given, TableWithLines):
            return objects(list(map(given.lines.__getitem__, rows.tolist())))
        table = given.pick(rows)
        return Records.of(table) if len(rows) >= MANY and table.columns else objects(table.records())

    def _once(self, read: Callable[..., Any], *arguments: Any) -> Any:
        if (name := (read.__name__, *map(_identity, arguments))) not in self._known:
            self._known[name] = read(*arguments)
        return self._known[name]

    def _column(self, of: Key, where: Test | None) -> Column:
        given = self._given
        if isinstance(of, str) and isinstance(given, Table):
            column = given.columns[of]
            return (
                column
                if where is None
                else Table({of: column}, len(self)).take(self._rows(where)).columns[of]
            )
        records = self._passing(self._records(of), where)
        values = list(map(itemgetter(of) if isinstance(of, str) else key_function(of), records))
        if len(values) < len(self._rows(where)):
            raise Unfit  # The function has raised StopIteration.
        return values

    def _records(self, reader: Any) -> Iterable[Record]:
        """With at least the labels that `reader` reads. Few are made at a time, to stay in the cache."""
        if isinstance(given := self._given, list):
            return given
        if isinstance(given, TableWithLines) and not labels_read(reader).is_finite:
            return JsonRecords(given.lines, ColumnRecords({}, len(self)))
        labels, starts = labels_read(reader).among(given.columns), range(0, len(self), SLICE_ROWS)
        return chain.from_iterable(
            Table({label: given.columns[label][start:stop] for label in labels}, stop - start).records()
            for start, stop in pairwise([*starts, len(self)])
        )

    def _mask(self, where: Test) -> Array:
        if isinstance(self._given, Table):
            with suppress(Unfit):
                return passing(where, lambda label: self._once(self._vector, label, None), len(self))
        flags = bytes(map(truth, map(finishing(where), self._records(where))))
        if len(flags) < len(self):
            raise Unfit
        return np.frombuffer(flags, np.bool_)

    def _rows(self, where: Test | None) -> Array:
        return self._once(self._passing_rows, where)

    def _passing_rows(self, where: Test | None) -> Array:
        return np.arange(len(self)) if where is None else np.flatnonzero(self._once(self._mask, where))

    def _passing(self, values: Iterable[Any], where: Test | None) -> Iterable[Any]:
        return values if where is None else compress(values, self._once(self._mask, where).tobytes())

    def _vector(self, of: Key, where: Test | None) -> Vector:
        if where is not None and isinstance(of, str) and isinstance(self._given, Table):
            return self._once(self._vector, of, None)[self._rows(where)]
        return vector_of(self.column(of, where))

    def _key(self, of: Any) -> Vector:
        key: Vector = self._once(self._vector, of, None)
        return objects(all_pinned(key.tolist())) if key.dtype.kind == "O" else key

    def _numbers(self, of: Key, where: Test | None) -> tuple[Array, ...]:
        return tuple(self._spread(each, self._rows(where)) for each in numbers_of(self.column(of, where)))

    def _sums(self, of: Key, where: Test | None) -> Totals:
        return Sums.of_numbers(*self._once(self._numbers, of, where))

    def _spread(self, values: Array, rows: Array) -> Array:
        """With 0 in the other rows."""
        if len(rows) == len(self):
            return values
        spread = np.zeros(len(self), values.dtype)
        spread[rows] = values
        return spread

    def _flags(self, rows: Array, dtype: type) -> Array:
        return self._spread(np.ones(len(rows), dtype), rows)

    def _totals(self, aggregate: Aggregate, times: Array | None) -> Totals:
        (of, _, where), form = aggregate.given, form_of(aggregate)
        if form is Counts:
            if of is None:
                return Counts(
                    np.ones(len(self), np.bool_) if where is None else self._once(self._mask, where)
                )
            is_known = _are_known(self._once(self._vector, of, where))
            return Counts(self._flags(self._rows(where)[is_known], np.bool_))
        if form is Sums or form is Extremes:
            numbers = self._once(self._numbers, of, where)
            return self._once(self._sums, of, where) if form is Sums else Extremes(*numbers)
        if form is Lists or form is Sets:
            rows, values = self._rows(where), self._once(self._vector, of, where)
            if not aggregate.kind.startswith("collect"):
                rows, values = self._countable(aggregate, rows, values)
            return form(self._flags(rows, np.int64), values)
        with suppress(Unfit):
            if form is Ranked:
                return self._ranked(aggregate, times)
            if aggregate.kind == "std":
                return Moments.of_numbers(*self._once(self._numbers, of, where))
        return Values(objects(self._read(aggregate)))

    def _read(self, aggregate: Aggregate) -> list[Any]:
        """The values as the aggregate's own code takes them."""
        assert aggregate.of
        return values_of(self.column(aggregate.of))

    def _countable(self, aggregate: Aggregate, rows: Array, values: Vector) -> tuple[Array, Vector]:
        """For `distinct` and `quantile`, which skip None and convert what is unusual."""
        kinds, types = ("iU", {int, str}) if aggregate.kind == "distinct" else ("if", {int, float})
        if values.dtype.kind in kinds:
            return rows, values
        if not set(map(type, values.tolist())) <= types | {type(None)}:
            rows, values = self._rows(None), objects(self._read(aggregate))
        is_known = _are_known(values)
        return rows[is_known], vector_of(values[is_known].tolist())

    def _ranked(self, aggregate: Aggregate, times: Array | None) -> Totals:
        (of, by, where), is_top = aggregate.given, aggregate.kind.startswith("top")
        rows = self._rows(where)
        ranks = np.zeros(len(rows), np.int64) if by is None else self._once(self._vector, by, where)
        values = None if of is whole_record else self._once(self._vector, of, where)
        is_kept = _are_known(ranks) if values is None else _are_known(ranks) & _are_known(values)
        if ranks.dtype.kind in "fO":
            require_plain_ranks(ranks[is_kept])
            is_kept &= ranks == ranks
        rows, ranks = rows[is_kept], ranks[is_kept]
        if is_top and isinstance(next(iter(ranks[:1].tolist()), 0), str):
            raise Unfit
        own_times = np.zeros(len(rows), np.int64) if times is None else times[rows] * (-1 if is_top else 1)
        shown = _Whole(self, rows) if values is None else values[is_kept]
        return Ranked(self._flags(rows, np.int64), ranks, own_times, shown)


class _Whole:
    """Stands for a vector of whole records, so that only those are made that have won."""

    def __init__(self, batch: Batch, rows: Array) -> None:
        self._batch = batch
        self._rows = rows

    def __getitem__(self, items: Array) -> Vector:
        return self._batch.whole(self._rows[items])


def _are_known(values: Vector) -> Array:
    if values.dtype.kind != "O":
        return np.ones(len(values), np.bool_)
    return np.frombuffer(bytearray(map(is_not, values.tolist(), repeat(None))), np.bool_)


def _identity(key: Any) -> Any:
    """A function need not be hashable."""
    return id(key) if callable(key) else key
