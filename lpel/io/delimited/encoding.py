"""Turns records into rows on the cores. Which columns the file has is for its sink to say."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Number
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec

from lpel.io.compression import Codec
from lpel.io.delimited.cells import FORMULA
from lpel.io.formats import JSON_ERRORS, explain_unwritable, plain_value, to_json, to_json_lines, to_utf8
from lpel.io.sink import TableEncoder
from snet import Record
from snet.columns.records import column_of, labels_of
from snet.columns.rows import Rows as RecordRows
from snet.columns.rows import rows_of

if TYPE_CHECKING:
    from snet.columns.table import Table

_FORMULA = re.compile(FORMULA)
# Among cells that each follow a line feed: one that may need a mark or quotes for how it starts.
_SUSPECT_START = re.compile(r"\n['=+\-@\t ]")
# The same for a string in JSON. Most are nowhere in a batch, which is quick to see.
_SUSPECT_STRINGS = [(sign, bytes([ord('"'), sign])) for sign in b"'=+-@ "]
_ORDINARY = bytes(set(range(256)) - set(b"[]{,\\"))
_NUMBERS = frozenset({int, float, bool, type(None)})


class Rows(msgspec.Struct, array_like=True):
    """A batch, in the columns that it has itself."""

    labels: list[str]
    # How many of them its first record has.
    first_width: int
    count: int
    # Cells that were marked so as to stay text.
    marked: int
    # Compressed if the file is.
    data: memoryview


@dataclass(frozen=True)
class CsvEncoder(TableEncoder):
    delimiter: str
    codec: Codec | None
    # The file's columns, if the user has fixed them.
    labels: list[str] | None
    marks_formulas: bool

    def __call__(self, records: list[Record]) -> bytes:
        first = self.labels or (list(records[0]) if records else [])
        if len(first) > 1 and (self.labels or set(map(len, records)) == {len(first)}):
            with contextlib.suppress(KeyError):
                if data := self._simple(map(itemgetter(*first), records), len(first), len(records)):
                    return self._batch(first, len(first), len(records), 0, data)
        labels = self.labels or labels_of(records)
        try:
            marked, data = self._careful([column_of(records, label) for label in labels], len(records))
        except JSON_ERRORS:
            explain_unwritable(records)
            raise
        return self._batch(labels, len(first), len(records), marked, data)

    def encode_table(self, table: Table) -> bytes:
        return self.encode_rows(rows_of(table)) if len(table) else self([])

    def encode_rows(self, slices: Iterable[RecordRows], without: tuple[str, ...] = ()) -> bytes:
        labels, parts, count, marked = self.labels or [], [], 0, 0
        for rows in slices:
            labels = self.labels or [label for label in rows.labels if label not in without]
            for lacking in set(labels).difference(rows.labels):
                rows = rows.with_label(lacking, None)
            if (data := self._simple(rows.tuples(labels), len(labels), len(rows.items))) is None:
                try:
                    own_marked, data = self._careful(list(map(rows.column, labels)), len(rows.items))
                except JSON_ERRORS:
                    explain_unwritable(rows.records())
                    raise
                marked += own_marked
            parts.append(data)
            count += len(rows.items)
        return self._batch(labels, len(labels), count, marked, b"".join(parts))

    def header(self, labels: list[str]) -> tuple[bytes, int]:
        """The row of labels, and how many of them were marked."""
        cells, marked = self._cells(labels)
        return self._packed(to_utf8([self.delimiter.join(cells)])), marked

    def rows(self, rows: Iterable[Sequence[str]], width: int) -> bytes:
        """Cells that have been parsed, written again."""
        return self._packed(self._lines((map(self._quoted, row) for row in rows), width))

    def _simple(self, rows: Iterable[tuple[Any, ...]], width: int, count: int) -> bytes | None:
        """Rows in which no cell needs care are their JSON arrays, less the brackets and quotes."""
        try:
            text = to_json_lines(rows)
        except JSON_ERRORS:
            return None
        delimiter = self.delimiter.encode()
        signs = text.translate(None, _ORDINARY.replace(delimiter, b""))
        if signs != (b"[" + b"," * (width - 1) + b"]") * count or not (count and width):
            return None
        if text.rfind(b"null") >= 0 or text.rfind(b'[""') >= 0:
            return None
        if any(sign in text and text.rfind(start) >= 0 for sign, start in _SUSPECT_STRINGS):
            return None
        return text.translate(bytes.maketrans(b",", delimiter), b'[]"')

    def _careful(self, columns: list[list[Any]], count: int) -> tuple[int, bytes]:
        """How many cells were marked, and the rows."""
        cells = list(map(self._cells, columns))
        rows = zip(*(texts for texts, _ in cells), strict=True) if cells else [()] * count
        return sum(marked for _, marked in cells), self._lines(rows, len(columns))

    def _batch(self, labels: list[str], first_width: int, count: int, marked: int, data: bytes) -> bytes:
        return msgspec.msgpack.encode(
            Rows(list(map(str, labels)), first_width, count, marked, memoryview(self._packed(data)))
        )

    def _lines(self, rows: Iterable[Iterable[str]], width: int) -> bytes:
        lines, blank = list(map(self.delimiter.join, rows)), self.delimiter * (width - 1)
        # Without quotes, a record that has only None would be read as a blank row.
        return to_utf8(
            ['""' + line if line == blank else line for line in lines] if blank in lines else lines
        )

    def _packed(self, data: bytes) -> bytes:
        return self.codec.compress(data) if self.codec else data

    def _cells(self, values: list[Any]) -> tuple[list[str], int]:
        types = set(map(type, values))
        if types and types <= _NUMBERS:
            text = to_json(values)[1:-1]
            if "null" not in text:
                return text.split(","), 0
            return [
                _text(v) if cell == "null" else cell for cell, v in zip(text.split(","), values, strict=True)
            ], 0
        if types <= {str, type(None)}:
            texts = [value or "" for value in values] if len(types) > 1 or str not in types else values
            joined = "\n" + "\n".join(texts)
            is_plain = not any(sign in joined for sign in (self.delimiter, '"', "\r"))
            if is_plain and joined.count("\n") == len(texts) and not _SUSPECT_START.search(joined):
                return texts, 0
        cells, marked = [], 0
        for value in values:
            text = _text(value)
            if self.marks_formulas and _FORMULA.match(text) and not isinstance(value, Number):
                text, marked = "'" + text, marked + 1
            cells.append(self._quoted(text))
        return cells, marked

    def _quoted(self, text: str) -> str:
        if self.delimiter in text or '"' in text or "\n" in text or "\r" in text or text[:1] in (" ", "\t"):
            return '"' + text.replace('"', '""') + '"'
        return text


def _text(value: Any) -> str:
    """Text as it is; anything else as in JSON, but without quotes round a date or the like."""
    if type(value) is str:
        return value
    if value is None:
        return ""
    text = to_json(value)
    if text == "null":  # NaN, an infinity, or a library's own missing value.
        return str(float(value)) if isinstance(plain_value(value), float) else ""
    return msgspec.json.decode(text, type=str) if text.startswith('"') else text
