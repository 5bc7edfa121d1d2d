"""Calls a column box or grouped box on one core, for a table or for records."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from snet.columns.answers import read_answer
from snet.columns.arguments import alike
from snet.columns.records import column_of
from snet.columns.table import Batch, Column, Rows, Table, in_order, records_of
from snet.engine.machine import Context
from snet.model.patterns import CALL, Record, Shape

if TYPE_CHECKING:
    from snet.columns.box import ColumnBox


class Parameter(NamedTuple):
    label: str
    name: str
    is_keyword: bool
    default: Any


class Calls:
    def __init__(self, box: ColumnBox, function: Callable[..., Any], context: Context) -> None:
        self._box = box
        self._function = function
        self._context = context
        self._named = {CALL, *(name for p in box.parameters for name in (p.label, p.name))}

    def on_table(self, table: Table) -> Batch:
        box = self._box
        if not table.columns.keys() >= set(box.required):
            return [record for record in self.on_records(table.records()) if record is not None]
        inputs = {
            p.label: table.columns[p.label] if p.label in table.columns else [p.default] * len(table)
            for p in box.parameters
        }
        inputs |= {label: table.columns[label] for label in self._rest(tuple(table.columns))}
        kept = Table({label: c for label, c in table.columns.items() if label not in box.drop}, len(table))
        answers = self._answers(Table(inputs, len(table)), lambda row: _record_at(table, row))
        return in_order([(rows, _extended(kept.take(rows), added)) for rows, added in answers])

    def on_records(self, records: list[Record]) -> list[Record | None]:
        """What becomes of each record: None if it is dropped or set aside."""
        results: list[Record | None] = [None] * len(records)
        for rest, positions in self._by_rest(records).items():
            some = records if len(positions) == len(records) else [records[at] for at in positions]
            inputs = {p.label: column_of(some, p.label, p.default) for p in self._box.parameters}
            inputs |= {label: column_of(some, label) for label in rest}
            kept = list(map(self._without_dropped, some)) if self._box.drop else some
            for rows, added in self._answers(Table(inputs, len(some)), some.__getitem__):
                for row, extra in zip(rows.tolist(), records_of(added), strict=True):
                    results[positions[row]] = kept[row] | extra
        return results

    def _by_rest(self, records: list[Record]) -> dict[Shape, list[int]]:
        """The positions of the records that the box can take, by the labels that go to `**rest`."""
        positions = list(range(len(records)))
        for label in self._box.required:
            if lacking := {at for at in positions if label not in records[at]}:
                for at in sorted(lacking):
                    self._context.reject(self._box.failure(records[at], KeyError(label)))
                positions = [at for at in positions if at not in lacking]
        if not self._box.takes_rest:
            return {(): positions} if positions else {}
        by_rest: dict[Shape, list[int]] = {}
        for at in positions:
            by_rest.setdefault(self._rest(tuple(records[at])), []).append(at)
        return by_rest

    def _rest(self, labels: Shape) -> Shape:
        return tuple(label for label in labels if label not in self._named) if self._box.takes_rest else ()

    def _without_dropped(self, record: Record) -> Record:
        return {label: value for label, value in record.items() if label not in self._box.drop}

    def _answers(self, inputs: Table, record_at: Callable[[int], Record]) -> Iterator[tuple[Rows, Batch]]:
        """Sets of rows that go on, with what is added to them. A call that fails is tried again in halves."""
        box = self._box
        kinds = [box.form.kinds(column) for label, column in inputs.columns.items() if label not in box.types]
        waiting = alike([kind for kind in kinds if kind is not None], len(inputs))[::-1]
        failures: dict[int, BaseException] = {}
        while waiting:
            rows = waiting.pop()
            if failures and self._context.rejected is None and rows[0] > min(failures):
                continue  # The job ends at its first bad record.
            try:
                kept, added = self._call(inputs.take(rows))
            except (Exception, SystemExit) as error:
                if len(rows) > 1:
                    waiting += np.array_split(rows, 2)[::-1]
                else:
                    failures[int(rows[0])] = error
            else:
                yield rows[kept], added
        for row in sorted(failures):
            self._context.reject(box.failure(record_at(row), failures[row]))

    def _call(self, inputs: Table) -> tuple[Rows, Batch]:
        box = self._box
        arrays = {label: self._argument(label, column) for label, column in inputs.columns.items()}
        positional = [arrays[p.label] for p in box.parameters if not p.is_keyword]
        keywords = {p.name: arrays[p.label] for p in box.parameters if p.is_keyword}
        rest = {label: arrays[label] for label in self._rest(tuple(arrays))}
        kept, added = read_answer(self._function(*positional, **keywords, **rest), len(inputs))
        if box.outputs is not None and len(kept):
            for result in [added.columns] if isinstance(added, Table) else added:
                box._check(result)
        return kept, added

    def _argument(self, label: str, column: Column) -> Any:
        form, kind = self._box.form, self._box.types.get(label)
        return form.declared(column, label, kind) if kind else form.array(column)


def _record_at(table: Table, row: int) -> Record:
    return table.take(np.array([row])).records()[0]


def _extended(table: Table, added: Batch) -> Batch:
    if isinstance(added, Table):
        return Table(table.columns | added.columns, len(table))
    return [record | extra for record, extra in zip(table.records(), added, strict=True)]
