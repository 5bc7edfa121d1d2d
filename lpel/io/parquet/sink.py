"""Parquet as a sink: one file, or a folder of parts if it is partitioned or the job takes checkpoints.

A Parquet file has one schema, which is known only when its last record is. A label gets the type that it
had in the input if that holds all its values exactly, and otherwise the widest that its values have shown.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lpel.errors import OptionError, OutputError
from lpel.io.compression import codec_of
from lpel.io.file_sink import FileSink
from lpel.io.folder_sink import FolderSink
from lpel.io.parquet.conversion import ARROW_ERRORS, fits, widened
from lpel.io.parquet.encoding import ArrowEncoder, needs_guide
from lpel.io.parquet.nesting import fields_of, with_fields
from lpel.io.parquet.reading import ParquetSplitter, from_stream, to_stream
from lpel.io.parquet.survey import PARTITION_SCHEMA, Columns, ColumnType
from lpel.io.parquet.variant import STORED, is_variant
from lpel.io.parquet.writing import write_file
from lpel.io.source import Source

_REWRITTEN_ROWS = 65_536
_SORTED_BYTES = 32 << 20
_VIEWS = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


class ParquetSink(FolderSink):
    def __init__(self, path: str, overwrite: bool, partition_by: tuple[str, ...]) -> None:
        if codec_of(path):
            raise OptionError(f"cannot write {path}: Parquet is compressed already. Drop the last suffix.")
        super().__init__(path, overwrite, partition_by, ".parquet")
        self.encoder = ArrowEncoder(partition_by)
        self._given: dict[str, ColumnType] = {}

    def expect(self, source: Source) -> None:
        given = source.column_types()
        self._given = {label: _keepable(c) for label, c in given.items() if isinstance(c, ColumnType)}
        guides = {label: c.field.type for label, c in self._given.items() if needs_guide(c.field.type)}
        self.encoder = ArrowEncoder(self._partition_by, guides)

    def take(self, payload: bytes) -> None:
        if not len(table := from_stream(payload)):
            return
        if not self._partition_by:
            self._note(table)
            self._keep("", payload)
            return
        self._note(table.remove_column(table.num_columns - 1))
        self._unsorted.append(table)
        self._unsorted_bytes += len(payload)
        if self._unsorted_bytes > _SORTED_BYTES:
            self._sort()

    def close(self) -> None:
        if self._folder or self._partition_by:
            super().close()
            return
        FileSink.open(self)
        with self._explaining():
            self._write(self._file, self._spooled(""))
        FileSink.close(self)
        self.suspend()

    def save(self) -> dict[str, Any]:
        seen = pa.schema(self._seen.values()).serialize().to_pybytes()
        return super().save() | {"rows": self._rows, "seen": seen, "changed": sorted(self._changed)}

    def _begin(self) -> None:
        super()._begin()
        self._rows = 0
        # The type that each label's values have shown, and the labels that their given type cannot hold.
        self._seen: dict[str, pa.Field] = {}
        self._changed: set[str] = set()
        self._last_schema = pa.schema([])
        # Batches are sorted into folders many at a time, since each may have a row or two for every folder.
        self._unsorted: list[pa.Table] = []
        self._unsorted_bytes = 0
        # The columns of the parts so far, if they are known.
        self._published: list[pa.Field] | None = None

    def _note(self, table: pa.Table) -> None:
        own = dict(zip(table.column_names, table.columns, strict=True))
        for label in (self._given.keys() & {*own, *self._seen}) - self._changed:
            lacked = label not in own or (self._rows and label not in self._seen)
            given = self._given[label]
            if (lacked and not given.field.nullable) or (label in own and not _holds(given, own[label])):
                self._changed.add(label)
        if table.schema != self._last_schema:
            self._widen(table.schema)
        self._rows += len(table)

    def _sort(self) -> None:
        tables, self._unsorted, self._unsorted_bytes = self._unsorted, [], 0
        for schema, run in groupby(tables, attrgetter("schema")):
            table, last = pa.concat_tables(run), len(schema) - 1
            folders = table.column(last).combine_chunks().dictionary_encode()
            numbers = folders.indices.to_numpy()
            table, start = table.remove_column(last).take(np.argsort(numbers, kind="stable")), 0
            for folder, count in zip(
                folders.dictionary.to_pylist(), np.bincount(numbers).tolist(), strict=True
            ):
                self._keep(folder, to_stream(table.slice(start, count)))
                start += count

    def _widen(self, schema: pa.Schema) -> None:
        self._last_schema = schema
        for field in schema:
            try:
                self._seen[field.name] = widened(self._seen.get(field.name, field), field)
            except ARROW_ERRORS as error:
                raise OutputError(
                    f"cannot write {field.name!r} to {self._name}: a column of Parquet has one type, and "
                    f"this one has {error}. Convert the values, or drop the label."
                ) from None

    def _columns(self) -> list[ColumnType]:
        """Without any record, the input's columns are the best guess."""
        if not self._rows:
            return list(self._given.values())
        return [
            ColumnType(field) if label in self._changed else self._given.get(label, ColumnType(field))
            for label, field in self._seen.items()
        ]

    def _resume_parts(self, saved: dict[str, Any]) -> None:
        self._rows = saved["rows"]
        if sum(pq.read_metadata(part).num_rows for part in self._parts) != self._rows:
            raise self._gone()
        if "seen" in saved:
            self._widen(pa.ipc.read_schema(pa.py_buffer(saved["seen"])))
            self._changed = set(saved["changed"])
        else:
            # Format 1 wrote the types that the values had shown.
            for part in self._parts:
                self._widen(pq.read_schema(part))
            self._changed = set(self._seen)

    def _publish(self, *, is_last: bool) -> None:
        self._sort()
        fields = [column.field for column in self._columns()]
        # Readers of a folder take one part's schema for that of all.
        if self._parts and fields != self._published:
            with self._explaining():
                for part in self._parts:
                    if self._published is not None or not self._is_current(part, fields):
                        self._replace_part(part, _payloads_of(part))
        self._published = fields
        super()._publish(is_last=is_last)

    def _is_current(self, part: Path, fields: list[pa.Field]) -> bool:
        stored = [field for field in fields if field.name not in self._partition_by]
        with open(part, "rb") as file:
            return bool(ParquetSplitter(file, str(part), None).schema == pa.schema(stored))

    def _write_part(self, path: str, payloads: Iterator[bytes]) -> None:
        with open(path, "wb") as file:
            self._write(file, payloads)

    def _write(self, file: BinaryIO, payloads: Iterable[bytes]) -> None:
        columns = self._columns()
        # Without any record, the only file is in no partition's folder.
        in_folders = [c.field for c in columns if c.field.name in self._partition_by and self._rows]
        metadata = {PARTITION_SCHEMA: pa.schema(in_folders).serialize().hex()} if in_folders else {}
        try:
            stored = [column for column in columns if column.field not in in_folders]
            write_file(file, map(from_stream, payloads), stored, metadata)
        except (pa.ArrowException, ValueError) as error:
            raise OutputError(f"cannot write {self._name}: {error}") from None


def _payloads_of(part: Path) -> Iterator[bytes]:
    with open(part, "rb") as file:
        splitter = ParquetSplitter(file, str(part), Columns([(str(part), file)]))
        while rows := splitter.cut(_REWRITTEN_ROWS):
            yield rows.data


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
