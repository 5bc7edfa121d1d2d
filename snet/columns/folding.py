"""Takes a table into a fold key by key instead of record by record, with the very same totals.

Floating-point sums depend on the order of their terms, so no partial sums are made: a lane gets each key's
values in order, and adds them to its total one after another.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snet.columns.table import Rows, Table, as_arrow
from snet.keyed import Part, Row
from snet.keys import key_labels, lanes_of
from snet.state.aggregates import Aggregate, Totals
from snet.state.fold import Fold

Values = NDArray[Any]
Run = Values | Sequence[Any]
# The values that an aggregate takes, sorted by key, and where each key's run starts and ends.
_Runs = tuple[Values | None, list[int]]

_KEY_TYPES = (pa.int64(), pa.string(), pa.bool_(), pa.date32())
_NUMBER_TYPES = (pa.int64(), pa.float64())
# From this length on, NumPy gains more on a run than it costs to call.
_LONG_RUN = 64


@dataclass(slots=True)
class KeyRuns(Part):
    """A part with one row for each key, at the position of the key's first record."""

    runs: list[_Runs] = field(default_factory=list)

    def rows(self) -> Iterator[Row]:
        columns = [_cut(values, ends) for values, ends in self.runs]
        runs = zip(*columns, strict=True) if columns else repeat(())
        return zip(self.keys, self.paths, self.keys, runs, repeat(None))

    @staticmethod
    def adder(aggregates: list[Aggregate]) -> Callable[[Totals, tuple[Any, ...]], None]:
        adders = [(index, _ADDERS[aggregate.kind], aggregate) for index, aggregate in enumerate(aggregates)]

        def add(totals: Totals, runs: tuple[Run, ...]) -> None:
            for index, adder, aggregate in adders:
                totals[index] = adder(aggregate, totals[index], runs[index])

        return add


def scatter(fold: Fold, table: Table, lanes: int) -> dict[int, Part] | None:
    """As `Operator.scatter`, or None if the table has to be taken record by record."""
    columns = _columns(fold, table)
    if columns is None:
        return None
    key_columns = [columns[label] for label in key_labels(fold.key)]
    codes = _codes(key_columns, len(table))
    sizes = np.bincount(codes)
    # NumPy sorts short integers by radix.
    order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
    firsts = order[np.cumsum(sizes) - sizes]
    keys = _keys(fold, [column.take(firsts).to_pylist() for column in key_columns])
    homes = np.array(lanes_of(keys, lanes))
    parts: dict[int, Part] = {}
    for lane in np.unique(homes).tolist():
        is_here = homes == lane
        here, rows = np.flatnonzero(is_here), order[np.repeat(is_here, sizes)]
        ends = np.concatenate(([0], np.cumsum(sizes[here])))
        part = parts[lane] = KeyRuns(len(table), firsts[here].tolist(), [()] * len(here))
        part.keys = [keys[index] for index in here.tolist()]
        made: dict[Any, _Runs] = {}
        for aggregate in fold.aggregates.named.values():
            name = aggregate.of, aggregate.numeric
            if name not in made:
                made[name] = _runs(columns.get(aggregate.of), rows, ends, with_values=aggregate.numeric)
            part.runs.append(made[name])
    return parts


def _columns(fold: Fold, table: Table) -> dict[Any, pa.Array] | None:
    """The columns that the fold reads, if no record can make it fail."""
    aggregates = fold.aggregates.named.values()
    if callable(fold.key) or not all(aggregate.kind in _ADDERS for aggregate in aggregates):
        return None
    wanted: list[tuple[Any, Any]] = [(label, _KEY_TYPES) for label in key_labels(fold.key)]
    wanted += [(a.of, a.numeric and _NUMBER_TYPES) for a in aggregates if a.of is not None]
    columns = {label: as_arrow(table.columns[label]) for label in dict(wanted) if label in table.columns}
    for label, types in wanted:
        if columns.get(label) is None or (types and columns[label].type not in types):  # type: ignore[union-attr]
            return None
    return columns


def _codes(columns: list[pa.Array], length: int) -> Rows:
    """Each record's key as a number. Keys are numbered in the order in which they first come."""
    codes = np.zeros(length, np.intp)
    for number, column in enumerate(columns):
        own = _numbered(column)
        codes = _numbered(pa.array(codes * length + own)) if number else own
    return codes


def _numbered(column: pa.Array) -> Rows:
    return np.asarray(column.dictionary_encode(null_encoding="encode").indices, np.intp)


def _keys(fold: Fold, columns: list[list[Any]]) -> list[Hashable]:
    if fold.key is None:
        return [None]
    return columns[0] if isinstance(fold.key, str) else list(zip(*columns, strict=True))


def _runs(column: pa.Array | None, rows: Rows, ends: Rows, *, with_values: bool) -> _Runs:
    """Every aggregate here skips None. A count needs only the length of each run."""
    if column is not None and column.null_count:
        is_valid = np.asarray(column.is_valid())[rows]
        rows, ends = rows[is_valid], np.concatenate(([0], np.cumsum(is_valid)))[ends]
    if column is None or not with_values:
        return None, ends.tolist()
    return column.take(rows).to_numpy(), ends.tolist()


def _cut(values: Values | None, ends: list[int]) -> Sequence[Run]:
    if values is None:
        return [range(start, end) for start, end in pairwise(ends)]
    whole = values if len(values) >= _LONG_RUN * len(ends) else values.tolist()
    return [whole[start:end] for start, end in pairwise(ends)]


def _sum(aggregate: Aggregate, total: Any, run: Any) -> Any:
    # `np.sum` adds in pairs, and the built-in `sum` corrects for rounding; these do neither.
    if type(run) is list:
        return reduce(operator.add, run, total)
    if type(total) is not float:
        return reduce(operator.add, run.tolist(), total)
    with np.errstate(all="ignore"):
        return np.add.accumulate(np.concatenate(([total], run)))[-1].item()


def _extreme(position: Callable[[Values], Any]) -> Callable[[Any, Any, Any], Any]:
    def add(aggregate: Any, total: Any, run: Any) -> Any:
        if type(run) is not list:
            # Like the aggregate itself, `argmin` and `argmax` prefer NaN, and then the first of equals.
            run = [run[position(run)].item()] if len(run) else []
        return reduce(aggregate.merge, run, total)

    return add


_ADDERS: dict[str, Callable[[Aggregate, Any, Any], Any]] = {
    "count": lambda aggregate, total, run: total + len(run),
    "sum": _sum,
    "mean": lambda aggregate, pair, run: [_sum(aggregate, pair[0], run), pair[1] + len(run)],
    "min": _extreme(np.ndarray.argmin),
    "max": _extreme(np.ndarray.argmax),
}
