"""Rows of a CSV or TSV file on their way to a core."""

from __future__ import annotations

import contextlib
import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any

from lpel.io.block import Reject
from lpel.io.chunk import MIN_TABLE_ITEMS, TextChunk
from lpel.io.delimited.cells import TOTALS, Cells, number
from lpel.io.delimited.layout import Layout
from lpel.io.lines import count_lines
from lpel.io.splits import lines_before
from snet import Record
from snet.columns.records import column_of
from snet.columns.rows import Irregular, Rows, rows_of
from snet.columns.table import Table, concatenated
from snet.model.labels import ALL, Labels
from snet.model.warning import warn

# So much is parsed at once, to stay in the CPU's cache. Wide rows take more, for each column has its cost.
_PARSED_BYTES, _PARSED_ROWS = 1 << 20, 1024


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
        return [0] if dialect.rows_are_lines(self.data) else [0, *dialect.all_row_ends(self.data)]

    def may_have_blanks(self) -> bool:
        """An empty row, a header that is repeated, or a row of totals that is skipped."""
        mark, label = re.escape(self.layout.dialect.delimiter), re.escape(self.layout.columns[0].label)
        header = '(?:\ufeff|[ "])*' + label.replace('"', '"+') + rf'[ "\r]*[{mark}\n]'
        pattern = rf"\n(?:[{mark} \t\r]*+\n|{header})".encode()
        return self.layout.totals == "skip" or bool(re.search(pattern, b"\n" + self.data))

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        """A row that needs a closer look slows only those near it."""
        if len(self.data) > 2 * _PARSED_BYTES and self.count > 2 * _PARSED_ROWS:
            return self._in_steps(max(self.count * _PARSED_BYTES // len(self.data), _PARSED_ROWS), reject)
        if table := self.table():
            return table.records(), 0
        records, blank = self.one_by_one(self._record, reject)
        self._warn_if_mixed(partial(column_of, records))
        return records, blank

    def table(self, needed: Labels = ALL) -> Table | None:
        with contextlib.suppress(Irregular):
            return concatenated(list(self._tables(needed))) if self._repays_columns else None
        return None

    def rows(self, needed: Labels) -> Iterator[Rows] | None:
        return chain.from_iterable(map(rows_of, self._tables(needed))) if self._repays_columns else None

    def _in_steps(self, step: int, reject: Reject) -> tuple[list[Record], int]:
        records, blank, first = [], 0, self.first
        for start in range(0, self.count, step):
            stop = min(start + step, self.count)
            data = self.data[self._start_of(start) : self._start_of(stop)]
            own, own_blank = replace(self, first=first, count=stop - start, data=data).records(reject)
            records += own
            blank, first = blank + own_blank, first + count_lines(data)
        return records, blank

    @property
    def _repays_columns(self) -> bool:
        """Each column has its own cost, which a few very wide rows do not repay."""
        return self.count >= max(MIN_TABLE_ITEMS, min(self.layout.width // 4, 256))

    def _tables(self, needed: Labels) -> Iterator[Table]:
        """Raises `Irregular` at a block in which some row is no record."""
        from lpel.io.delimited.columns import end_of_rows, read_table

        data, start = self.data, 0
        size = max(_PARSED_BYTES, _PARSED_ROWS * len(data) // self.count)
        while start < len(data):
            stop = data.find(b"\n", start + size) + 1 or len(data)
            block = data[start:stop]
            if self.layout.dialect.quotes and b'"' in block and stop < len(data):
                block = block[: end_of_rows(block)] or data[start:]
            if (table := read_table(block, self.layout, needed)) is None:
                raise Irregular
            self._warn_if_mixed(partial(_values_in, table))
            start += len(block)
            yield table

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
            if "new-line" in str(error):
                raise ValueError(
                    "this row has a stray carriage return. If the file mixes line ends, save it again."
                ) from None
            raise ValueError(
                "this row has a quote in the wrong place. In a quoted cell, a quote is written twice; "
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


def _values_in(table: Table, label: str) -> Any:
    return table.columns.get(label, ())


def _repeats_header(cells: list[str], columns: tuple[Cells, ...]) -> bool:
    """Files that were joined do. It could be data, though, unless it has a byte-order mark or puts a word
    among numbers."""
    if cells[1 : len(columns)] != [column.label for column in columns[1:]]:
        return False
    is_marked = cells[0].startswith("\ufeff")
    return is_marked or any(c.kind in (int, float) and number(c.label, c.decimal) is None for c in columns)
