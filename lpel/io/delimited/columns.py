"""Parses rows with Arrow. Its result is that of `Cells.value`, which takes over wherever it might not be."""

from __future__ import annotations

import contextlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lpel.io.arrow_text import matches, spans, split
from lpel.io.delimited.cells import EXACT_IN_FLOAT, FORMULA, OPEN, TOTALS, Cells
from lpel.io.delimited.layout import Layout
from lpel.io.delimited.rows import Dialect
from snet.columns.conversion import arrow_of
from snet.columns.table import ARROW_TYPES, Column, Table
from snet.model.labels import ALL, Labels

_SIGNS = {int: b"0123456789-", float: b"0123456789-+.eE"}
_STARTS_TOTAL = np.isin(np.arange(256), [ord(word[0]) for word in (*TOTALS, " ")])


def read_table(data: bytes, layout: Layout, needed: Labels = ALL) -> Table | None:
    """None unless each row is a record. Columns that are not `needed` are only checked."""
    text_at, width = _read_texts(data, layout), layout.width
    if text_at is None or _may_have_blank_rows(map(text_at, range(width)), count := len(text_at(0))):
        return None
    # A later file's header, where files were joined. One byte is much quicker to look for than four.
    if data.find(b"\xef") >= 0 and (data.startswith(BOM_UTF8) or b"\n" + BOM_UTF8 in data):
        return None
    if layout.totals != "keep" and _may_have_totals(map(text_at, range(width))):
        return None
    if any(text_at(number).null_count < count for number in range(len(layout.columns), width)):
        return None
    try:
        # Any cell will do as text.
        columns = {
            cells.label: _column(text_at(number), cells)
            for number, cells in enumerate(layout.columns)
            if cells.label in needed or cells.kind is not str
        }
    except ValueError:
        return None
    return Table({label: columns[label] for label in needed.among(columns)}, count)


def end_of_rows(lines: bytes) -> int:
    """Where the last whole row ends, if quotes only enclose whole cells, as `read_table` requires."""
    end, quotes = len(lines), np.count_nonzero(np.frombuffer(lines, np.uint8) == ord('"'))
    while quotes % 2:
        start = lines.rfind(b"\n", 0, lines.rfind(b'"', 0, end)) + 1
        end, quotes = start, quotes - lines.count(b'"', start, end)
    return end


def _read_texts(data: bytes, layout: Layout) -> Callable[[int], pa.Array] | None:
    dialect = layout.dialect
    if dialect.quotes and b'"' in data and not _well_quoted(data, dialect):
        return None
    text_at = split(data, dialect.delimiter, layout.width, quotes=dialect.quotes, empty_is_null=True)
    return cache(lambda number: _unpadded(text_at(number))) if text_at and dialect.padded else text_at


def _unpadded(text: pa.Array) -> pa.Array:
    starts, ends, _ = spans(bare := pc.ascii_trim(text, " "))
    return bare.take(arrow_of(np.arange(len(bare)), starts != ends))


def _well_quoted(data: bytes, dialect: Dialect) -> bool:
    """Whether quotes only ever enclose whole cells."""
    mark = rf"\x{ord(dialect.delimiter):02x}"
    quoted = "" if dialect.padded else '"(?:[^"]|"")*"|'
    return matches(data, rf'(?:(?:{quoted}[^"{mark}\r\n]*)(?:{mark}|\r?\n))*')


def _may_have_blank_rows(texts: Iterable[pa.Array], count: int) -> bool:
    suspects = np.ones(count, bool)
    for text in texts:
        starts, ends, characters = spans(text)
        suspects &= (starts == ends) | (characters.take(starts, mode="clip") <= ord(" "))
        if not suspects.any():
            return False
    return True


def _may_have_totals(texts: Iterable[pa.Array]) -> bool:
    for text in texts:
        starts, _, characters = spans(text)
        suspects = _STARTS_TOTAL[characters.take(starts, mode="clip")]
        words = pc.utf8_trim_whitespace(text.filter(arrow_of(suspects))) if suspects.any() else None
        if words is not None and not TOTALS.isdisjoint(words.unique().to_pylist()):
            return True
        if not text.null_count:
            break
    return False


def _column(text: pa.Array, cells: Cells) -> Column:
    """Raises ValueError if a row may be malformed, or a repeated header."""
    if cells.kind is str:
        starts, _, characters = spans(text)
        if (characters.take(starts, mode="clip") == ord("'")).any():
            return pc.replace_substring_regex(text, f"^'({FORMULA})", r"\1")
        return text
    if cells.kind in _SIGNS and (numbers := _plain_numbers(text, cells)) is not None:
        return numbers
    # Each distinct cell is read once. A function of the user's may give values that must not be shared.
    if cells.kind is not None and cells.kind not in ARROW_TYPES:
        return [cells.value(cell or "") for cell in text.to_pylist()]
    encoded = text.dictionary_encode(null_encoding="encode")
    values = [cells.value(cell or "") for cell in encoded.dictionary.to_pylist()]
    return [values[index] for index in encoded.indices.to_pylist()]


def _plain_numbers(text: pa.Array, cells: Cells) -> pa.Array | None:
    """The column as numbers, if every cell is written in the simplest way."""
    kind: Any = cells.kind
    starts, ends, characters = spans(text)
    if cells.decimal in (",", OPEN) and (characters == ord(".")).any():
        return None
    if cells.decimal == ",":
        text = pc.replace_substring(text, ",", ".")
        starts, ends, characters = spans(text)
    if characters[: ends[-1]].tobytes().translate(None, _SIGNS[kind]):
        return None
    firsts = characters.take(starts, mode="clip")
    digits = starts + (firsts == ord("-"))
    zeros = np.flatnonzero((characters.take(digits, mode="clip") == ord("0")) & (digits + 1 < ends))
    after_zeros = characters[digits[zeros] + 1]
    if (firsts == ord("+")).any() or ((after_zeros >= ord("0")) & (after_zeros <= ord("9"))).any():
        return None
    with contextlib.suppress(pa.ArrowInvalid):
        numbers = text.cast(ARROW_TYPES[kind])
        if kind is int or (pc.max(pc.abs(numbers)).as_py() or 0) < EXACT_IN_FLOAT:
            return numbers
    return None
