"""Reduces an Arrow table to one row for each key. The result can be joined with others and reduced again.

A column's name is that of its reduction, a colon and anything else. Checkpoints hold such tables.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snet.columns.table import Rows
from snet.state.sums import layers

# Integer keys that lie this close together index an array directly, and need no hashing.
_MAX_DIRECT_RANGE = 1 << 16


def grouped(table: pa.Table) -> pa.Table:
    """Keys stay in the order in which they first come."""
    columns = {name: _whole(table[name]) for name in table.column_names}
    keys = [column for name, column in columns.items() if name.startswith("key:")]
    groups = _Groups(codes_of(keys, len(table)))
    return pa.table({name: _REDUCTIONS[name.partition(":")[0]](groups, c) for name, c in columns.items()})


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def codes_of(columns: list[pa.Array], length: int) -> Rows:
    """Each row's key as a small number."""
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


class _Groups:
    """Its reductions fill an array that has a place for each code."""

    def __init__(self, codes: Rows) -> None:
        self._codes = codes
        self._places = int(codes.max()) + 1
        firsts = self._first_rows(codes, np.arange(len(codes)))
        self._used = np.argsort(firsts, kind="stable")[: np.count_nonzero(firsts < len(codes))]
        self._firsts = firsts[self._used]

    def first(self, column: pa.Array) -> pa.Array:
        return column.take(self._firsts)

    def add(self, column: pa.Array) -> pa.Array:
        sums = np.zeros(self._places, np.int64)
        np.add.at(sums, self._codes, column.to_numpy())
        return pa.array(sums[self._used])

    def add_exactly(self, column: pa.Array) -> pa.Array:
        """Floats, or lists of them, become lists of a few that have the same sum."""
        codes, values = self._flat(self._codes, column)
        sums: list[Any] = [
            np.bincount(codes, layer, self._places)[self._used] for layer in layers(values.to_numpy())
        ]
        terms = np.stack(sums or [np.zeros(len(self._used))], axis=1)
        return _lists(np.full(len(terms), terms.shape[1]), pa.array(terms.ravel()))

    def extreme(self, column: pa.Array, better: np.ufunc) -> pa.Array:
        """Like the aggregates, this skips None, and prefers NaN, then the first of equals such as ±0.0."""
        rows = np.flatnonzero(column.is_valid())
        codes, values = self._codes[rows], column.drop_null().to_numpy()
        best = np.zeros(self._places, values.dtype)
        best[codes] = values
        with np.errstate(invalid="ignore"):
            better.at(best, codes, values)
        wins = (values == best[codes]) | (values != values)
        winners = self._first_rows(codes[wins], rows[wins])[self._used]
        return column.take(pa.array(winners, mask=winners == len(column)))

    def join(self, column: pa.Array, *, repeats: bool) -> pa.Array:
        """Values, or lists of them, become one list."""
        ranks = np.zeros(self._places, np.int64)
        ranks[self._used] = np.arange(len(self._used))
        # Sorting rank and row as one number is several times as fast as a stable argsort.
        both = np.sort(ranks[self._codes] << 32 | np.arange(len(column)))
        owners, values = self._flat(both >> 32, column.take(both & 0xFFFF_FFFF))
        if not repeats:
            later, earlier = values[1:], values[:-1]
            differs = pc.coalesce(pc.not_equal(later, earlier), pc.xor(later.is_null(), earlier.is_null()))
            is_new = np.concatenate(([True], np.asarray(differs) | (owners[1:] != owners[:-1])))
            owners, values = owners[is_new], values.filter(is_new)
        return _lists(np.bincount(owners), values)

    def _first_rows(self, codes: Rows, rows: Rows) -> Rows:
        firsts = np.full(self._places, len(self._codes))
        np.minimum.at(firsts, codes, rows)
        return firsts

    @staticmethod
    def _flat(codes: Rows, column: pa.Array) -> tuple[Rows, pa.Array]:
        if not isinstance(column, pa.ListArray):
            return codes, column
        return np.repeat(codes, column.value_lengths()), column.flatten()


def _lists(sizes: Rows, values: pa.Array) -> pa.Array:
    return pa.ListArray.from_arrays(np.concatenate(([0], np.cumsum(sizes))).astype(np.int32), values)


_REDUCTIONS: dict[str, Callable[[_Groups, pa.Array], pa.Array]] = {
    "key": _Groups.first,
    "first": _Groups.first,
    "add": _Groups.add,
    "add exactly": _Groups.add_exactly,
    "min": partial(_Groups.extreme, better=np.minimum),
    "max": partial(_Groups.extreme, better=np.maximum),
    "collect": partial(_Groups.join, repeats=True),
    "collect changes": partial(_Groups.join, repeats=False),
}
