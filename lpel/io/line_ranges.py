"""Splits a file of lines by bytes, without reading it.

An item then stands for the bytes of an average line, and a range has the lines that start in it. The core
that reads a range reports how many there really were, so the books and checkpoints count lines all the same.
"""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, islice
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple, Self

from lpel.errors import InputError
from lpel.io.block import Reject
from lpel.io.bookmark import Bookmark
from lpel.io.chunk import BLOCK_BYTES, MIN_TABLE_ITEMS, Chunk, TextChunk
from lpel.io.formats import JsonLines
from lpel.io.lines import MAX_LINE_BYTES, count_lines, without_returns
from lpel.io.splits import SharedFile, lines_before
from snet import Record
from snet.columns.rows import Rows
from snet.model.labels import ALL, Labels

if TYPE_CHECKING:
    from snet.columns.table import Table

# A smaller file is not worth it, and is cut more evenly by counting its lines.
MIN_FILE_BYTES = 1 << 20
TOP_BYTES = 1 << 18

_FEWEST_TOP_LINES = 8
_MAX_RANGE_BYTES = 32 << 20
_SEARCHED_BYTES = 1024
_LINE_END = re.compile(rb"\r\n?|\n")


@dataclass
class LineRange(Chunk):
    is_plain = True

    kind: type[TextChunk]
    name: str
    file: SharedFile
    start: int
    count: int
    item_bytes: int
    # Whether a line is known to begin at `start`.
    is_aligned: bool

    @property
    def surplus(self) -> int:
        return self._lines - self.count

    def shared_file(self) -> SharedFile:
        return self.file

    def span(self) -> tuple[int, int]:
        return max(self.start - 1, 0), self._stop + 16 * _SEARCHED_BYTES

    def without_file(self) -> Chunk:
        return self._text.without_file()

    def slice(self, start: int, stop: int) -> Self:
        is_aligned = self.is_aligned and not start
        return replace(
            self, start=self.start + start * self.item_bytes, count=stop - start, is_aligned=is_aligned
        )

    def joined(self, following: Chunk) -> list[Chunk]:
        place = self.file, self._stop, self.item_bytes
        if (
            isinstance(following, LineRange)
            and (following.file, following.start, following.item_bytes) == place
        ):
            return [replace(self, count=self.count + following.count)]
        return [self, following]

    def counted(self) -> TextChunk:
        return self._text

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return self.counted().records(reject)

    def table(self, needed: Labels = ALL) -> Table | None:
        return self.counted().table(needed)

    def rows(self, needed: Labels) -> Iterator[Rows] | None:
        # Whole records make several times as many objects, which are all to stay in the cache.
        size = BLOCK_BYTES if needed.is_finite else BLOCK_BYTES // 4
        slices = self.kind.rows_in(self.blocks(size), needed) if self.count >= MIN_TABLE_ITEMS else None
        return slices and self._counting(slices)

    def line_starts(self) -> LineStarts | None:
        """None if it has no line, or one that may be blank or that a carriage return ends."""
        data = whole_lines(self.file, self.name, self._begin, self._stop)
        lines = io.BytesIO(data).readlines()
        if self.kind is JsonLines and bytes(map(itemgetter(0), lines)).count(b"{") < len(lines):
            return None
        if not lines or (b"\r" in data and data.count(b"\r") != data.count(b"\r\n")):
            return None
        return LineStarts(self, list(accumulate(map(len, lines), initial=self._begin)))

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """Of whole lines."""
        at = self._begin
        while data := whole_lines(self.file, self.name, at, min(at + size, self._stop)):
            at += len(data)
            yield _with_line_feeds(data)

    def _counting(self, slices: Iterator[Rows]) -> Iterator[Rows]:
        """If every line is a row, they need not be counted apart."""
        lines = 0
        for rows in slices:
            lines += len(rows.items)
            yield rows
        self.note_lines(lines)

    def note_lines(self, count: int) -> None:
        """Whoever has gone through its `blocks` knows how many there are."""
        self._lines = count

    @property
    def _stop(self) -> int:
        return self.start + self.count * self.item_bytes

    @cached_property
    def _begin(self) -> int:
        return self.start if self.is_aligned else line_start(self.file, self.start, self._stop)

    @cached_property
    def _lines(self) -> int:
        return self._text.count

    @cached_property
    def _text(self) -> TextChunk:
        data = _with_line_feeds(whole_lines(self.file, self.name, self._begin, self._stop))
        return self.kind(self.name, "utf-8", 1, count_lines(data), data, file=self.file, offset=self._begin)


