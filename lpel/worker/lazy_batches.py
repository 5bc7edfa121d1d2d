"""Reads a chunk for an operator that takes records, without making them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable

from lpel.io.chunk import Chunk
from lpel.io.formats import JsonLines
from lpel.io.line_ranges import LineRange
from snet.columns.rows import Irregular, Rows, table_of
from snet.engine.lazy_records import ColumnRecords, JsonRecords
from snet.model.labels import Labels

# A scan passes over numbers and nesting that Python would refuse. Only a long line can have those.
_LONG_BYTES, _MOST_BRACKETS = 1000, 500
_HUGE_NUMBER = re.compile(rb"(?<!\d)\d{640}")


def in_columns(slices: Iterable[Rows]) -> ColumnRecords:
    table = table_of(slices)
    return ColumnRecords(table.columns, len(table))


def in_lines(chunk: Chunk, scanned: Labels) -> JsonRecords | None:
    """If it is JSON Lines, and every line is an object with the same of the `scanned` labels."""
    if not (scanned.is_finite and (chunk.kind if type(chunk) is LineRange else type(chunk)) is JsonLines):
        return None
    text = chunk.counted()
    assert isinstance(text, JsonLines)
    with contextlib.suppress(Irregular):
        if (slices := text.rows(scanned)) is not None:
            records = JsonRecords(text.data, text.count, in_columns(slices))
            if max(map(len, records.lines)) < _LONG_BYTES or all(map(_is_tame, records.lines)):
                return records
    return None


def _is_tame(line: bytes) -> bool:
    if len(line) < _LONG_BYTES:
        return True
    return line.count(b"[") + line.count(b"{") < _MOST_BRACKETS and not _HUGE_NUMBER.search(line)
