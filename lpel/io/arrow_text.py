"""Turns a chunk of text into Arrow's columns, all on the calling thread."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lpel.io.json_rows import in_utf8
from snet.columns.conversion import arrow_of


def matches(data: bytes, pattern: str) -> bool:
    """Whether all of `data` matches, byte by byte. RE2 is many times as fast at this as Python's `re`."""
    return bool(pc.match_substring_regex(as_binary(data), rf"\A{pattern}\z")[0].as_py())


def as_binary(data: bytes) -> pa.Array:
    """An array of this one value."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int32))
    return pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])


def split(
    data: bytes, delimiter: str, width: int, *, quotes: bool, empty_is_null: bool
) -> Callable[[int], pa.Array] | None:
    """What gives a column as text, by its number. None unless `data` is UTF-8 and each row has `width` cells.

    With `quotes`, these must only ever enclose whole cells. Arrow's CSV reader would do, but it waits for a
    second thread on every call, which on a busy host takes longer than a batch may.
    """
    quotes = quotes and b'"' in data
    bounds = _cell_bounds(data, delimiter, width, quotes)
    if bounds is None:
        return None
    # Cells and what parts them take turns.
    pieces = pa.StringArray.from_buffers(len(bounds) - 1, pa.py_buffer(bounds), pa.py_buffer(data))
    has_doubled_quotes = quotes and b'""' in data

    @cache
    def column(number: int) -> pa.Array:
        cells = np.arange(2 * number, len(pieces), 2 * width, dtype=np.int64)
        text = pieces.take(arrow_of(cells, bounds[cells] != bounds[cells + 1] if empty_is_null else None))
        return pc.replace_substring(text, '""', '"') if has_doubled_quotes else text

    return column


def _cell_bounds(data: bytes, delimiter: str, width: int, quotes: bool) -> NDArray[np.int32] | None:
    """The start and the end of each cell in turn."""
    try:
        in_utf8(data)
    except UnicodeDecodeError:
        return None
    signs = np.frombuffer(data, np.uint8)
    is_bare = ~np.logical_xor.accumulate(signs == ord('"')) if quotes else True
    is_mark = (signs == ord(delimiter)) | (signs == ord("\n"))
    ends = np.flatnonzero(is_mark & is_bare if quotes else is_mark)
    ends_row = signs[ends] == ord("\n")
    if np.count_nonzero(ends_row) * width != len(ends) or not ends_row[width - 1 :: width].all():
        return None
    bounds = np.zeros(2 * len(ends), np.int32)
    bounds[2::2], bounds[1::2] = ends[:-1] + 1, ends
    if b"\r" in data:
        has_return = signs[ends[width - 1 :: width] - 1] == ord("\r")
        if np.count_nonzero(has_return) != np.count_nonzero((signs == ord("\r")) & is_bare):
            return None
        bounds[2 * width - 1 :: 2 * width] -= has_return
    if quotes:
        is_quoted = signs[bounds[::2]] == ord('"')
        bounds[::2] += is_quoted
        bounds[1::2] -= is_quoted
    return bounds


def spans(text: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.uint8]]:
    """Where each cell starts and ends among the characters, of which there is at least one."""
    _, offsets, characters = text.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return bounds[:-1], bounds[1:], np.frombuffer(characters[: bounds[-1]] if bounds[-1] else b"\0", np.uint8)
