"""Splits a large CSV file by bytes.

A line feed may be inside quotes, and nothing near it can prove that it is not. So the client looks through
each range for quotes, but neither counts its rows nor sends them.
"""

from __future__ import annotations

import io
from dataclasses import dataclass
from functools import cached_property, partial

from lpel.io.block import Reject
from lpel.io.chunk import BLOCK_BYTES, Chunk, LineSplitter
from lpel.io.delimited.chunk import CsvRows
from lpel.io.delimited.layout import Layout
from lpel.io.delimited.rows import Rows
from lpel.io.lines import count_lines
from lpel.io.splits import BULK_ITEMS, SharedFile, lines_before
from snet import Record

_MAX_RANGE_BYTES = 6 << 20


@dataclass
class RowRange(Chunk):
    """Whole rows, one to a line. `count` is a guess."""

    name: str
    layout: Layout
    file: SharedFile
    start: int
    stop: int
    count: int

    @property
    def surplus(self) -> int:
        return self._rows.count - self.count

    def shared_file(self) -> SharedFile:
        return self.file

    def unpacked(self) -> list[Chunk]:
        return [self._rows]

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return self._rows.records(reject)

    @cached_property
    def _rows(self) -> CsvRows:
        data = self.file.read(self.start, self.stop)
        return CsvRows(
            self.name, "utf-8", 1, count_lines(data), data, self.layout, file=self.file, offset=self.start
        )


class RowRangeSplitter:
    """Gives ranges from when batches are large, until a row has several lines. `rows` give the rest."""

    def __init__(
        self, stream: io.BufferedReader, rows: Rows, layout: Layout, file: SharedFile, top: bytes
    ) -> None:
        self._stream = stream
        self._rows = rows
        self._layout = layout
        self._file = file
        self._streamed = LineSplitter(rows, partial(CsvRows, layout=layout))
        self._row_bytes = len(top) / top.count(b"\n")
        # Where the next range starts, while it gives ranges.
        self._at: int | None = None
        self._has_begun = False

    @staticmethod
    def suits(top: bytes) -> bool:
        """Whether `Rows` gives the bytes of a file that begins so unchanged."""
        first, line_feed, _ = top.partition(b"\n")
        return bool(line_feed) and b"\r" not in first.rstrip(b"\r")

    def cut(self, wanted: int) -> Chunk | None:
        if not self._has_begun and wanted >= BULK_ITEMS and self._stream.tell() < self._file.size:
            self._has_begun, self._at = True, self._stream.tell() - self._rows.held_bytes
        if (start := self._at) is None:
            return self._streamed.cut(wanted)
        if (stop := self._end_of_rows(start, wanted)) > start:
            self._at, count = stop, max(round((stop - start) / self._row_bytes), 1)
            return RowRange(self._rows.name, self._layout, self._file, start, stop, count)
        if start == self._file.size:
            return None
        self._at = None
        self._stream.seek(start)
        self._rows.go_on_at(lines_before(self._file, start, at_returns=False) + 1)
        return self._streamed.cut(wanted)

    def skip(self, count: int) -> int:
        """Only before the first `cut`."""
        return self._streamed.skip(count)

    def _end_of_rows(self, start: int, wanted: int) -> int:
        """Of about so many, or of those before a block that needs a closer look."""
        end, stop = start, min(start + min(int(wanted * self._row_bytes), _MAX_RANGE_BYTES), self._file.size)
        while end < stop:
            data = self._file.read(end, min(end + BLOCK_BYTES, self._file.size))
            size = data.find(b"\n", stop - end - 1) + 1 or data.rfind(b"\n") + 1
            if not size or (b'"' in data and not self._layout.dialect.rows_are_lines(data[:size])):
                break
            end += size
        return end
