"""Cuts a Parquet file into chunks.

A row group can only be decoded from its start, and is often many batches long. So one core decodes it and
hands it to the others in chunks. The client does that where cores cannot read the file, for a huge row group,
and while batches are small.
"""

from __future__ import annotations

import io
import pickle
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lpel.io.block import Reject
from lpel.io.bookmark import Bookmark
from lpel.io.chunk import Carried, Chunk
from lpel.io.named_files import NamedFile
from lpel.io.parquet.conversion import conformed
from lpel.io.parquet.opening import describe, explaining, opened, range_index
from lpel.io.parquet.reading import ParquetRows, to_stream
from lpel.io.parquet.survey import Columns
from lpel.io.splits import BULK_ITEMS, SharedFile, Splitting
from snet import Record
from snet.columns.conversion import arrow_of
from snet.model.labels import ALL, Labels

_DECODED_BYTES = 8 << 20
_MAX_DECODED_ROWS = 131_072
_FEWEST_HANDED_ROWS = 16_384
# A core holds so much of a split at once. The rest is decoded again from the start of its row group.
_MAX_UNPACKED_BYTES = 128 << 20
# A sample costs half a row group, on average. With fewer groups in all, a survey decodes each once.
_MANY_GROUPS = 32


@dataclass
class _Layout:
    """What it takes to decode a file's rows, besides its footer."""

    name: str
    schema: pa.Schema
    # A column that is not stored, and its values.
    index: tuple[str, range] | None
    # The columns to decode, or None for all.
    labels: list[str] | None = None

    def only(self, needed: Labels) -> _Layout:
        # Arrow takes a dot for the way into a struct. Without any column, it loses count of the rows.
        names = self.schema.names
        if len(labels := needed.among(names) or names[:1]) == len(names) or "." in "".join(names):
            return self
        return replace(self, schema=pa.schema(map(self.schema.field, labels)), labels=labels)


