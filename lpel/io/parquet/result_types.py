"""Settles the schema of a job's results, which is known only when the last record is.

A label gets the type that it had in the input if that holds all its values exactly, and otherwise the widest
that its values have shown.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from lpel.errors import OutputError
from lpel.io.parquet.conversion import ARROW_ERRORS, fits, widened
from lpel.io.parquet.encoding import needs_guide
from lpel.io.parquet.nesting import fields_of, with_fields
from lpel.io.parquet.survey import ColumnType
from lpel.io.parquet.variant import STORED, is_variant

_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


class ResultTypes:
    """`given` are the source's `column_types`, and `name` is the output's."""

    def __init__(self, given: Mapping[str, Any], name: str) -> None:
        self._given = {label: _keepable(c) for label, c in given.items() if isinstance(c, ColumnType)}
        self.name = name
        self._last_schema = pa.schema([])
        # For `ArrowEncoder`.
        self.guides = {label: c.field.type for label, c in self._given.items() if needs_guide(c.field.type)}
        self.rows = 0
        # The type that each label's values have shown, and the labels that their given type cannot hold.
        self.seen: dict[str, pa.Field] = {}
        self.changed: set[str] = set()

    def note(self, table: pa.Table) -> None:
        own = dict(zip(table.column_names, table.columns, strict=True))
        for label in (self._given.keys() & {*own, *self.seen}) - self.changed:
            lacked = label not in own or (self.rows and label not in self.seen)
            given = self._given[label]
            if (lacked and not given.field.nullable) or (label in own and not _holds(given, own[label])):
                self.changed.add(label)
        if table.schema != self._last_schema:
            self.widen(table.schema)
        self.rows += len(table)

    def widen(self, schema: pa.Schema) -> None:
        self._last_schema = schema
        for field in schema:
            try:
                self.seen[field.name] = widened(self.seen.get(field.name, field), field)
            except ARROW_ERRORS as error:
                raise OutputError(
                    f"cannot write {field.name!r} to {self.name}: a column has one type, and "
                    f"this one has {error}. Convert the values, or drop the label."
                ) from None

    def notes(self) -> dict[str, Any]:
        """All that it has seen, as plain data."""
        seen = pa.schema(self.seen.values()).serialize().to_pybytes()
        return {"rows": self.rows, "seen": seen, "changed": sorted(self.changed)}

    def add_notes(self, notes: Mapping[str, Any]) -> None:
        """As if it had seen those tables too."""
        schema = pa.ipc.read_schema(pa.py_buffer(notes["seen"]))
        if self.rows and notes["rows"]:
            lacked = self._given.keys() & (self.seen.keys() ^ set(schema.names))
            self.changed.update(label for label in lacked if not self._given[label].field.nullable)
        self.changed.update(notes["changed"])
        self.widen(schema)
        self.rows += notes["rows"]

    def columns(self) -> list[ColumnType]:
        """Without any record, the input's columns are the best guess."""
        if not self.rows:
            return list(self._given.values())
        return [
            ColumnType(field) if label in self.changed else self._given.get(label, ColumnType(field))
            for label, field in self.seen.items()
        ]


def _holds(column: ColumnType, values: pa.ChunkedArray) -> bool:
    array = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if column.categories is None or array.null_count == len(array):
        return fits(array, column.field)
    import pyarrow.compute as pc

    if not fits(array, column.field.with_type(column.categories.type)):
        return False
    return bool(pc.index_in(array, column.categories).null_count == array.null_count)


def _keepable(column: ColumnType) -> ColumnType:
    return ColumnType(_writable(column.field, is_nested=False)) if column.categories is None else column


def _writable(field: pa.Field, *, is_nested: bool) -> pa.Field:
    kind = field.type
    if is_variant(kind):
        return field.with_type(STORED).with_nullable(True)
    # Without its list of categories, a dictionary could get a wrong order or outgrow its indices.
    if pa.types.is_dictionary(kind) and (kind.ordered or kind.index_type.bit_width < 32):
        return field.with_type(kind.value_type)
    # Parquet stores these alike, and Arrow's writer fails on some nested views.
    if is_nested and kind in _VIEWS:
        return field.with_type(_VIEWS[kind])
    return field.with_type(with_fields(kind, [_writable(inner, is_nested=True) for inner in fields_of(kind)]))
