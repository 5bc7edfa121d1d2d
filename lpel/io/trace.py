"""Traces: when records arrived and, if it is known, what each cost."""

from __future__ import annotations

import io
import math
import os
import re
import sys
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from lpel.errors import InputError, OptionError
from lpel.io.block import refuse
from lpel.io.compression import DAMAGE, decompressed
from lpel.io.delimited.cells import Kind
from lpel.io.delimited.chunk import CsvRows
from lpel.io.delimited.layout import Layout, read_layout
from lpel.io.delimited.options import CsvOptions
from lpel.io.delimited.rows import Rows
from lpel.pace import Pace

FORMAT = 1
MAX_ROWS = 10_000_000
_MAX_TITLE_LINES = 50

_HEADER = re.compile(rb'(?:^|[,;\t|]) *"?t"? *(?:[,;\t|\r]|$)', re.IGNORECASE)
_OPTION_ADVICE = re.compile(r"(?<=\. )Name[^.]*= or --.*", re.DOTALL)
_VERSION = re.compile(rb"#\s*ralpel trace,? format (\d+)")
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
        with open(path, "rb") as file, decompressed(file) as stream:
            columns = _read_columns(stream, f"the trace {os.fspath(path)}")
    except DAMAGE as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the trace {os.fspath(path)}: {reason}") from None
    except InputError as error:
        # A trace has no options.
        advice = "Save the file as UTF-8, with plain numbers such as 1234.5 and no marks between thousands."
        raise InputError(_OPTION_ADVICE.sub(advice, str(error).partition("\n")[0])) from None
    if not columns["t"] or not any(columns.get("count", [1])):
        raise InputError(f"the trace {os.fspath(path)} has no arrivals")
    times = [time - columns["t"][0] for time in columns["t"]]
    # The last row is given the mean interval.
    end = times[-1] * len(times) / (len(times) - 1) if times[-1] else 1.0
    in_order = sorted((name for name in columns if name.startswith(STAGE_PREFIX)), key=_stage_number)
    stages = {name.removeprefix(STAGE_PREFIX): columns[name] for name in in_order}
    return Trace(times, columns.get("count", [1] * len(times)), end, columns.get("work"), stages or None)


def _stage_number(column: str) -> float:
    """Recorded stages are numbered, so their columns may be moved. Others stay in their order."""
    number = re.match(r"\d{1,9}\b", column.removeprefix(STAGE_PREFIX))
    return int(number[0]) if number else math.inf


def _read_columns(stream: io.BufferedReader, name: str) -> dict[str, list[Any]]:
    rows = Rows(stream, name, "utf-8", live=False, keep_crlf=True)
    layout, labels = _read_header(rows)
    columns: dict[str, list[Any]] = {column: [] for column in labels}
    chunk_of = partial(CsvRows, name, "utf-8", layout=layout)
    while (chunk := chunk_of(*rows.cut(MAX_ROWS))).count:
        if _extend(columns, labels, chunk):
            # Once more row by row, to find the line.
            for row in (chunk.slice(n, n + 1) for n in range(chunk.count)):
                if fault := _extend(columns, labels, row):
                    raise InputError(f"{name}, line {row.first}: {fault}")
        if len(columns["t"]) > MAX_ROWS:
            raise InputError(f"{name} has over {MAX_ROWS:,} rows")
    return columns


def _read_header(rows: Rows) -> tuple[Layout, dict[str, str]]:
    """Also gives the label that each of our columns has in the file."""
    for line, text in enumerate(rows.peek(_MAX_TITLE_LINES).split(b"\n"), 1):
        if (version := _VERSION.search(text)) and int(version[1]) > FORMAT:
            raise InputError(
                f"{rows.name}, line {line}: format {int(version[1])} is newer than this release reads"
            )
        if _HEADER.search(text):
            break
    else:
        raise InputError(f"{rows.name}, line 1: no header with a column 't', such as 't,work' or 't,count'")
    layout = read_layout(rows, CsvOptions(header=line, totals="keep", type_of=_type_of), ",", {})
    assert layout
    names = {
        cells.label: cells.label if cells.label.startswith(STAGE_PREFIX) else cells.label.lower()
        for cells in layout.columns
    }
    labels = {name: label for label, name in names.items() if _type_of(label) is not str}
    if "t" not in labels or len(set(names.values())) < len(names):
        raise InputError(
            f"{rows.name}, line {line}: a column is named twice, or the rows do not fit the header"
        )
    for name in sorted({"work", "count"} - set(labels)):
        import difflib

        if near := difflib.get_close_matches(name, names.values(), n=1, cutoff=0.85):
            fault = f"the column {near[0]!r} would be ignored; call it {name!r}, or remove it"
            raise InputError(f"{rows.name}, line {line}: {fault}")
    return layout, labels


def _type_of(label: str) -> Kind:
    is_number = label.lower() in ("t", "work") or label.startswith(STAGE_PREFIX)
    return _count if label.lower() == "count" else float if is_number else str


def _count(text: str) -> int:
    """Not 1.000, which may be a thousand."""
    return int(re.sub(r"[.,]0$", "", text))


def _extend(columns: dict[str, list[Any]], labels: dict[str, str], chunk: CsvRows) -> str | None:
    """Add the rows to `columns`, or say what is wrong with one."""
    records = chunk.records(refuse)[0]
    added = {name: [record[label] for record in records] for name, label in labels.items()}
    for name, values in added.items():
        lowest = -sys.float_info.max if name == "t" else 0
        for value in values:
            if value is None or not lowest <= value < math.inf:
                return f"{name} is {'empty' if value is None else value}; write a number of 0 or more"
    for earlier, later in pairwise(columns["t"][-1:] + added["t"]):
        if later < earlier:
            return f"t goes back from {earlier:g} to {later:g}; sort the rows by time"
    for name, values in added.items():
        columns[name] += values
    return None
