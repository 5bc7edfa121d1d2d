"""Records that have the same labels, held as structs, which are quicker than dicts to make and to encode."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct

from snet.columns.table import Table, values_of
from snet.engine.namespace import Namespace
from snet.model.labels import ALL, Labels
from snet.model.patterns import Record

# So many rows stay in the CPU's cache from their making to their use.
SLICE_ROWS = 1024
# So many values of a column become objects at once.
_CONVERTED_ROWS = 4 * SLICE_ROWS

# What msgspec can name a field, and what stands for itself in JSON.
_SIMPLE_LABEL = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]+')
_MAX_LABELS = 200


class Irregular(Exception):
    """Ends a series of `Rows` early: the next item is no record, or has other labels."""


class Rows(Struct):
    """Each item has the value of the nth label in its field `f{n}`."""

    labels: tuple[str, ...]
    items: list[Any]

    def records(self) -> list[Record]:
        return _record_maker(len(self.labels))(self.items, *self.labels)

    def column(self, label: str) -> list[Any]:
        return _field_reader(self.labels.index(label))(self.items)

    def tuples(self, labels: Iterable[str]) -> list[tuple[Any, ...]]:
        return _row_picker(tuple(map(self.labels.index, labels)), "")(self.items, None)

    def without(self, dropped: Collection[str]) -> Rows:
        labels = tuple(label for label in self.labels if label not in dropped)
        if len(labels) == len(self.labels):
            return self
        pick = _row_picker(tuple(map(self.labels.index, labels)), "make")
        return Rows(labels, pick(self.items, row_type(labels)))

    def with_label(self, label: str, value: Any) -> Rows:
        labels = (*self.labels, label)
        return Rows(labels, _row_extender(len(self.labels))(self.items, row_type(labels), value))


def are_simple(labels: Collection[Any]) -> bool:
    if not 0 < len(labels) <= _MAX_LABELS:
        return False
    return all(isinstance(label, str) and _SIMPLE_LABEL.fullmatch(label) for label in labels)


@lru_cache(maxsize=256)
def row_type(labels: tuple[str, ...], absent: tuple[str, ...] = ()) -> type[msgspec.Struct]:
    """If the labels `are_simple`, it stands for a JSON object that has `labels`, and none of `absent`."""
    names = {f"f{n}": label for n, label in enumerate(labels + absent)}
    fields: list[Any] = list(names)
    fields[len(labels) :] = [(name, msgspec.UnsetType, msgspec.UNSET) for name in fields[len(labels) :]]
    return msgspec.defstruct("Row", fields, rename=names if are_simple(labels + absent) else None, gc=False)


def rows_of(table: Table, needed: Labels = ALL) -> Iterator[Rows]:
    labels = tuple(needed.among(table.columns))
    row, step = row_type(labels), _CONVERTED_ROWS
    for start in range(0, len(table), step):
        columns = [values_of(table.columns[label][start : start + step]) for label in labels]
        items = map(row, *columns) if columns else iter([row()] * min(len(table) - start, step))
        while some := list(islice(items, SLICE_ROWS)):
            yield Rows(labels, some)


def columns_of(rows: Rows) -> Iterator[tuple[str, list[Any]]]:
    return ((label, _field_reader(number)(rows.items)) for number, label in enumerate(rows.labels))


def table_of(slices: Iterable[Rows]) -> Table:
    """The slices have the same labels."""
    table = Table({}, 0)
    for rows in slices:
        for label, values in columns_of(rows):
            table.columns.setdefault(label, []).extend(values)
        table.length += len(rows.items)
    return table


@cache
def _field_reader(number: int) -> Callable[[list[Any]], list[Any]]:
    """Twice as fast as `attrgetter`."""
    return Namespace().define("column", "items", [f"return [row.f{number} for row in items]"])


@lru_cache(maxsize=256)
def _row_picker(numbers: tuple[int, ...], call: str) -> Callable[..., list[Any]]:
    fields = "".join(f"row.f{n}, " for n in numbers)
    return Namespace().define("rows", "items, make", [f"return [{call}({fields}) for row in items]"])


@cache
def _row_extender(width: int) -> Callable[..., list[Any]]:
    fields = "".join(f"row.f{n}, " for n in range(width))
    return Namespace().define(
        "rows", "items, make, value", [f"return [make({fields}value) for row in items]"]
    )


@cache
def _record_maker(width: int) -> Callable[..., list[Record]]:
    display = ", ".join(f"k{n}: row.f{n}" for n in range(width))
    parameters = ", ".join(["items", *(f"k{n}" for n in range(width))])
    return Namespace().define("records", parameters, [f"return [{{{display}}} for row in items]"])
