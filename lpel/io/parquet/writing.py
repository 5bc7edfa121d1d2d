"""Writes Arrow's tables as one Parquet file."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from operator import attrgetter
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from lpel.errors import OutputError
from lpel.io.parquet import footer as f
from lpel.io.parquet.conversion import ARROW_ERRORS, NO_FIELDS, conformed, family_of
from lpel.io.parquet.nesting import fields_of, leaves_of, storage_of, with_fields
from lpel.io.parquet.opening import ANNOTATION, INT96, INTERVAL, LOGICAL_VARIANT, VARIANT, has_mark
from lpel.io.parquet.result_types import ResultTypes
from lpel.io.parquet.survey import PARTITION_SCHEMA, ColumnType

_GROUP_ROWS = 131_072
_GROUP_BYTES = 64 << 20
_COUNTED = ("integer", "float", "text", "timestamp", "zoned timestamp")
_VARIED_SHARE = 0.75


def write_results(
    file: BinaryIO, tables: Iterable[pa.Table], types: ResultTypes, partition_by: tuple[str, ...]
) -> None:
    columns = types.columns()
    # Without any record, the only file is in no partition's folder.
    in_folders = [c.field for c in columns if c.field.name in partition_by and types.rows]
    metadata = {PARTITION_SCHEMA: pa.schema(in_folders).serialize().hex()} if in_folders else {}
    try:
        write_file(file, tables, [column for column in columns if column.field not in in_folders], metadata)
    except (pa.ArrowException, ValueError) as error:
        raise OutputError(f"cannot write {types.name}: {error}") from None


def write_file(
    file: BinaryIO, tables: Iterable[pa.Table], columns: list[ColumnType], metadata: dict[bytes, bytes]
) -> None:
    """Raises ValueError, which names the column, if some value does not go into its type."""
    fields = [_storable(column.field) for column in columns]
    leaves = [leaf for field in fields for leaf in leaves_of(field)]
    # Arrow writes all timestamps in the old form, or none.
    are_int96 = {has_mark(leaf, INT96) for leaf in leaves if pa.types.is_timestamp(leaf.type)} == {True}
    schema = pa.schema(map(_unmarked, fields), metadata or None)
    output = _WithLateFooter(file)
    groups = (_in_schema(group, schema, columns) for group in _row_groups(tables))
    group = next(groups, None)
    with pq.ParquetWriter(
        output, schema, use_dictionary=_repetitive(group), use_deprecated_int96_timestamps=are_int96
    ) as writer:
        while group is not None:
            writer.write_table(group)
            group = next(groups, None)
        output.hold_back()
    output.finish(leaves)


def _in_schema(tables: list[pa.Table], schema: pa.Schema, columns: list[ColumnType]) -> pa.Table:
    if not columns:
        raise ValueError("its records have no labels")
    arrays = [
        joined_column(tables, field, each.categories) for field, each in zip(schema, columns, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=schema)


def _repetitive(group: pa.Table | None) -> list[str] | bool:
    """The columns that are worth a dictionary. For values that seldom repeat it costs both time and space."""
    if group is None or len(group) < _GROUP_ROWS:
        return True
    varied = {
        name
        for name, column in zip(group.column_names, group.columns, strict=True)
        if family_of(column.type) in _COUNTED
        and storage_of(column.type) == column.type
        and len(column.unique()) > len(group) * _VARIED_SHARE
    }
    # Only the writer knows what it calls the parts of a nested column.
    pq.write_metadata(group.schema, empty := io.BytesIO())
    return [column.path for column in pq.read_metadata(empty).schema if column.path not in varied]


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[list[pa.Table]]:
    """Each is a few tables, which differ in their schemas."""

    def joined() -> list[pa.Table]:
        runs = (list(run) for _, run in groupby(group, attrgetter("schema")))
        return [table for run in runs for table in ([pa.concat_tables(run)] if run[0].num_columns else run)]

    group: list[pa.Table] = []
    rows = size = 0
    for table in tables:
        group.append(table)
        rows, size = rows + len(table), size + table.get_total_buffer_size()
        if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
            yield joined()
            group, rows, size = [], 0, 0
    if rows:
        yield joined()


def joined_column(tables: list[pa.Table], field: pa.Field, categories: pa.Array | None) -> pa.Array:
    kind = field.type if categories is None else categories.type
    try:
        arrays = [
            conformed(table[field.name].combine_chunks(), kind)
            if table.schema.get_field_index(field.name) >= 0
            else pa.nulls(len(table), kind)
            for table in tables
        ]
        array = arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
        if categories is None:
            return array
        import pyarrow.compute as pc

        indices = pc.index_in(array, categories).cast(field.type.index_type)
        return pa.DictionaryArray.from_arrays(indices, categories, ordered=field.type.ordered)
    except ARROW_ERRORS as error:
        raise ValueError(f"{field.name!r} does not go into {field.type}: {error}") from None


def _storable(field: pa.Field) -> pa.Field:
    if field.type == NO_FIELDS:
        return field.with_type(pa.map_(pa.string(), pa.string()))
    if pa.types.is_interval(field.type):
        annotation = f.packed({f.CONVERTED: (f.I32, INTERVAL)})
        return field.with_type(pa.binary(12)).with_metadata({ANNOTATION: annotation})
    return field.with_type(with_fields(field.type, list(map(_storable, fields_of(field.type)))))


def _unmarked(field: pa.Field) -> pa.Field:
    kind = with_fields(field.type, list(map(_unmarked, fields_of(field.type))))
    return pa.field(field.name, kind, field.nullable)


class _WithLateFooter:
    """Lets the footer be changed before it goes out, since the file may be a pipe."""

    closed = False

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._tail = io.BytesIO()
        self.write = file.write

    def hold_back(self) -> None:
        self.write = self._tail.write

    def finish(self, leaves: list[pa.Field]) -> None:
        """Gives the columns the annotations that Arrow does not write."""
        if any(has_mark(leaf, ANNOTATION) or has_mark(leaf, VARIANT) for leaf in leaves):
            footer = f.Footer(self._tail)
            columns = (pair for pair in pairwise(footer.elements) if f.is_column(pair[1]))
            for leaf, (before, column) in zip(leaves, columns, strict=True):
                if has_mark(leaf, VARIANT):
                    before[f.LOGICAL] = f.STRUCT, {LOGICAL_VARIANT: (f.STRUCT, {})}
                elif has_mark(leaf, ANNOTATION):
                    column.pop(f.CONVERTED, None)
                    column.pop(f.LOGICAL, None)
                    column.update(f.unpacked(leaf.metadata[ANNOTATION]))
            self._tail.seek(footer.start)
            self._tail.write(bytes(footer))
            self._tail.truncate()
        self._file.write(self._tail.getbuffer())
