"""Cuts a stream of text into chunks of whole lines, without looking at each line."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from lpel.errors import InputError, OptionError
from lpel.io.bookmark import Bookmark
from lpel.io.compression import DAMAGE

MAX_LINE_BYTES = 64_000_000

_READ_BYTES = 1 << 20
# Each read allocates all that it asks for, and a pipe seldom has more than this.
_LIVE_READ_BYTES = 1 << 16
_MAX_CHUNK_BYTES = 8 << 20
# Copies of so much stay in the CPU's cache.
_COUNTED_BYTES = 1 << 16
_KEPT_BYTE = re.compile(rb"\xed[\xb2\xb3][\x80-\xbf]")
_NOT_TEXT = [
    (re.compile(rb"PAR1\x15"), "Parquet. Pass format='parquet' or --input-format parquet."),
    (re.compile(rb"PK\x03\x04"), "a ZIP archive or a workbook. Unpack it, or save it as CSV."),
]
_LINE_END = re.compile(rb"\r*\n|\r")


class Lines:
    """Gives UTF-8 in which every line ends in a line feed. Its items are lines, unless `_ends` says more.

    With `keep_crlf`, carriage returns stay, unless the first line ends in one alone.
    """

    # What errors count.
    unit = "line"

    def __init__(
        self, stream: io.BufferedReader, name: str, encoding: str, *, live: bool, keep_crlf: bool = False
    ) -> None:
        self.name = name
        self.encoding = encoding
        self.live = live
        # The number of the line at which the next chunk starts.
        self.line = 1
        self._stream = stream
        self._line_ends = _LineEnds(keep_crlf, live)
        self._pieces = self._prepared(self._text())
        self._buffer = b""
        self._at = 0
        self._item_bytes = 64.0
        # Whether what it has read and not yet cut is just as in a file, once no whole item is left of that.
        self._has_offsets = _is_utf8(encoding) and is_seekable(stream)
        self._added_bytes = 0
        # The last item whose place is known: its offset and line, and how many were cut from it on.
        self._known, self._since = (0, 0), 0

    @property
    def offset(self) -> int:
        """Of the next item, if no line end that it holds has been changed."""
        return self._stream.tell() + self._added_bytes - (len(self._buffer) - self._at)

    def tell(self) -> Bookmark:
        return Bookmark(offset=self._known[0], line=self._known[1], items=self._since)

    def seek(self, offset: int, line: int) -> bool:
        """To a place that `tell` gave. False for the end of a range, where the line's number is unknown."""
        if line:
            # From the line end before it, which may be half of a pair, and which makes an empty item.
            self._stream.seek(offset - 1)
            self._pieces, self._buffer, self._at, self._added_bytes = self._text(), b"", 0, 0
            self.cut(1)
            self.line, self._known, self._since = line, (offset, line), 0
        return bool(line)

    def count_from_here(self) -> None:
        """What has been cut was a header, and not items."""
        self._known, self._since = (0, 0), 0

    def cut(self, wanted: int) -> tuple[int, int, bytes]:
        """The first line's number, the number of items, and their bytes. No items means the end.

        There are fewer than `wanted` only at the end, if they are large, or if a live stream has no more yet.
        """
        first, count, size = self.line, 0, 0
        parts = []
        while count < wanted and size < _MAX_CHUNK_BYTES:
            end, items, lines = self._ends(wanted - count)
            if items:
                parts.append(memoryview(self._buffer)[self._at : end])
                count, size = count + items, size + end - self._at
                self._at, self.line, self._since = end, self.line + lines, self._since + items
            elif (count and self.live) or not self._read_on():
                break
        return first, count, b"".join(parts)

    def _read_on(self) -> bool:
        is_known = self._has_offsets and self._at and not self._line_ends.has_given_up
        offset = self.offset if is_known else 0
        if (has_more := self._fill()) and offset:
            self._known, self._since = (offset, self.line), 0
        return has_more

    def _text(self) -> Iterator[bytes]:
        size = _LIVE_READ_BYTES if self.live else _READ_BYTES
        return self._line_ends.converted(_in_utf8(self._stream, self.encoding, size))

    def _prepared(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        return pieces

    def _ends(self, wanted: int) -> tuple[int, int, int]:
        """Where up to `wanted` whole items in the buffer end, and how many items and lines that is."""
        buffer, end, count = self._buffer, self._at, 0
        while count < wanted:
            reach = end + int((wanted - count) * self._item_bytes * 0.95)
            stop = buffer.rfind(b"\n", end, reach) + 1 or buffer.find(b"\n", end) + 1
            if not stop:
                break
            found = count_lines(buffer, end, stop)
            self._item_bytes = (stop - end) / found
            if count + found <= wanted:
                end, count = stop, count + found
        return end, count, count

    def _fill(self) -> bool:
        """Read on to at least one more line end. False at the end of the stream."""
        parts = [self._buffer[self._at :]]
        open_bytes = len(parts[0]) - parts[0].rfind(b"\n") - 1
        for piece in self._guarded_pieces():
            parts.append(piece)
            end = piece.find(b"\n")
            open_bytes += len(piece) if end < 0 else end
            if open_bytes > MAX_LINE_BYTES:
                line = self.line + parts[0].count(b"\n")
                raise InputError(f"{self.name}, {self.unit} {line}: over {MAX_LINE_BYTES:,} bytes")
            if end >= 0:
                break
        else:
            if not open_bytes:
                return False
            parts.append(b"\n")
            self._added_bytes = 1
        is_first = not self._buffer
        self._buffer, self._at = b"".join(parts), 0
        if is_first:
            # The byte-order mark that Windows editors write is not part of the first line.
            self._buffer = self._buffer.removeprefix(codecs.BOM_UTF8)
            if other := next((kind for start, kind in _NOT_TEXT if start.match(self._buffer)), None):
                raise InputError(f"{self.name} is not text, but {other}")
            # UTF-16 without such a mark is also valid UTF-8, with a NUL after every letter.
            if b"\0" in self._buffer[: self._buffer.find(b"\n")]:
                raise InputError(f"{self.name}, line 1: {not_text(self.encoding)}")
        return True

    def _guarded_pieces(self) -> Iterator[bytes]:
        try:
            while (piece := next(self._pieces, None)) is not None:
                yield piece
        except (*DAMAGE, UnicodeError) as error:
            raise InputError(f"{self.name}, at or after {self.unit} {self.line}: {error}") from None


class _LineEnds:
    """Apart from `Lines`, whose buffer would otherwise be in a cycle, and outlive the reading of its file."""

    def __init__(self, keep_crlf: bool, live: bool) -> None:
        self._keeps_crlf = keep_crlf
        self._live = live
        # Whether it was to keep carriage returns, but the first line ends in one alone.
        self.has_given_up = False

    def converted(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        if self._keeps_crlf:
            top = bytearray()
            for piece in pieces:
                top += piece
                # A line feed may yet follow a carriage return, but a pipe is not waited for.
                seen = piece if self._live else top[-len(piece) - 1 :].rstrip(b"\r")
                if _LINE_END.search(seen) or len(top) > MAX_LINE_BYTES:
                    break
            pieces = chain([bytes(top)], pieces)
            if (first_end := _LINE_END.search(top)) and first_end[0] != b"\r":
                yield from pieces
                return
            self.has_given_up = True
        after_return = False
        for piece in pieces:
            rest = piece.removeprefix(b"\n") if after_return else piece
            after_return = piece.endswith(b"\r")
            yield without_returns(rest)


def not_text(encoding: str) -> str:
    return (
        f"this is not {encoding} text. "
        "Name the file's encoding, such as cp1252 or utf-16, with encoding= or --encoding."
    )


def encoding_named(name: str) -> str:
    """Python's own name for it."""
    try:
        b"a".decode(name, "replace")
    except LookupError:
        raise OptionError(f"unknown encoding {name!r}") from None
    return codecs.lookup(name).name


def as_utf8(data: bytes, encoding: str) -> bytes:
    """Whole lines. Bad bytes go on as invalid UTF-8, as they do in a stream."""
    return b"".join(_in_utf8(io.BytesIO(data), encoding))


def escaped(line: bytes) -> str:
    """With an escape for each byte that was not of the file's encoding."""
    return _KEPT_BYTE.sub(
        lambda kept: b"\\x%02x" % (ord(kept[0].decode(errors="surrogatepass")) & 255), line
    ).decode(errors="backslashreplace")


def is_seekable(stream: io.BufferedReader) -> bool:
    """Not if it is decompressed, where seeking reads all that is before."""
    return isinstance(getattr(stream, "raw", None), io.RawIOBase) and stream.seekable()


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def _in_utf8(stream: Any, encoding: str, size: int = _READ_BYTES) -> Iterator[bytes]:
    pieces = iter(lambda: stream.read1(size), b"")
    if _is_utf8(encoding):
        return pieces
    # Bad bytes go on as invalid UTF-8, so that the core which finds them can name their line.
    texts = codecs.iterdecode(pieces, encoding, "surrogateescape")
    return (text.encode("utf-8", "surrogatepass") for text in texts)


def without_returns(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def count_lines(data: bytes, start: int = 0, stop: int | None = None) -> int:
    """Twice as fast as `count` on lines of a usual length, since `replace` finds them with `memchr`."""
    stop = len(data) if stop is None else stop
    if stop - start < 1024 or data.count(b"\n", start, start + 1024) > 8:
        return data.count(b"\n", start, stop)
    blocks = (data[at : min(at + _COUNTED_BYTES, stop)] for at in range(start, stop, _COUNTED_BYTES))
    return stop - start - sum(len(block.replace(b"\n", b"")) for block in blocks)
