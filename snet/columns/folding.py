"""Folds a table into arrays that have a place for each key, with the very totals that its records give."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from snet.columns.table import Rows, Table, as_arrow
from snet.keys import key_labels
from snet.state.aggregates import Aggregate
from snet.state.fold import Fold, Subtotals
from snet.state.sums import HUGE, layers

_KEY_TYPES = (pa.int64(), pa.string(), pa.bool_(), pa.date32())
_NUMBER_TYPES = (pa.int64(), pa.float64())
# Integer keys that lie this close together index an array directly, and need no hashing.
_MAX_DIRECT_RANGE = 1 << 16


def fold_table(fold: Fold, table: Table) -> Subtotals | None:
    """None if the table has to be taken record by record."""
    columns = _columns(fold, table)
    if columns is None or not len(table):
        return None
    key_columns = [columns[label] for label in key_labels(fold.key)]
    groups = _Groups(_codes(key_columns, len(table)))
    keys = _keys(fold, [column.take(groups.firsts).to_pylist() for column in key_columns])
    aggregates = fold.aggregates.named.values()
    totals = [_FOLDS[aggregate.kind](groups, columns.get(aggregate.of)) for aggregate in aggregates]
    return Subtotals(len(keys), list(range(len(keys))), [()] * len(keys), keys, values=totals)


def _columns(fold: Fold, table: Table) -> dict[Any, pa.Array] | None:
    """The columns that the fold reads, if no record can make it fail."""
    aggregates: list[Aggregate] = list(fold.aggregates.named.values())
    if (
        callable(fold.key)
        or not fold.combines
        or not all(aggregate.kind in _FOLDS for aggregate in aggregates)
    ):
        return None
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


def _codes(columns: list[pa.Array], length: int) -> Rows:
    """Each record's key as a small number."""
    codes = np.zeros(length, np.intp)
    for number, column in enumerate(columns):
        own = _numbered(column)
        codes = _numbered(pa.array(codes * (own.max() + 1) + own)) if number else own
    return codes


def _numbered(column: pa.Array) -> Rows:
    if column.type == pa.int64() and not column.null_count:
        numbers: Rows = column.to_numpy()
        if int(numbers.max()) - (least := int(numbers.min())) < _MAX_DIRECT_RANGE:
            return numbers - least
    return np.asarray(column.dictionary_encode(null_encoding="encode").indices, np.intp)


def _keys(fold: Fold, columns: list[list[Any]]) -> list[Hashable]:
    if fold.key is None:
        return [None]
    return columns[0] if isinstance(fold.key, str) else list(zip(*columns, strict=True))


class _Groups:
    """Gives one total for each code that occurs, in the order in which they first do."""

    def __init__(self, codes: Rows) -> None:
        self._codes = codes
        self._places = int(codes.max()) + 1
        firsts = self._first_rows(codes, np.arange(len(codes)))
        self._used = np.argsort(firsts, kind="stable")[: np.count_nonzero(firsts < len(codes))]
        self.firsts = firsts[self._used]

    def count(self, column: pa.Array | None) -> list[int]:
        codes = self._codes if column is None else self._valid_codes(column)
        return self._add(codes, None).tolist()  # type: ignore[no-any-return]

    def sum(self, column: pa.Array) -> list[list[Any]]:
        """In the form of `snet.state.sums`."""
        codes, values = self._valid_codes(column), column.drop_null().to_numpy()
        if column.type == pa.int64():
            halves = np.zeros((2, self._places), np.int64)
            np.add.at(halves[0], codes, values >> 32)
            np.add.at(halves[1], codes, values & 0xFFFF_FFFF)
            return [[(high << 32) + low] for high, low in halves[:, self._used].T.tolist()]
        sums = [self._add(codes, layer).tolist() for layer in layers(values)] or [[0.0] * len(self._used)]
        counts = self._add(codes, None).tolist()
        return [[0, *terms] if count else [0] for count, *terms in zip(counts, *sums, strict=True)]

    def mean(self, column: pa.Array) -> list[list[Any]]:
        return list(map(list, zip(self.sum(column), self.count(column), strict=True)))

    def extreme(self, column: pa.Array, better: np.ufunc) -> list[Any]:
        """Like the aggregate itself, this prefers NaN, and then the first of equals such as 0.0 and -0.0."""
        codes, values = self._valid_codes(column), column.drop_null().to_numpy()
        best = np.zeros(self._places, values.dtype)
        best[codes] = values
        with np.errstate(invalid="ignore"):
            better.at(best, codes, values)
        winners = np.flatnonzero((values == best[codes]) | (values != values))
        rows = self._first_rows(codes[winners], winners)[self._used]
        return pa.array(values).take(pa.array(rows, mask=rows >= len(values))).to_pylist()  # type: ignore[no-any-return]

    def collect(self, column: pa.Array) -> list[list[Any]]:
        values = column.take(self._by_key).to_pylist()
        ends = np.cumsum(self._add(self._codes, None)).tolist()
        return [values[start:end] for start, end in pairwise([0, *ends])]

    @cached_property
    def _by_key(self) -> Rows:
        # NumPy sorts short integers by radix.
        ranks = np.zeros(self._places, np.min_scalar_type(len(self._used)))
        ranks[self._used] = np.arange(len(self._used))
        return np.argsort(ranks[self._codes], kind="stable")

    def _add(self, codes: Rows, weights: NDArray[Any] | None) -> NDArray[Any]:
        return np.bincount(codes, weights, self._places)[self._used]

    def _first_rows(self, codes: Rows, rows: Rows) -> Rows:
        firsts = np.full(self._places, len(self._codes))
        np.minimum.at(firsts, codes, rows)
        return firsts

    def _valid_codes(self, column: pa.Array) -> Rows:
        """Every aggregate but `collect` skips None."""
        return self._codes[np.asarray(column.is_valid())] if column.null_count else self._codes


_FOLDS: dict[str, Callable[[_Groups, Any], list[Any]]] = {
    "count": _Groups.count,
    "sum": _Groups.sum,
    "mean": _Groups.mean,
    "min": lambda groups, column: groups.extreme(column, np.minimum),
    "max": lambda groups, column: groups.extreme(column, np.maximum),
    "collect": _Groups.collect,
}
