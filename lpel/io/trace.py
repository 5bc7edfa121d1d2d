"""Traces: when records arrived and, if it is known, what each cost."""

from __future__ import annotations

import csv
import difflib
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from typing import TextIO

from lpel.errors import InputError, OptionError
from lpel.pace import Pace

FORMAT = 1
MAX_ROWS = 10_000_000
_MAX_LINE_CHARACTERS = 100_000
_MAX_TITLE_LINES = 50

_SEPARATORS = ",;\t|"
_VERSION = re.compile(r"#\s*ralpel trace,? format (\d+)")
STAGE_PREFIX = "stage:"


@dataclass(frozen=True)
class Trace:
    """Row k stands for `counts[k]` records, spread evenly from `times[k]` until the next row or `end`."""

    times: list[float]
    counts: list[int]
    end: float
    # Each row's relative cost per record.
    work: list[float] | None = None
    # For a recorded job: each row's seconds per record at top speed, by stage.
    stages: dict[str, list[float]] | None = None

    @property
    def records(self) -> int:
        return sum(self.counts)

    def faster(self, factor: float) -> Trace:
        if not (isinstance(factor, int | float) and 0 < factor < math.inf):
            raise OptionError(f"a trace's speed-up must be a positive number, not {factor!r}")
        return replace(self, times=[time / factor for time in self.times], end=self.end / factor)

    def pace(self) -> Pace:
        return Pace([*self.times, self.end], [0, *accumulate(self.counts)])


def read_trace(path: str | os.PathLike[str] | Trace) -> Trace:
    """A CSV file with the column `t`, in seconds: a row for each record or, with `count`, each interval."""
    if isinstance(path, Trace):
        return path
    try:
        # Only titles and the names of stages can be more than ASCII.
        with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
            return _Parser(file, os.fspath(path)).parse()
    except OSError as error:
        raise InputError(f"cannot read the trace {os.fspath(path)}: {error.strerror}") from None


def _stage_number(column: str) -> float:
    """Recorded stages are numbered, so their columns may be moved. Others stay in their order."""
    number = re.match(r"\d{1,9}\b", column.removeprefix(STAGE_PREFIX))
    return int(number[0]) if number else math.inf


class _Parser:
    def __init__(self, file: TextIO, name: str) -> None:
        self._file = file
        self._name = name
        self._line = 0
        self._separator = ","
        self._decimal_marks: set[str] = set()

    def parse(self) -> Trace:
        lines = self._lines()
        try:
            names = self._find_header(lines)
            columns = self._read_columns(names, csv.reader(lines, delimiter=self._separator))
        except csv.Error as error:
            raise self._error(str(error)) from None
        if not columns["t"] or not any(columns.get("count", [1])):
            raise InputError(f"the trace {self._name} has no arrivals")
        times = [time - columns["t"][0] for time in columns["t"]]
        counts = list(map(int, columns["count"])) if "count" in columns else [1] * len(times)
        # The last row is given the mean interval.
        end = times[-1] * len(times) / (len(times) - 1) if times[-1] else 1.0
        in_order = sorted((name for name in columns if name.startswith(STAGE_PREFIX)), key=_stage_number)
        stages = {name.removeprefix(STAGE_PREFIX): columns[name] for name in in_order}
        return Trace(times, counts, end, columns.get("work"), stages or None)

    def _lines(self) -> Iterator[str]:
        while line := self._file.readline(_MAX_LINE_CHARACTERS):
            self._line += 1
            if len(line) == _MAX_LINE_CHARACTERS or self._line > MAX_ROWS:
                raise self._error(f"over {MAX_ROWS:,} rows, or {_MAX_LINE_CHARACTERS:,} characters in one")
            if "\0" in line:
                raise self._error("this is not UTF-8 text; save the file as UTF-8")
            yield line

    def _find_header(self, lines: Iterator[str]) -> list[str]:
        for line in islice(lines, _MAX_TITLE_LINES):
            if (version := _VERSION.search(line)) and int(version[1]) > FORMAT:
                raise self._error(f"format {version[1]} is newer than this release reads")
            for self._separator in _SEPARATORS:
                names = [name.strip() for name in next(csv.reader([line], delimiter=self._separator), [])]
                if "t" in map(str.lower, names):
                    return [name if name.startswith(STAGE_PREFIX) else name.lower() for name in names]
        raise InputError(
            f"the trace {self._name}, line 1: no header with a column 't', such as 't,work' or 't,count'"
        )

    def _read_columns(self, names: list[str], rows: Iterator[list[str]]) -> dict[str, list[float]]:
        used = [name for name in names if name in ("t", "work", "count") or name.startswith(STAGE_PREFIX)]
        if len(set(used)) < len(used):
            raise self._error("a column is named twice")
        for name in sorted({"work", "count"} - set(used)):
            if near := difflib.get_close_matches(name, names, n=1, cutoff=0.85):
                raise self._error(f"the column {near[0]!r} would be ignored; call it {name!r}, or remove it")
        columns: dict[str, list[float]] = {name: [] for name in used}
        places = [(name, names.index(name), columns[name]) for name in used]
        times = columns["t"]
        for row in rows:
            if not "".join(row).strip():
                continue
            if "".join(row[len(names) :]).strip():
                raise self._error(f"{len(row)} values, but the header names {len(names)}")
            for name, place, column in places:
                column.append(self._number(name, row[place] if place < len(row) else ""))
            if len(times) > 1 and times[-1] < times[-2]:
                raise self._error(f"t goes back from {times[-2]:g} to {times[-1]:g}; sort the rows by time")
        return columns

    def _number(self, name: str, text: str) -> float:
        if self._separator != ",":
            text = self._with_decimal_point(name, text)
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not (math.isfinite(number) and (number >= 0 or name == "t")):
            raise self._error(f"{name} is {text!r}; write a plain number of 0 or more, such as 1234.5")
        if name == "count" and not (number.is_integer() and "." not in text.rstrip().removesuffix(".0")):
            raise self._error(f"count is {text!r}, which is not a whole number")
        return number

    def _with_decimal_point(self, name: str, text: str) -> str:
        """Beside another separator, a comma is a decimal mark, unless it could also mark thousands."""
        if not self._decimal_marks and re.fullmatch(r"\s*[1-9]\d{0,2},\d{3}\s*", text):
            return text
        self._decimal_marks.update(mark for mark in ",." if mark in text)
        if len(self._decimal_marks) > 1:
            raise self._error(
                f"{name} is {text!r}, and numbers here have both , and . so remove thousands marks"
            )
        return text.replace(",", ".")

    def _error(self, cause: str) -> InputError:
        return InputError(f"the trace {self._name}, line {self._line}: {cause}")
