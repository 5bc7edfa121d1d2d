"""Arrow's tools for a stretch of text, all on the calling thread."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from snet.columns.table import unchunked


def matches(data: bytes, pattern: str) -> bool:
    """Whether all of `data` matches, byte by byte. RE2 is many times as fast at this as Python's `re`."""
    return bool(pc.match_substring_regex(pa.scalar(data), rf"\A{pattern}\z").as_py())


def split(
    data: bytes, delimiter: str, width: int, wanted: Iterable[int], *, quotes: bool, empty_is_null: bool
) -> list[pa.Array] | None:
    """The `wanted` columns as text. None unless `data` is UTF-8 and each row has `width` cells."""
    names, kept = [str(n) for n in range(width)], [str(n) for n in wanted]
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, column_names=names, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char=quotes and '"',
                newlines_in_values=quotes,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(
                include_columns=kept,
                column_types=dict.fromkeys(kept, pa.string()),
                null_values=[""],
                strings_can_be_null=empty_is_null,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return list(map(unchunked, table.columns))


def spans(text: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.uint8]]:
    """Where each cell starts and ends among the characters, of which there is at least one."""
    _, offsets, characters = text.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return bounds[:-1], bounds[1:], np.frombuffer(characters[: bounds[-1]] if bounds[-1] else b"\0", np.uint8)
