"""Parquet as a source.

A row group is often a hundred batches long and can only be decoded from its start, so it is decoded once,
in the client, by Arrow and outside the interpreter's lock. The cores make columns and records of it.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from lpel.errors import InputError
from lpel.io.block import Reject
from lpel.io.chunk import Chunk
from snet import Record
from snet.columns.table import Table, plain

_DECODED_BYTES = 8 << 20
_MAX_DECODED_ROWS = 131_072


@dataclass
class ParquetRows(Chunk):
    name: str
    count: int
    # In Arrow's stream format: pickling a slice would send the whole of what it is a slice of.
    data: pa.Buffer

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return self.table().records(), 0

    def table(self) -> Table:
        rows = from_stream(self.data)
        with _explaining(self.name):
            return Table(dict(zip(rows.column_names, map(plain, rows.columns), strict=True)), self.count)

    def slice(self, start: int, stop: int) -> ParquetRows:
        return ParquetRows(self.name, stop - start, to_stream(from_stream(self.data)[start:stop]))


class ParquetSplitter:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._name = name
        with _explaining(name):
            self._file = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        for label, count in Counter(self._file.schema_arrow.names).items():
            if count > 1:
                raise InputError(f"cannot read {name}: it has {count} columns named {label!r}")
        self.rows: int = self._file.metadata.num_rows
        self._next_group = 0
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._left_in_group = 0
        self._decoded = pa.record_batch([])

    def cut(self, wanted: int) -> ParquetRows | None:
        batches = [self._next(wanted)]
        count, size = len(batches[0]), batches[0].nbytes
        while 0 < count < wanted and size < _DECODED_BYTES and len(batch := self._next(wanted - count)):
            batches.append(batch)
            count, size = count + len(batch), size + batch.nbytes
        return ParquetRows(self._name, count, to_stream(pa.Table.from_batches(batches))) if count else None

    def skip(self, count: int) -> int:
        metadata, skipped = self._file.metadata, 0
        while not (self._left_in_group or len(self._decoded)) and self._next_group < metadata.num_row_groups:
            if skipped + (rows := metadata.row_group(self._next_group).num_rows) > count:
                break
            skipped += rows
            self._next_group += 1
        return skipped or len(self._next(count))

    def _next(self, most: int) -> pa.RecordBatch:
        with _explaining(self._name):
            while not len(self._decoded) and (self._left_in_group or self._open_group()):
                self._decoded = next(self._batches)
                self._left_in_group -= len(self._decoded)
        taken, self._decoded = self._decoded[:most], self._decoded[most:]
        return taken

    def _open_group(self) -> bool:
        while not self._left_in_group and self._next_group < self._file.num_row_groups:
            group = self._file.metadata.row_group(self._next_group)
            rows = min(_DECODED_BYTES * group.num_rows // (group.total_byte_size + 1) + 1, _MAX_DECODED_ROWS)
            self._batches = self._file.iter_batches(rows, [self._next_group], use_threads=False)
            self._left_in_group = group.num_rows
            self._next_group += 1
        return bool(self._left_in_group)


def to_stream(table: pa.Table) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, table.schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
        writer.write_table(table)
    return stream.getvalue()


def from_stream(data: pa.Buffer | bytes) -> pa.Table:
    return pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()


@contextlib.contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"cannot read {name} as Parquet: {error}") from None
