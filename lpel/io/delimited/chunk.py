"""Rows of a CSV or TSV file on their way to a core."""

from __future__ import annotations

import csv
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from lpel.io.block import Reject
from lpel.io.chunk import MIN_TABLE_ITEMS, TextChunk
from lpel.io.delimited.cells import TOTALS, Cells, number
from lpel.io.delimited.layout import Layout
from lpel.io.splits import lines_before
from snet import Record
from snet.columns.records import column_of
from snet.model.labels import ALL, Labels
from snet.model.warning import warn

if TYPE_CHECKING:
    from snet.columns.table import Table


@dataclass
class CsvRows(TextChunk):
    is_columnar = True

    layout: Layout

    def items(self) -> list[bytes]:
        if self.layout.dialect.rows_are_lines(self.data):
            return super().items()
        return [self.data[start : end - 1] for start, end in pairwise(self._starts)]

    @cached_property
    def _starts(self) -> list[int]:
        dialect = self.layout.dialect
        return [0] if dialect.rows_are_lines(self.data) else [0, *dialect.row_ends(self.data)]

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        if table := self.table():
            return table.records(), 0
        records, blank = self.one_by_one(self._record, reject)
        self._warn_if_mixed(partial(column_of, records))
        return records, blank

    def table(self, needed: Labels = ALL) -> Table | None:
        # Each column has its own cost, which a few very wide rows do not repay.
        if self.count < max(MIN_TABLE_ITEMS, min(self.layout.width // 4, 256)):
            return None
        from lpel.io.delimited.columns import read_table

        if table := read_table(self.data, self.count, self.layout, needed):
            self._warn_if_mixed(lambda label: table.columns.get(label, ()))
        return table

    @cached_property
    def _lines_before(self) -> int:
        return lines_before(self.file, self.offset, at_returns=False) if self.file else 0

    def _warn_if_mixed(self, values_of: Callable[[str], Any]) -> None:
        for label, kind, *_ in self.layout.columns:
            if kind is None and str in (kinds := set(map(type, values_of(label)))) and kinds & {int, float}:
                warn(
                    f"{self.name}: {label!r} is empty in the first rows, and then has both numbers and text. "
                    "To read it all as text, pass types= or --types."
                )

    def _record(self, row: str) -> Record | None:
        dialect, columns = self.layout.dialect, self.layout.columns
        if not row.strip(dialect.delimiter + " \t\r"):
            return None
        try:
            is_plain = not (dialect.padded or '"' in row or "\r" in row)
            [cells] = [row.split(dialect.delimiter)] if is_plain else dialect.parse([row])
        except csv.Error as error:
            cause = "a stray carriage return" if "new-line" in str(error) else "a quote in the wrong place"
            raise ValueError(
                f"this row has {cause}. In a quoted cell, a quote is written twice; "
                "if quotes are ordinary text in this file, pass quotes=False or --no-quotes."
            ) from None
        if len(cells) < len(columns) or any(map(str.strip, cells[len(columns) :])):
            advice = " If the file has one column, pass a delimiter= that it lacks." * (len(columns) == 1)
            raise ValueError(
                f"this row has {len(cells)} cell{'s' * (len(cells) > 1)}, but the header has {len(columns)}, "
                f"from {columns[0].label!r} to {columns[-1].label!r}.{advice}"
            )
        if cells[0].lstrip("\ufeff") == columns[0].label and _repeats_header(cells, columns):
            return None
        if self.layout.totals != "keep" and (word := next(filter(None, map(str.strip, cells)), "")) in TOTALS:
            if self.layout.totals == "skip":
                return None
            raise ValueError(
                f"this looks like a row of totals, since it starts with {word!r}. To leave such rows out, "
                "pass totals='skip' or --totals skip; to read them as data, 'keep'."
            )
        return {column.label: column.value(cell) for column, cell in zip(columns, cells, strict=False)}


def _repeats_header(cells: list[str], columns: tuple[Cells, ...]) -> bool:
    """Files that were joined do. It could be data, though, unless it has a byte-order mark or puts a word
    among numbers."""
    if cells[1 : len(columns)] != [column.label for column in columns[1:]]:
        return False
    is_marked = cells[0].startswith("\ufeff")
    return is_marked or any(c.kind in (int, float) and number(c.label, c.decimal) is None for c in columns)
