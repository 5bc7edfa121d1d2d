"""Reads the Arrow tables in which release 0.1.0 kept a fold's subtotals.

A column's name is that of its reduction, a colon and the number of its key label or aggregate.
"""

from __future__ import annotations

from typing import Any

from snet.state.aggregates import Aggregate
from snet.state.fold import Fold
from snet.state.subtotals import Subtotals


def subtotals(fold: Fold, table: Any) -> Subtotals:
    columns: dict[str, list[Any]] = table.to_pydict()
    keys: list[Any] = [None] * len(table)
    if isinstance(fold.key, tuple):
        keys = list(zip(*(columns[f"key:{n}"] for n in range(len(fold.key))), strict=True))
    elif fold.key is not None:
        keys = columns["key:0"]
    totals = [_totals(aggregate, n, columns) for n, aggregate in enumerate(fold.aggregates.named.values())]
    return Subtotals(0, columns["first:opened"], [()] * len(table), keys, values=totals)


def _totals(aggregate: Aggregate, n: int, columns: dict[str, list[Any]]) -> list[Any]:
    """As the aggregate itself keeps them."""
    if aggregate.kind not in ("count", "sum", "mean"):
        return columns[f"{aggregate.kind}:{n}"]
    counts = columns[f"add:{n}"]
    if aggregate.kind == "count":
        return counts
    if f"add exactly:{n}" in columns:
        floats = zip(counts, columns[f"add exactly:{n}"], strict=True)
        sums = [[0, *terms] if count else [0] for count, terms in floats]
    else:
        halves = zip(columns[f"add:{n} high"], columns[f"add:{n} low"], strict=True)
        sums = [[(high << 32) + low] for high, low in halves]
    return sums if aggregate.kind == "sum" else list(map(list, zip(sums, counts, strict=True)))
