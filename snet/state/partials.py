"""Totals a fold's input in Arrow if it comes as tables, with the very same results as record by record."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from snet.columns.table import Table, as_arrow
from snet.model.keys import GROUPS, key_labels, lanes_of
from snet.model.net import Key
from snet.state.aggregates import Aggregate, Aggregates
from snet.state.grouping import grouped
from snet.state.subtotals import Subtotals
from snet.state.sums import HUGE

_KEY_TYPES = (pa.int64(), pa.string(), pa.bool_(), pa.date32())
_NUMBER_TYPES = (pa.int64(), pa.float64())
# Beside keys and totals: a number that says when each key first came, and its key group.
OPENED = "first:opened"
GROUP = "first:group"
_ROWS_AT_ONCE = 2048


class Totalling(Protocol):
    """A fold or a window."""

    key: Key | None
    aggregates: Aggregates

    @property
    def takes_tables(self) -> bool: ...


def terms_of(fold: Totalling, table: Table) -> dict[str, Any] | None:
    """The columns that `grouped` is to reduce, or None if the table has to be taken record by record."""
    columns = _columns(fold, table)
    if columns is None or not len(table):
        return None
    terms = {f"key:{n}": columns[label] for n, label in enumerate(key_labels(fold.key))}
    terms[OPENED] = np.arange(len(table))
    for n, aggregate in enumerate(fold.aggregates.named.values()):
        terms |= _terms(aggregate, n, columns.get(aggregate.of), len(table))
    return terms


def scatter(fold: Totalling, table: Table, lanes: int) -> dict[int, pa.Table] | None:
    """The subtotals for each lane, or None if the table has to be taken record by record."""
    if (terms := terms_of(fold, table)) is None:
        return None
    totals = with_groups(fold, grouped(pa.table(terms)))
    homes = totals[GROUP].to_numpy().astype(np.int64) * lanes // GROUPS
    return {lane: totals.filter(homes == lane) for lane in np.flatnonzero(np.bincount(homes)).tolist()}


def subtotals(
    fold: Totalling, table: pa.Table, places: list[int | None] | None = None
) -> Iterator[Subtotals]:
    """A table of subtotals as Python's values, a slice at a time.

    If it was made for other aggregates, `places` says where each of the fold's stood, or None for a new one.
    """
    aggregates = list(fold.aggregates.named.values())
    for start in range(0, len(table), _ROWS_AT_ONCE):
        rows = table.slice(start, _ROWS_AT_ONCE)
        totals = [
            [a.start() for _ in range(len(rows))] if n is None else _totals(a, n, rows)
            for n, a in zip(range(len(aggregates)) if places is None else places, aggregates, strict=True)
        ]
        yield Subtotals(0, rows[OPENED].to_pylist(), [()] * len(rows), keys_of(fold, rows), values=totals)


def with_groups(fold: Totalling, table: pa.Table) -> pa.Table:
    return table.append_column(GROUP, pa.array(np.array(lanes_of(keys_of(fold, table), GROUPS), np.int16)))


def _columns(fold: Totalling, table: Table) -> dict[Any, pa.Array] | None:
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


def keys_of(fold: Totalling, table: pa.Table) -> list[Hashable]:
    if fold.key is None:
        return [None] * len(table)
    columns = [table[f"key:{n}"].to_pylist() for n in range(len(key_labels(fold.key)))]
    return columns[0] if isinstance(fold.key, str) else list(zip(*columns, strict=True))
