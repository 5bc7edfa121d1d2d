"""Finds where rows end, which a line break inside quotes is not."""

from __future__ import annotations

import csv
import heapq
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise

from msgspec import Struct

from lpel.errors import InputError
from lpel.io.lines import MAX_LINE_BYTES, Lines, count_lines

# For a row of several lines. Past this, a quote has most likely been left open.
MAX_QUOTED_BYTES = 16_000_000

# Less is parsed sooner than NumPy is set to work.
_FEWEST_SCANNED_BYTES = 1 << 14
_ALL_BUT_QUOTES_AND_LINE_FEEDS = bytes(set(range(256)) - set(b'"\n'))

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))


class Dialect(Struct, frozen=True):
    delimiter: str = ","
    quotes: bool = True
    # Whether cells are padded with spaces, as in `a, b, c`.
    padded: bool = False

    def parse(self, lines: Iterable[str], *, strict: bool = True) -> Iterator[list[str]]:
        rows = csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )
        return ([cell.rstrip(" ") for cell in row] for row in rows) if self.padded else rows

    def rows_are_lines(self, data: bytes) -> bool:
        if not self.quotes or b'"' not in data:
            return True
        return b'"' not in data.translate(None, _ALL_BUT_QUOTES_AND_LINE_FEEDS).replace(b'""', b"")

    def row_ends(self, data: bytes, start: int = 0) -> Iterator[int]:
        """The end of each whole row. A line with an even number of quotes is one; others take parsing."""
        row = _row_pattern(self.delimiter, self.padded)
        while end := data.find(b"\n", start) + 1:
            if self.quotes and data.count(b'"', start, end) % 2:
                if not (match := row.match(data, start)):
                    return
                end = match.end()
            yield end
            start = end

    def all_row_ends(self, lines: bytes) -> list[int]:
        """As `row_ends`. If quotes only ever open at the start of a cell, it is enough to count them."""
        if self.quotes and len(lines) >= _FEWEST_SCANNED_BYTES:
            import numpy as np

            signs = np.frombuffer(lines, np.uint8)
            places = np.flatnonzero((signs == ord('"')) | (signs == ord("\n")))
            is_quote = signs[places] == ord('"')
            is_inside = np.logical_xor.accumulate(is_quote)
            before_opening = signs[places[is_quote & is_inside] - 1]
            if not before_opening.tobytes().translate(None, f'{self.delimiter}\n"'.encode()):
                return (places[~(is_quote | is_inside)] + 1).tolist()  # type: ignore[no-any-return]
        return list(self.row_ends(lines))

    def certain_end(self, lines: bytes) -> int | None:
        """The first place where a row ends, whether `lines` begin at the start of one or inside a cell."""
        # A quote and a line feed in front put the first line inside a cell.
        others = (end - 2 for end in self.row_ends(b'"\n' + lines))
        ends = pairwise(heapq.merge(self.row_ends(lines), others))
        return next((end for end, following in ends if end == following), None)


class Rows(Lines):
    dialect = Dialect()

    def peek(self, lines: int) -> bytes:
        """The first so many lines, which are still to be cut. Fewer at the end, or if they are huge."""
        while self._buffer.count(b"\n") < lines and len(self._buffer) < MAX_QUOTED_BYTES and super()._fill():
            pass
        return self._buffer[: super()._ends(lines)[0]]

    def _ends(self, wanted: int) -> tuple[int, int, int]:
        end, count, _ = super()._ends(wanted)
        if self._buffer.find(b'"', self._at, end) < 0 or self.dialect.rows_are_lines(
            self._buffer[self._at : end]
        ):
            return end, count, count
        if ends := self.dialect.all_row_ends(self._buffer[self._at : end]):
            end, count = self._at + ends[-1], len(ends)
        else:
            end = next(self.dialect.row_ends(self._buffer, self._at), self._at)
            count = int(end > self._at)
        return end, count, count_lines(self._buffer, self._at, end)

    def _fill(self) -> bool:
        is_quoted = self._buffer.find(b"\n", self._at) >= 0
        if is_quoted and len(self._buffer) - self._at > MAX_QUOTED_BYTES:
            raise unclosed(self.name, self.line, is_at_end=False)
        has_more = super()._fill()
        if is_quoted and not has_more:
            raise unclosed(self.name, self.line, is_at_end=True)
        return has_more


def unclosed(name: str, line: int, *, is_at_end: bool) -> InputError:
    where = "before the end of the file" if is_at_end else f"within {MAX_QUOTED_BYTES:,} bytes"
    return InputError(
        f"{name}, line {line}: a quote is opened here and not closed {where}. "
        "If quotes are ordinary text in this file, pass quotes=False or --no-quotes."
    )


@cache
def _row_pattern(delimiter: str, padded: bool) -> re.Pattern[bytes]:
    """A quote opens only at the start of a cell: elsewhere it is text, as in 5" disk."""
    mark, opening = re.escape(delimiter), ' *+"' if padded else '"'
    cell = rf'(?:{opening}(?:[^"]++|"")*+"|(?!{opening}))[^{mark}\n]*+'
    return re.compile(rf"{cell}(?:{mark}{cell})*+\n".encode())
