"""Finds where rows start anywhere in a file, though a line feed may be inside quotes.

A line starts either a row, or inside a quoted cell. Both readings are tried from a little before the last
quote. They mostly agree after one line, and the rows from there on are certain. If there is no quote nearby,
the line starts a row, because no cell may be so long. Where cells end in a line feed, the readings may never
agree, and the rows are followed from the last that is known.
"""

from __future__ import annotations

import pickle
from bisect import bisect_right, insort
from functools import lru_cache

from lpel.io.chunk import BLOCK_BYTES
from lpel.io.delimited.rows import MAX_QUOTED_BYTES, Dialect, unclosed
from lpel.io.line_ranges import line_start, whole_lines
from lpel.io.lines import count_lines
from lpel.io.splits import OpenFile, SharedFile, lines_before

_FIRST_LOOK_BYTES = 1024
# To try both readings takes so many times as long as to follow rows from one that is known.
_LOOK_COST = 32
# A quote is mostly this near, or else far. In object storage each further look is a request.
NEAR_BYTES = 1 << 16


class Boundaries:
    """Of the rows of `file` from the one at the offset `first` on."""

    def __init__(self, file: SharedFile, name: str, dialect: Dialect, first: int) -> None:
        self._file = file
        self._name = name
        self._dialect = dialect
        self._known = _known_starts(pickle.dumps(file), dialect, first)

    def rows_in(self, line: int, stop: int) -> tuple[int, int, bytes]:
        """The offset, number and bytes of the rows that start from the line at `line` on, before `stop`."""
        lines = self._lines(line, stop)
        if not lines:
            return line, 0, lines
        begin = self._row_start(line, lines) if self._dialect.quotes else line
        if begin == line and self._dialect.rows_are_lines(lines):
            end, count = line + len(lines), count_lines(lines)
        else:
            end, count = self._pass_rows(begin, stop)
            lines = self._lines(begin, end)
        if end != self._known_before(end):
            insort(self._known, end)
        return begin, count, lines

    def _row_start(self, line: int, lines: bytes) -> int:
        """The first from `line` on, where these `lines` are."""
        known = self._known_before(line)
        unquoted = len(lines) if (found := lines.find(b'"')) < 0 else found
        quote = self._after_last_quote(max(known, line + unquoted - MAX_QUOTED_BYTES - 1), line)
        if quote is None:
            return line
        size = _FIRST_LOOK_BYTES
        while size < min((quote - known) / _LOOK_COST, MAX_QUOTED_BYTES):
            data = self._lines(start := line_start(self._file, quote - size, quote), quote)
            if end := self._dialect.certain_end(data):
                return self._pass_rows(start + end, line)[0]
            size *= 8
        return self._pass_rows(known, line)[0]

    def _known_before(self, offset: int) -> int:
        return self._known[bisect_right(self._known, offset) - 1]

    def _after_last_quote(self, start: int, stop: int) -> int | None:
        """Quotes in pairs are passed over, since they neither open nor close a cell."""
        size = _FIRST_LOOK_BYTES
        while start < stop:
            data = self._file.read(begin := max(start, stop - size), stop)
            if b'"' in data and (found := data.replace(b'""', b"  ").rfind(b'"')) >= 0:
                return begin + found + 1
            is_cheap = 8 * size < NEAR_BYTES or isinstance(self._file, OpenFile)
            stop, size = begin, 4 * size if is_cheap else MAX_QUOTED_BYTES
        return None

    def _pass_rows(self, at: int, stop: int) -> tuple[int, int]:
        """From the row at `at`, those that start before `stop`: where they end, and how many they are."""
        count = 0
        while data := self._lines(at, min(at + BLOCK_BYTES, stop)):
            if self._dialect.rows_are_lines(data):
                at, count = at + len(data), count + count_lines(data)
                continue
            ends = self._dialect.all_row_ends(data) or [self._long_row(at, len(data))]
            at, count = at + ends[-1], count + len(ends)
        return at, count

    def _long_row(self, at: int, read: int) -> int:
        """The length of a row that has more than so many bytes."""
        while read <= MAX_QUOTED_BYTES and at + read < self._file.size:
            read = len(data := self._lines(at, at + 2 * read))
            if 0 < (length := next(self._dialect.row_ends(data), 0)) <= MAX_QUOTED_BYTES:
                return length
        line = lines_before(self._file, at, at_returns=False) + 1
        raise unclosed(self._name, line, is_at_end=read <= MAX_QUOTED_BYTES)

    def _lines(self, begin: int, stop: int) -> bytes:
        data = whole_lines(self._file, self._name, begin, stop)
        return data if data.endswith(b"\n") or not data else data + b"\n"


@lru_cache(maxsize=8)
def _known_starts(file: bytes, dialect: Dialect, first: int) -> list[int]:
    """A core need look back no further than the end of its own last range."""
    return [first]
