"""The arrays that a column box is given.

An array has one type, and a record's result must not depend on its neighbours. So instead of finding a
type that fits all values, which would make a float of 1 because 2.5 or None is near it, the rows are
sorted into sets whose values have the same types, and the box is called for each set.
"""

from __future__ import annotations

import datetime
import decimal
from collections.abc import Hashable
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa

from snet.columns.conversion import from_list, numpy_of, validity_of
from snet.columns.table import ARROW_TYPES, Column, Rows, values_of
from snet.model.errors import Refusal, brief

_INT64 = range(-(1 << 63), 1 << 63)
_DTYPES: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64}
_FITTING: dict[type, Any] = {bool: bool | np.bool_, int: Integral, float: Real, str: str}
_SCALARS = frozenset({bool, float, str, bytes, type(None)})


class Lists:
    """Gives a grouped box its values as they are."""

    def kinds(self, column: Column) -> Rows | None:
        """A number for each row, which is the same for rows that may share an array. None if all may."""
        return None

    def array(self, column: Column) -> Any:
        """The argument for a column whose rows may share an array."""
        return list(values_of(column))

    def declared(self, column: Column, label: str, kind: type) -> Any:
        """The argument for a column that the box wants as `kind`, whatever its values."""
        raise NotImplementedError


class _Arrays(Lists):
    def kinds(self, column: Column) -> Rows | None:
        if not isinstance(column, list):
            if 0 < column.null_count < len(column):
                return numpy_of(column.is_null()).astype(np.intp)
            return None
        types = set(map(type, column))
        if len(types) == 1 and (types <= _SCALARS or (types == {int} and _fit_int64(column))):
            return None
        numbers: dict[Hashable, int] = {}
        kinds = [numbers.setdefault(kind, len(numbers)) for kind in map(self._kind, column)]
        return np.array(kinds) if len(numbers) > 1 else None

    def declared(self, column: Column, label: str, kind: type) -> Any:
        if not isinstance(column, list) and column.type == ARROW_TYPES[kind]:
            return column
        values = values_of(column)
        for found in set(map(type, values)) - {type(None)}:
            if not issubclass(found, _FITTING[kind]) or (found is bool and kind is not bool):
                value = next(value for value in values if type(value) is found)
                raise Refusal(f"declares {label!r} as {kind.__name__}, but got {brief(value)}.")
        exact = from_list(values)
        return exact if exact and exact.type == ARROW_TYPES[kind] else pa.array(values, ARROW_TYPES[kind])

    def _kind(self, value: Any) -> Hashable:
        raise NotImplementedError


class NumPyArrays(_Arrays):
    """Every array is the box's own, to change or to keep."""

    def array(self, column: Column) -> Any:
        if not isinstance(column, list) and column.type in _NUMERIC and not column.null_count:
            return numpy_of(column).copy()
        values = values_of(column)
        if isinstance(values[0], np.ndarray):
            return np.stack(values)
        return np.fromiter(values, self._kind(values[0]), len(values))

    def declared(self, column: Column, label: str, kind: type) -> Any:
        array = super().declared(column, label, kind)
        if array.null_count and kind in (int, bool):
            raise Refusal(f"declares {label!r} as {kind.__name__}, which NumPy has no None for. Use float.")
        if kind is str:
            return np.fromiter(array.to_pylist(), object, len(array))
        valid = validity_of(array)
        return numpy_of(array).copy() if valid is None else np.where(valid, numpy_of(array), np.nan)

    def _kind(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape
        if isinstance(value, np.number | np.bool_ | np.datetime64):
            return value.dtype
        return object if type(value) is int and value not in _INT64 else _DTYPES.get(type(value), object)


class ArrowArrays(_Arrays):
    def array(self, column: Column) -> Any:
        if isinstance(column, list):
            return (column[0] is not None and from_list(column)) or pa.array(column)
        return pa.nulls(len(column)) if column.null_count else column

    def _kind(self, value: Any) -> Any:
        """All that Arrow looks at when it infers a type."""
        match value:
            case list() | tuple():
                return list, frozenset(map(self._kind, value))
            case dict():
                return dict, tuple((key, self._kind(inner)) for key, inner in value.items())
            case np.ndarray() | np.generic():
                return type(value), value.dtype
            case datetime.datetime():
                return type(value), str(value.tzinfo)
            case decimal.Decimal():
                return type(value), value.as_tuple().exponent
        return type(value)


_NUMERIC = [ARROW_TYPES[kind] for kind in _DTYPES]


def alike(kinds: list[Rows], length: int) -> list[Rows]:
    """The sets of rows that agree in every one of `kinds`."""
    if not kinds:
        return [np.arange(length)]
    order = np.lexsort(kinds)
    differs = np.any([np.diff(kind[order]) for kind in kinds], axis=0)
    return np.split(order, np.flatnonzero(differs) + 1)


def _fit_int64(values: list[int]) -> bool:
    return min(values) in _INT64 and max(values) in _INT64
