"""Cuts JSON that is not one object to a line: an array of objects, or objects that are indented.

Each item is put on a line of its own as the text streams past, so that it is then read like JSON Lines.
"""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain

from lpel.errors import InputError
from lpel.io.chunk import Chunk, LineSplitter
from lpel.io.formats import JsonItems, JsonLines
from lpel.io.lines import Lines, without_returns

# Not every bracket: a log's first line may start with [INFO] or [2024-01-02].
ARRAY = re.compile(rb'\s*\[\s*(?:[\[{\]]|(?:-?[\d.]+|null|true|false|"[^"]*")\s*,)')
# An object that its line does not close, unless the next line starts another.
_INDENTED = re.compile(rb"\s*\{(?:[^\n]*[^}\s])?[ \t]*\n+[^{\n]")
_ENOUGH = re.compile(rb"\s*\S(?:[^\n]*\}[ \t]*\n|[^\n]*\n\s*\S)")
_ENOUGH_BYTES = 4096

_OPENS, _CLOSES, _COMMA, _QUOTE = 1, 2, 3, 4
_SIGNS = bytes(dict(zip(b'[{]},"', (1, 1, 2, 2, 3, 4), strict=True)).get(byte, 0) for byte in range(256))


def json_splitter(stream: io.BufferedReader, name: str, encoding: str, *, live: bool) -> LineSplitter:
    lines = _JsonText(stream, name, encoding, live=live)

    def chunk(name: str, encoding: str, first: int, count: int, data: bytes) -> Chunk:
        return (JsonLines if lines.unit == "line" else JsonItems)(name, encoding, first, count, data)

    return LineSplitter(lines, chunk)


def has_items(top: bytes) -> bool:
    """Whether a file that begins so is an array, or has indented objects."""
    start = without_returns(top.removeprefix(codecs.BOM_UTF8))[:_ENOUGH_BYTES]
    return bool(ARRAY.match(start) or _INDENTED.match(start))


class _JsonText(Lines):
    def _prepared(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        top = start = b""
        for piece in pieces:
            top += piece
            start = top.removeprefix(codecs.BOM_UTF8)[:_ENOUGH_BYTES]
            if len(top) >= _ENOUGH_BYTES or _ENOUGH.match(start):
                break
        pieces = chain([top], pieces)
        if has_items(start):
            self.unit, self._has_offsets = "item", False
            pieces = self._as_lines(pieces, in_array=bool(ARRAY.match(start)))
        yield from pieces

    def _as_lines(self, pieces: Iterator[bytes], *, in_array: bool) -> Iterator[bytes]:
        import numpy as np

        depth, in_text, held, items = 0, False, b"", 0
        for piece in pieces:
            # Like a line feed, a tab is space between values and a fault inside text.
            bare = piece = (held + piece).replace(b"\n", b"\t")
            if b"\\" in piece:
                bare = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            held = b"\\" * bare.endswith(b"\\")
            text = np.frombuffer(piece, np.uint8, len(piece) - len(held)).copy()
            signs = np.frombuffer(bare.translate(_SIGNS), np.uint8)
            places = np.flatnonzero(signs != 0)
            is_quote = signs[places] == _QUOTE
            is_inside = np.logical_xor.accumulate(is_quote) ^ in_text
            in_text = bool(is_inside[-1]) if len(places) else in_text
            places = places[~(is_inside | is_quote)]
            signs = signs[places]
            depths = depth + np.cumsum((signs == _OPENS).astype(np.int32) - (signs == _CLOSES))
            depth = int(depths[-1]) if len(places) else depth
            ends = places[depths == 0]
            starts = places[(depths == 1) & (signs == _OPENS)]
            strays = places[depths < 0]
            if in_array:
                strays = np.concatenate(
                    [strays, ends[text[ends] != ord("]")], starts[text[starts] != ord("[")]]
                )
                ends = np.concatenate([ends, places[(depths == 1) & (signs == _COMMA)]])
            if len(strays):
                item, sign = items + np.count_nonzero(ends < strays.min()) + 1, chr(text[strays.min()])
                raise InputError(f"{self.name}, item {item}: a {sign!r} stands outside the array or object")
            if in_array:
                text[starts], text[ends] = ord(" "), ord("\n")
            else:
                # Objects that have lost their array still have its commas.
                text[ends[text[ends] == ord(",")]] = ord(" ")
                ends = ends[text[ends] != ord(" ")]
                text = np.insert(text, ends + 1, ord("\n"))
            items += len(ends)
            yield text.tobytes()
        if depth or in_text:
            opened = "quote" if in_text else "bracket"
            raise InputError(
                f"{self.name}, item {items + 1}: the file ends before a {opened} is closed. Is it cut short?"
            )
