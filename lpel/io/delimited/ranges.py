"""Splits a large CSV file by bytes, as `lpel.io.line_ranges` does. A range has the rows that start in it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from lpel.io.bookmark import Bookmark
from lpel.io.chunk import Chunk
from lpel.io.delimited.boundaries import NEAR_BYTES, Boundaries
from lpel.io.delimited.chunk import CsvRows
from lpel.io.delimited.layout import Layout
from lpel.io.delimited.rows import Dialect, Rows
from lpel.io.line_ranges import LineRange, RangeSplitter
from lpel.io.splits import SharedFile
from snet.columns.rows import Rows as RecordRows
from snet.model.labels import Labels

# A range is read at once, into memory that the allocator keeps. The larger, the less its core looks back.
_MAX_RANGE_BYTES = 15_000_000
# So many that end in a line feed show what a file is like.
_MANY_CELLS = 16


@dataclass
class RowRange(LineRange):
    is_columnar = True

    layout: Layout
    # The offset of some row before it.
    first: int

    def __post_init__(self) -> None:
        self.is_plain = not any(column.is_declared for column in self.layout.columns)

    def span(self) -> tuple[int, int]:
        start, stop = super().span()
        return max(start - NEAR_BYTES, 0), stop

    def open_on_core(self) -> None:
        """It looks back at once, so that this counts as fetching and batches grow to repay it."""
        super().open_on_core()
        self.counted()

    def rows(self, needed: Labels) -> Iterator[RecordRows] | None:
        return self._text.rows(needed)

    @cached_property
    def _text(self) -> CsvRows:
        boundaries = Boundaries(self.file, self.name, self.layout.dialect, self.first)
        begin, count, data = boundaries.rows_in(self._begin, self._stop)
        return CsvRows(self.name, "utf-8", 1, count, data, self.layout, file=self.file, offset=begin)


class RowRangeSplitter:
    """`rows` have been taken past the header. They also pass over what a checkpoint has counted."""

    def __init__(self, rows: Rows, layout: Layout, file: SharedFile, top: bytes) -> None:
        self._rows = rows
        self._layout = layout
        self._file = file
        self._top = top
        self._most_rows = _MAX_RANGE_BYTES * top.count(b"\n") // len(top)

    @staticmethod
    def suits(top: bytes, dialect: Dialect) -> bool:
        """Whether `Rows` gives the bytes of a file that begins so unchanged, and its rows can be told apart
        from anywhere. Otherwise every core would have to follow them all."""
        if not RangeSplitter.suits(top) or b"\r" in top.partition(b"\n")[0].rstrip(b"\r"):
            return False
        lines = top[top.find(b"\n", len(top) // 2) + 1 : top.rfind(b"\n") + 1]
        return (
            lines.count(b'\n"') < _MANY_CELLS
            or dialect.rows_are_lines(lines)
            or bool(dialect.certain_end(lines))
        )

    def cut(self, wanted: int) -> Chunk | None:
        return self._splitter.cut(min(wanted, self._most_rows))

    def skip(self, count: int) -> int:
        """Only before the first `cut`."""
        return self._rows.cut(count)[1]

    def tell(self) -> Bookmark:
        return self._splitter.tell()

    def seek(self, offset: int, line: int) -> bool:
        return self._splitter.seek(offset, line)

    @cached_property
    def _splitter(self) -> RangeSplitter:
        first = self._rows.offset
        make = partial(RowRange, layout=self._layout, first=first)
        return RangeSplitter(CsvRows, self._rows.name, self._file, self._top, first, make)