class _Decoder:
    """Gives the rows that follow `passed` others, which is `skipped` rows into the row group `group`."""

    def __init__(
        self,
        file: pq.ParquetFile,
        layout: _Layout,
        passed: int,
        group: int,
        skipped: int,
        most: int = _MAX_DECODED_ROWS,
    ) -> None:
        """It decodes at `most` so many rows at a time."""
        self.layout = layout
        self.most = most
        self.passed = passed
        self._batches = self._decoded(file, group, skipped)
        self._rest = pa.RecordBatch.from_arrays([], names=[])

    def cut(self, wanted: int) -> ParquetRows:
        """The file must have so many more rows. A chunk has fewer if they are large."""
        batches, count, size = [], 0, 0
        while count < wanted and size < _DECODED_BYTES:
            with explaining(self.layout.name):
                self._rest = self._rest if len(self._rest) else next(self._batches)
            batch, self._rest = self._rest[: wanted - count], self._rest[wanted - count :]
            batches.append(batch)
            count, size = count + len(batch), size + batch.nbytes
        rows, start = pa.Table.from_batches(batches), self.passed
        if self.layout.index:
            label, values = self.layout.index
            rows = rows.append_column(label, arrow_of(values[start] + values.step * np.arange(count)))
        self.passed += count
        return ParquetRows(self.layout.name, start + 1, count, to_stream(rows))

    def _decoded(self, file: pq.ParquetFile, first: int, skipped: int) -> Iterator[pa.RecordBatch]:
        schema = self.layout.schema
        for number in range(first, file.num_row_groups):
            group = file.metadata.row_group(number)
            size = min(_DECODED_BYTES * group.num_rows // (group.total_byte_size + 1) + 1, self.most)
            batches = file.iter_batches(size, [number], self.layout.labels, use_threads=False)
            left = group.num_rows
            while left > 0:
                if (batch := next(batches, None)) is None:
                    raise ValueError("a row group has fewer rows than its footer says")
                left -= len(batch)
                batch, skipped = batch[skipped:], max(skipped - len(batch), 0)
                if len(batch) and batch.num_columns:
                    batch = pa.RecordBatch.from_arrays(
                        list(map(conformed, batch.columns, schema.types)), schema=schema
                    )
                if len(batch):
                    yield batch


@dataclass
class RowGroups(Chunk):
    """The `count` rows that follow `passed` others, which is `skipped` rows into the row group `group`."""

    file: SharedFile
    layout: _Layout
    passed: int
    group: int
    skipped: int
    count: int
    # The size of the chunks to make of it.
    chunk_rows: int

    def shared_file(self) -> SharedFile:
        return self.file

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return [record for chunk in self.unpacked() for record in chunk.records(reject)[0]], 0

    def unpacked(self) -> list[Chunk]:
        stream: Any = _Stream(self.file)
        footer = _footer(pickle.dumps(self.file))
        with explaining(self.layout.name):
            footer[:] = footer or [describe(stream, self.layout.name)[1].metadata]
            decoder = _Decoder(opened(stream, footer[0]), self.layout, self.passed, self.group, self.skipped)
        chunks: list[Chunk] = []
        size, stop = 0, self.passed + self.count
        while (left := stop - decoder.passed) and size < _MAX_UNPACKED_BYTES:
            chunks.append(chunk := decoder.cut(left if left < 2 * self.chunk_rows else self.chunk_rows))
            size += chunk.data.size
        if left:
            skipped = self.skipped + self.count - left
            chunks.append(replace(self, passed=decoder.passed, skipped=skipped, count=left))
        return chunks


@lru_cache(maxsize=4)
def _footer(file: bytes) -> list[pq.FileMetaData]:
    """Where a core keeps it, once it has been read."""
    return []


@dataclass
class _Undecoded(Chunk):
    """Rows that a survey has passed over. The client decodes those that become a sample."""

    split: RowGroups

    def __post_init__(self) -> None:
        self.count = self.split.count

    def slice(self, start: int, stop: int) -> Chunk:
        rows, count = self.split, stop - start
        if isinstance(rows.file, NamedFile):
            rows.file.open_on_client(None)
        rows = replace(rows, passed=rows.passed + start, skipped=rows.skipped + start, count=count)
        chunks = replace(rows, chunk_rows=count).unpacked()
        return chunks[0] if len(chunks) == 1 else Carried(chunks, count, 0)


class _Stream(io.RawIOBase):
    def __init__(self, file: SharedFile) -> None:
        self._file = file
        self._at = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._file.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        data = self._file.read(self._at, self._file.size if size < 0 else self._at + size)
        self._at += len(data)
        return data


class ParquetSplitter:
    """Gives its columns the types that `columns` has settled, or else the file's own."""

    def __init__(
        self, file: BinaryIO, name: str, columns: Columns | None, splitting: Splitting | None = None
    ) -> None:
        if columns and (described := columns.descriptions.get(name)):
            with explaining(name):
                self._file = opened(file, described.metadata)
        else:
            self._file, described = describe(file, name)
        known = columns.types if columns else {}
        self.schema = pa.schema(known[f.name].field if f.name in known else f for f in described.schema)
        self._groups = [self._file.metadata.row_group(n) for n in range(self._file.num_row_groups)]
        self._starts = list(accumulate((group.num_rows for group in self._groups), initial=0))
        # Some writers leave the file's own count at zero.
        self.rows = self._starts[-1]
        self._layout = _Layout(name, self.schema, range_index(self._file, self.rows))
        self._bulk_layout = self._layout.only(splitting.needed if splitting else ALL)
        self._is_survey = bool(
            splitting and splitting.is_survey and columns and columns.groups >= _MANY_GROUPS
        )
        shares = splitting and (splitting.may_exceed or self._is_survey)
        self._shared = splitting.share(name, file) if splitting and shares else None
        self._passed = 0
        self._decoder: _Decoder | None = None

    def cut(self, wanted: int) -> Chunk | None:
        if not (left := self.rows - self._passed):
            return None
        group = bisect_right(self._starts, self._passed) - 1
        skipped = self._passed - self._starts[group]
        if wanted >= BULK_ITEMS:
            self._layout = self._bulk_layout
        if self._shared and self._is_survey:
            count = self.skip(wanted)
            return _Undecoded(
                RowGroups(self._shared, self._layout, self._passed - count, group, skipped, count, count)
            )
        if wanted >= BULK_ITEMS:
            last = bisect_left(self._starts, self._passed + min(wanted, left))
            if self._shared and sum(map(self._bytes, self._groups[group:last])) <= 2 * _MAX_UNPACKED_BYTES:
                count, rows = self._starts[last] - self._passed, max(wanted, _FEWEST_HANDED_ROWS)
                self._passed += count
                return RowGroups(
                    self._shared, self._layout, self._passed - count, group, skipped, count, rows
                )
        # The first small batches are mostly all that the client has to decode.
        decoder, most = self._decoder, _MAX_DECODED_ROWS if wanted >= BULK_ITEMS else 4 * BULK_ITEMS
        if (
            not decoder
            or decoder.passed != self._passed
            or decoder.layout is not self._layout
            or decoder.most < most
        ):
            decoder = self._decoder = _Decoder(self._file, self._layout, self._passed, group, skipped, most)
        chunk = decoder.cut(min(wanted, left))
        self._passed += chunk.count
        return chunk

    def skip(self, count: int) -> int:
        count = min(count, self.rows - self._passed)
        self._passed += count
        return count

    def tell(self) -> Bookmark:
        return Bookmark(items=self._passed)

    def seek(self, offset: int, line: int) -> bool:
        return False

    def _bytes(self, group: pq.RowGroupMetaData) -> int:
        """About how much of it is decoded."""
        if self._layout.labels is None:
            return int(group.total_byte_size)
        columns, labels = map(group.column, range(group.num_columns)), set(self._layout.labels)
        return sum(c.total_uncompressed_size for c in columns if c.path_in_schema.partition(".")[0] in labels)
