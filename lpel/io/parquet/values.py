"""The Python values of a Parquet file's columns: those that DuckDB gives, but of one type in a column."""

from __future__ import annotations

import datetime
from itertools import islice
from typing import Any

import pyarrow as pa

from lpel.io.exact_times import DAY, Date, Duration, Interval, Time, Timestamp
from lpel.io.parquet.nesting import fields_of, is_list, parts_of, storage_of, unwrapped
from lpel.io.parquet.opening import UTC, has_mark
from lpel.io.parquet.variant import decoded, is_variant
from snet.columns.table import ARROW_TYPES, Column, plain, values_of

types = pa.types

# Marks a column with times that Python's own types cannot hold.
EXACT = b"lpel:exact"
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}

_AS_THEY_ARE = tuple(ARROW_TYPES.values())
_EXACT_CLASSES: dict[Any, Any] = {
    types.is_timestamp: Timestamp,
    types.is_date: Date,
    types.is_time: Time,
    types.is_duration: Duration,
}


def column_of(array: pa.Array, field: pa.Field) -> Column:
    """Raises ValueError or OverflowError if some value has no form in Python."""
    if field.type in _AS_THEY_ARE:
        return array
    is_exact = has_mark(field, EXACT)
    if types.is_timestamp(field.type) or types.is_date(field.type):
        return _values(array, field, is_exact) if is_exact else plain(array)
    if _is_ordinary(field.type) and not isinstance(field.type, pa.BaseExtensionType):
        return plain(array)
    return _values(array, field, is_exact)


def tick_of(kind: pa.DataType) -> int:
    """The nanoseconds in a unit of a date, time, timestamp or duration."""
    return DAY if kind == pa.date32() else NANOSECONDS[getattr(kind, "unit", "ms")]


def ticks_of(array: pa.Array) -> pa.Array:
    return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())


def _is_ordinary(kind: pa.DataType) -> bool:
    """Whether Arrow gives the right values by itself."""
    kind = storage_of(kind)
    is_special = types.is_map(kind) or types.is_temporal(kind) or is_variant(kind)
    return not is_special and all(_is_ordinary(field.type) for field in fields_of(kind))


def _values(array: pa.Array, field: pa.Field, is_exact: bool) -> list[Any]:
    if _is_ordinary(field.type):
        return values_of(array)
    array = unwrapped(array)
    kind = array.type
    if not types.is_nested(kind):
        return _times(array, datetime.UTC if has_mark(field, UTC) else None, is_exact)
    arrays, is_null, sizes = parts_of(array)
    fields = fields_of(storage_of(field.type))
    children = [_values(child, inner, is_exact) for child, inner in zip(arrays, fields, strict=True)]
    rows: list[Any]
    if sizes is None:
        names = kind.names
        rows = [dict(zip(names, row, strict=False)) for row in zip(*children, strict=True)]
    elif is_list(kind):
        rows = _cut(children[0], sizes.tolist())
    elif types.is_nested(storage_of(kind.key_type)):
        keys, items = (_cut(child, sizes.tolist()) for child in children)
        rows = [{"key": key, "value": item} for key, item in zip(keys, items, strict=True)]
    else:
        pairs = zip(*children, strict=True)
        rows = [dict(islice(pairs, size)) for size in sizes.tolist()]
        if sum(map(len, rows)) < len(children[0]):
            raise ValueError("a map has the same key twice")
    values: list[Any] = [None if lacks else row for row, lacks in zip(rows, is_null.tolist(), strict=True)]
    return [value and decoded(value) for value in values] if is_variant(field.type) else values


def _cut(items: list[Any], sizes: list[int]) -> list[list[Any]]:
    remaining = iter(items)
    return [list(islice(remaining, size)) for size in sizes]


def _times(array: pa.Array, zone: datetime.tzinfo | None, is_exact: bool) -> list[Any]:
    kind = array.type
    if types.is_interval(kind):
        return [parts and Interval.of_parts(*parts) for parts in array.to_pylist()]
    if is_exact:
        [make] = (cls.of for test, cls in _EXACT_CLASSES.items() if test(kind))
        zone = pa.scalar(0, kind).as_py().tzinfo if types.is_timestamp(kind) else zone
        tick = tick_of(kind)
        return [None if ticks is None else make(ticks * tick, zone) for ticks in ticks_of(array).to_pylist()]
    if types.is_duration(kind):
        # Beside pandas, Arrow would give its classes for nanoseconds.
        return values_of(array.cast(pa.duration("us")) if kind.unit == "ns" else array)
    if types.is_time(kind):
        times = values_of(array.cast(pa.time64("us")))
        return [time and time.replace(tzinfo=zone) for time in times] if zone else times
    return values_of(plain(array))
