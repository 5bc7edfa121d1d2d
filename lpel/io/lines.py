"""Cuts a stream of text into chunks of whole lines, without looking at each line."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

from lpel.errors import InputError, OptionError
from lpel.io.compression import DAMAGE

MAX_LINE_BYTES = 64_000_000

_READ_BYTES = 1 << 20
# Each read allocates all that it asks for, and a pipe seldom has more than this.
_LIVE_READ_BYTES = 1 << 16
_MAX_CHUNK_BYTES = 8 << 20
# Copies of so much stay in the CPU's cache.
_COUNTED_BYTES = 1 << 16
_KEPT_BYTE = re.compile(rb"\xed[\xb2\xb3][\x80-\xbf]")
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
        pieces = _in_utf8(stream, encoding, _LIVE_READ_BYTES if live else _READ_BYTES)
        self._pieces = self._prepared(_with_line_feeds(pieces, keep_crlf))
        self._buffer = b""
        self._at = 0
        self._item_bytes = 64.0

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
                self._at, self.line = end, self.line + lines
            elif (count and self.live) or not self._fill():
                break
        return first, count, b"".join(parts)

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
        is_first = not self._buffer
        self._buffer, self._at = b"".join(parts), 0
        if is_first:
            # The byte-order mark that Windows editors write is not part of the first line.
            self._buffer = self._buffer.removeprefix(codecs.BOM_UTF8)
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


def _in_utf8(stream: Any, encoding: str, size: int = _READ_BYTES) -> Iterator[bytes]:
    pieces = iter(lambda: stream.read1(size), b"")
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return pieces
    # Bad bytes go on as invalid UTF-8, so that the core which finds them can name their line.
    texts = codecs.iterdecode(pieces, encoding, "surrogateescape")
    return (text.encode("utf-8", "surrogatepass") for text in texts)


def _with_line_feeds(pieces: Iterator[bytes], keep_crlf: bool) -> Iterator[bytes]:
    after_return = False
    for piece in pieces:
        if keep_crlf and (first_end := _LINE_END.search(piece)):
            if first_end[0] != b"\r":
                yield piece
                yield from pieces
                return
            keep_crlf = False
        rest = piece.removeprefix(b"\n") if after_return else piece
        after_return = piece.endswith(b"\r")
        yield without_returns(rest)


def without_returns(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def count_lines(data: bytes, start: int = 0, stop: int | None = None) -> int:
    """Twice as fast as `count` on lines of a usual length, since `replace` finds them with `memchr`."""
    stop = len(data) if stop is None else stop
    if stop - start < 1024 or data.count(b"\n", start, start + 1024) > 8:
        return data.count(b"\n", start, stop)
    blocks = (data[at : min(at + _COUNTED_BYTES, stop)] for at in range(start, stop, _COUNTED_BYTES))
    return stop - start - sum(len(block.replace(b"\n", b"")) for block in blocks)
