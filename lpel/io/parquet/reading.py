"""Parquet as a source.

A row group is often a hundred batches long and can only be decoded from its start, so it is decoded once,
in the client, by Arrow and outside the interpreter's lock. The cores make columns and records of it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from lpel.errors import MalformedRecord
from lpel.io.block import Reject
from lpel.io.chunk import Chunk
from lpel.io.parquet.conversion import conformed
from lpel.io.parquet.opening import describe, explaining, opened, range_index
from lpel.io.parquet.survey import Columns
from lpel.io.parquet.values import column_of
from snet import Record
from snet.columns.table import Table, values_of

_DECODED_BYTES = 8 << 20
_MAX_DECODED_ROWS = 131_072
_MEASURED_ROWS = 4096
_ON_THIS_THREAD = pa.ipc.IpcWriteOptions(use_threads=False)
_UNREADABLE = (ValueError, OverflowError)


@dataclass
class ParquetRows(Chunk):
    name: str
    # The number of the first row, from 1.
    first: int
    count: int
    # In Arrow's stream format: pickling a slice would send the whole of what it is a slice of.
    data: pa.Buffer

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        rows = from_stream(self.data)
        try:
            return _table(rows).records(), 0
        except _UNREADABLE:
            records = (self._record(rows[n : n + 1], self.first + n, reject) for n in range(self.count))
            return [record for record in records if record is not None], 0

    def table(self) -> Table | None:
        try:
            table = _table(from_stream(self.data))
            for column in table.columns.values():
                if isinstance(column, pa.StringArray) and not _is_ascii(column):
                    column.validate(full=True)
        except _UNREADABLE:
            return None
        return table

    def slice(self, start: int, stop: int) -> ParquetRows:
        data = to_stream(from_stream(self.data)[start:stop])
        return ParquetRows(self.name, self.first + start, stop - start, data)

    def _record(self, row: pa.Table, number: int, reject: Reject) -> Record | None:
        record, faults = {}, []
        for field, column in zip(row.schema, row.columns, strict=True):
            try:
                [record[field.name]] = values_of(column_of(column.combine_chunks(), field))
            except _UNREADABLE as error:
                faults.append(f"cannot read {field.name!r}: {error}")
        if not faults:
            return record
        reject(MalformedRecord(f"{self.name}, row {number}: {faults[0]}", "read", record))
        return None


def _is_ascii(texts: pa.StringArray) -> bool:
    return bool(np.frombuffer(texts.buffers()[2] or b"", np.uint8).max(initial=0) < 128)


def _table(rows: pa.Table) -> Table:
    arrays = (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in rows.columns)
    columns = {field.name: column_of(array, field) for field, array in zip(rows.schema, arrays, strict=True)}
    return Table(columns, len(rows))


class ParquetSplitter:
    """Gives its columns the types that `columns` has settled, or else the file's own."""

    def __init__(self, file: BinaryIO, name: str, columns: Columns | None) -> None:
        self._name = name
        if columns and (described := columns.descriptions.get(name)):
            with explaining(name):
                self._file = opened(file, described.metadata)
        else:
            self._file, described = describe(file, name)
        known = columns.types if columns else {}
        self.schema = pa.schema(known[f.name].field if f.name in known else f for f in described.schema)
        # Some writers leave the file's own count at zero.
        self.rows = sum(self._file.metadata.row_group(n).num_rows for n in range(self._file.num_row_groups))
        self._index = range_index(self._file, self.rows)
        self._next_group = self._passed = 0
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._left_in_group = 0
        self._decoded = pa.record_batch([])

    def cut(self, wanted: int) -> ParquetRows | None:
        if self._passed == self.rows:
            return None
        batches = [self._next(wanted)]
        count, size = len(batches[0]), batches[0].nbytes
        while count < wanted and size < _DECODED_BYTES and self._passed < self.rows:
            batches.append(batch := self._next(wanted - count))
            count, size = count + len(batch), size + batch.nbytes
        rows, start = pa.Table.from_batches(batches), self._passed - count
        if self._index:
            label, values = self._index
            rows = rows.append_column(label, [values[start] + values.step * np.arange(count)])
        return ParquetRows(self._name, start + 1, count, to_stream(rows))

    def skip(self, count: int) -> int:
        metadata, skipped = self._file.metadata, 0
        while not (self._left_in_group or len(self._decoded)) and self._next_group < metadata.num_row_groups:
            if skipped + (rows := metadata.row_group(self._next_group).num_rows) > count:
                break
            skipped += rows
            self._next_group += 1
        self._passed += skipped
        return skipped or len(self._next(count))

    def _next(self, most: int) -> pa.RecordBatch:
        with explaining(self._name):
            while not len(self._decoded) and (self._left_in_group or self._open_group()):
                self._decoded = self._conformed(next(self._batches, None))
                self._left_in_group -= len(self._decoded)
        taken, self._decoded = self._decoded[:most], self._decoded[most:]
        self._passed += len(taken)
        return taken

    def _conformed(self, batch: pa.RecordBatch | None) -> pa.RecordBatch:
        if batch is None:
            raise ValueError("a row group has fewer rows than its footer says")
        if not batch.num_columns:
            return batch
        arrays = list(map(conformed, batch.columns, self.schema.types))
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def _open_group(self) -> bool:
        while not self._left_in_group and self._next_group < self._file.num_row_groups:
            group = self._file.metadata.row_group(self._next_group)
            rows = min(_DECODED_BYTES * group.num_rows // (group.total_byte_size + 1) + 1, _MAX_DECODED_ROWS)
            self._batches = self._file.iter_batches(rows, [self._next_group], use_threads=False)
            self._left_in_group = group.num_rows
            self._next_group += 1
        return bool(self._left_in_group)


def to_stream(table: pa.Table) -> pa.Buffer:
    """A long table is measured first, because a buffer that grows is copied several times."""

    def write(stream: pa.NativeFile) -> None:
        with pa.ipc.new_stream(stream, table.schema, options=_ON_THIS_THREAD) as writer:
            writer.write_table(table)

    if len(table) < _MEASURED_ROWS:
        write(growing := pa.BufferOutputStream())
        return growing.getvalue()
    write(measure := pa.MockOutputStream())
    write(pa.FixedSizeBufferWriter(data := pa.allocate_buffer(measure.size())))
    return data


def from_stream(data: pa.Buffer | bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
