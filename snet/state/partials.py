"""Keeps a fold's totals in Arrow for as long as its input comes as tables, with the very same results."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snet.columns.table import Table, as_arrow
from snet.model.keys import key_labels, lanes_of
from snet.state.aggregates import Aggregate
from snet.state.fold import Fold, Subtotals
from snet.state.grouping import grouped
from snet.state.sums import HUGE

_KEY_TYPES = (pa.int64(), pa.string(), pa.bool_(), pa.date32())
_NUMBER_TYPES = (pa.int64(), pa.float64())
_OPENED = "first:opened"
_TABLE_BYTES = 20_000
_SLACK_BYTES = 4_000_000
# Far below what Arrow's offsets and NumPy's integers hold.
_MAX_BYTES = 800_000_000
_MAX_SUM = 1 << 60


def scatter(fold: Fold, table: Table, lanes: int) -> dict[int, pa.Table] | None:
    """The subtotals for each lane, or None if the table has to be taken record by record."""
    columns = _columns(fold, table)
    if columns is None or not len(table):
        return None
    terms = {f"key:{n}": columns[label] for n, label in enumerate(key_labels(fold.key))}
    terms[_OPENED] = np.arange(len(table))
    for n, aggregate in enumerate(fold.aggregates.named.values()):
        terms |= _terms(aggregate, n, columns.get(aggregate.of), len(table))
    subtotals = grouped(pa.table(terms))
    homes = np.array(lanes_of(_keys(fold, subtotals), lanes))
    return {lane: subtotals.filter(homes == lane) for lane in np.flatnonzero(np.bincount(homes)).tolist()}


class Partials:
    """A lane's subtotals that are still tables. They are grouped again whenever they have doubled."""

    def __init__(self, first: pa.Table) -> None:
        self.tables: list[pa.Table] = []
        self.nbytes = 0
        self._schema = first.schema
        self._grouped_bytes = 0
        self._is_full = False

    def takes(self, table: pa.Table) -> bool:
        return table.schema == self._schema and not self._is_full

    def add(self, table: pa.Table, opened: int) -> None:
        """`opened` is added to the positions of its keys."""
        column = table.column_names.index(_OPENED)
        self.tables.append(table.set_column(column, _OPENED, pc.add(table[column], opened)))
        self.nbytes += table.nbytes + _TABLE_BYTES
        if self.nbytes > 2 * self._grouped_bytes + _SLACK_BYTES:
            self.tables = [whole := grouped(pa.concat_tables(self.tables))]
            self.nbytes = self._grouped_bytes = whole.nbytes
            sums = (whole[name] for name in whole.column_names if name.startswith("add:"))
            self._is_full = any(pc.max(pc.abs(column)).as_py() > _MAX_SUM for column in sums)
        self._is_full |= self.nbytes > _MAX_BYTES

    def subtotals(self, fold: Fold) -> Subtotals:
        whole = grouped(pa.concat_tables(self.tables))
        totals = [_totals(a, n, whole) for n, a in enumerate(fold.aggregates.named.values())]
        return Subtotals(0, whole[_OPENED].to_pylist(), [()] * len(whole), _keys(fold, whole), values=totals)


def _columns(fold: Fold, table: Table) -> dict[Any, pa.Array] | None:
    """The columns that the fold reads, if no record can make it fail."""
    if not fold.takes_tables:
        return None
    aggregates = fold.aggregates.named.values()
    wanted: list[tuple[Any, Any]] = [(label, _KEY_TYPES) for label in key_labels(fold.key)]
    wanted += [(a.of, a.numeric and _NUMBER_TYPES) for a in aggregates if a.of is not None]
    columns = {label: as_arrow(table.columns[label]) for label in dict(wanted) if label in table.columns}
    for label, types in wanted:
        column = columns.get(label)
        if column is None or (types and column.type not in types):
            return None
        if types and column.type == pa.float64():
            sizes = np.abs(column.to_numpy(zero_copy_only=False))
            if np.isfinite(sizes[sizes >= HUGE]).any():
                return None
    return columns


def _terms(aggregate: Aggregate, n: int, column: Any, length: int) -> dict[str, Any]:
    """What `grouped` is to reduce for the aggregate number `n`."""
    if aggregate.kind not in ("count", "sum", "mean"):
        return {f"{aggregate.kind}:{n}": column}
    terms = {f"add:{n}": np.ones(length, np.int64) if column is None else column.is_valid().cast(pa.int64())}
    if aggregate.kind == "count":
        return terms
    values = column.fill_null(0).to_numpy()
    if column.type == pa.float64():
        return terms | {f"add exactly:{n}": values}
    # In halves, whose sums do not wrap round.
    return terms | {f"add:{n} high": values >> 32, f"add:{n} low": values & 0xFFFF_FFFF}


def _totals(aggregate: Aggregate, n: int, table: pa.Table) -> list[Any]:
    """The reverse of `_terms`: the totals as the aggregate itself keeps them."""

    def values(name: str) -> list[Any]:
        return table[name].to_pylist()  # type: ignore[no-any-return]

    if aggregate.kind not in ("count", "sum", "mean"):
        return values(f"{aggregate.kind}:{n}")
    counts = values(f"add:{n}")
    if aggregate.kind == "count":
        return counts
    if f"add exactly:{n}" in table.column_names:
        floats = zip(counts, values(f"add exactly:{n}"), strict=True)
        sums = [[0, *terms] if count else [0] for count, terms in floats]
    else:
        halves = zip(values(f"add:{n} high"), values(f"add:{n} low"), strict=True)
        sums = [[(high << 32) + low] for high, low in halves]
    return sums if aggregate.kind == "sum" else list(map(list, zip(sums, counts, strict=True)))


def _keys(fold: Fold, table: pa.Table) -> list[Hashable]:
    if fold.key is None:
        return [None]
    columns = [table[f"key:{n}"].to_pylist() for n in range(len(key_labels(fold.key)))]
    return columns[0] if isinstance(fold.key, str) else list(zip(*columns, strict=True))