class LineStarts(NamedTuple):
    """Where the lines of a range begin, and where the last one ends."""

    lines: LineRange
    offsets: list[int]

    def between(self, start: int, stop: int) -> LineRange:
        """Just these lines. Its items are bytes, so it is only to be read, and not counted."""
        first, end = self.offsets[start], self.offsets[stop]
        return replace(self.lines, start=first, count=end - first, item_bytes=1, is_aligned=True)


class RangeSplitter:
    def __init__(
        self,
        kind: type[TextChunk],
        name: str,
        file: SharedFile,
        top: bytes,
        start: int = 0,
        make: Callable[..., LineRange] = LineRange,
    ) -> None:
        self._make = make
        self._kind = kind
        self._name = name
        self._file = file
        self._item_bytes = round((top.rfind(b"\n") + 1) / top.count(b"\n"))
        self._at = start or len(codecs.BOM_UTF8) * top.startswith(codecs.BOM_UTF8)
        self._is_aligned = True

    @staticmethod
    def suits(top: bytes) -> bool:
        """Whether a file that begins so has lines enough to guess by, and is not UTF-16."""
        return top.count(b"\n") >= _FEWEST_TOP_LINES and b"\0" not in top[: top.find(b"\n")]

    def cut(self, wanted: int) -> LineRange | None:
        size = self._item_bytes
        count = min(wanted, -((self._at - self._file.size) // size), _MAX_RANGE_BYTES // size)
        if count <= 0:
            return None
        chunk = self._make(self._kind, self._name, self._file, self._at, count, size, self._is_aligned)
        self._at, self._is_aligned = self._at + count * size, False
        return chunk

    def skip(self, count: int) -> int:
        """Real lines, as a checkpoint counts them. Only before the first `cut`, and not after `seek`."""
        # In object storage each read is a request.
        size = min(max(count * self._item_bytes, BLOCK_BYTES), _MAX_RANGE_BYTES)
        data = whole_lines(self._file, self._name, self._at, self._at + size)
        if (lines := count_lines(_with_line_feeds(data))) > count:
            data, lines = data[: next(islice(_LINE_END.finditer(data), count - 1, None)).end()], count
        self._at += len(data)
        return lines

    def tell(self) -> Bookmark:
        return Bookmark(offset=self._at)

    def seek(self, offset: int, line: int) -> bool:
        """Only to the end of a range, since a line that a carriage return ends is not cut off by one."""
        if not line:
            self._at, self._is_aligned = offset, False
        return not line


def _with_line_feeds(data: bytes) -> bytes:
    data = without_returns(data)
    return data if data.endswith(b"\n") or not data else data + b"\n"


def line_start(file: SharedFile, start: int, stop: int) -> int:
    """The first place from `start` on that follows a line feed, or `stop` if that comes sooner."""
    size = _SEARCHED_BYTES
    while start < stop and (data := file.read(start - 1, min(start + size, stop) - 1)):
        if (found := data.find(b"\n")) >= 0:
            return start + found
        start, size = start + len(data), 2 * size
    return stop


def whole_lines(file: SharedFile, name: str, begin: int, stop: int) -> bytes:
    """From the start of a line at `begin` to the end of the last that starts before `stop`."""
    if begin >= (stop := min(stop, file.size)):
        return b""
    end = line_start(file, stop, limit := stop + MAX_LINE_BYTES)
    if end == limit and file.read(limit - 1, limit):
        start = begin + file.read(begin, stop).rfind(b"\n") + 1
        raise InputError(f"{name}, line {lines_before(file, start) + 1}: over {MAX_LINE_BYTES:,} bytes")
    return file.read(begin, end if end < limit else max(file.size, stop))
