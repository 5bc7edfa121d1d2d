"""Rows of a Parquet file, decoded by Arrow, and the columns and records that a core makes of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lpel.errors import MalformedRecord
from lpel.io.block import Reject
from lpel.io.chunk import Chunk
from lpel.io.parquet.values import column_of
from snet import Record
from snet.columns.table import Table, values_of
from snet.model.labels import ALL, Labels

_MEASURED_ROWS = 4096
_ON_THIS_THREAD = pa.ipc.IpcWriteOptions(use_threads=False)
_UNREADABLE = (ValueError, OverflowError)


@dataclass
class ParquetRows(Chunk):
    is_columnar = True

    name: str
    # The number of the first row, from 1.
    first: int
    count: int
    # In Arrow's stream format: pickling a slice would send the whole of what it is a slice of.
    data: pa.Buffer

    def may_have_blanks(self) -> bool:
        return False

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        rows = from_stream(self.data)
        try:
            return _table(rows).records(), 0
        except _UNREADABLE:
            records = (self._record(rows[n : n + 1], self.first + n, reject) for n in range(self.count))
            return [record for record in records if record is not None], 0

    def table(self, needed: Labels = ALL) -> Table | None:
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
