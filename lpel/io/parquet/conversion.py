"""Changes the type of an Arrow array, and says whether a type can hold an array without loss."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lpel.io.parquet.nesting import (
    fields_of,
    is_list,
    joined,
    parts_of,
    storage_of,
    unwrapped,
    with_fields,
)
from snet.columns.conversion import numpy_of

types = pa.types

ARROW_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
# The type of an object that has never had a label.
NO_FIELDS = pa.struct([])

_FAMILIES = {
    "integer": types.is_integer,
    "float": types.is_floating,
    "decimal": types.is_decimal,
    "text": lambda kind: kind in (pa.string(), pa.large_string(), pa.string_view()),
    "bytes": lambda kind: "binary" in str(kind)[:17] and not types.is_nested(kind),
    "date": types.is_date,
    "time": types.is_time,
    "duration": types.is_duration,
    "struct": types.is_struct,
    "map": types.is_map,
    "list": is_list,
}
_NUMBERS = ({"integer", "float"}, {"integer", "decimal"})

_INT96 = np.dtype([("nanoseconds", "<i8"), ("day", "<i4")])
_JULIAN_1970 = 2_440_588
_STORED_INTERVAL = np.dtype([("months", "<i4"), ("days", "<i4"), ("clock", "<u4")])
_INTERVAL = np.dtype([("months", "<i4"), ("days", "<i4"), ("clock", "<i8")])


@lru_cache(maxsize=1024)
def family_of(kind: pa.DataType) -> str:
    """Types of one family have the same type in Python."""
    if kind == pa.bool8():
        return "bool"
    if kind != pa.uuid():
        kind = storage_of(kind)
    if types.is_timestamp(kind):
        return "zoned timestamp" if kind.tz else "timestamp"
    return next((name for name, test in _FAMILIES.items() if test(kind)), str(kind))


def widened(first: pa.Field, second: pa.Field) -> pa.Field:
    """A field for the values of both. Raises TypeError if there is none."""
    one, other = first.type, second.type
    families = {family_of(one), family_of(other)} if one != other else set()
    if one == other or types.is_null(other) or (other == NO_FIELDS and types.is_map(one)):
        field = first
    elif types.is_null(one) or (one == NO_FIELDS and types.is_map(other)):
        field = second
    elif len(families) > 1 and families not in _NUMBERS:
        raise TypeError(f"both {one} and {other}")
    else:
        field = pa.field(first.name, _widened_type(storage_of(one), storage_of(other)))
    return field.with_nullable(first.nullable or second.nullable)


def _widened_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    if types.is_struct(one):
        ours, theirs = ({field.name: field for field in kind} for kind in (one, other))
        lacking = {name: pa.field(name, pa.null()) for name in ours | theirs}
        return pa.struct(map(widened, (lacking | ours).values(), (lacking | theirs).values()))
    if types.is_nested(one):
        kind = one if types.is_map(one) else pa.list_(pa.null())
        return with_fields(kind, list(map(widened, fields_of(one), fields_of(other))))
    if pa.uint64() in (one, other) and types.is_integer(one) and types.is_integer(other):
        return pa.uint64()
    if types.is_timestamp(one) and one.tz != other.tz:
        one, other = pa.timestamp(one.unit, "UTC"), pa.timestamp(other.unit, "UTC")
    if types.is_floating(one) != types.is_floating(other):
        return pa.float64()
    schemas = [pa.schema({"values": one}), pa.schema({"values": other})]
    return pa.unify_schemas(schemas, promote_options="permissive")[0].type


def conformed(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The same values in the type `kind`. Raises one of `ARROW_ERRORS` if they do not go in."""
    if array.type == kind:
        return array
    if types.is_null(array.type):
        return pa.nulls(len(array), kind)
    array = unwrapped(array)
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(conformed(array, kind.storage_type))
    if types.is_nested(kind):
        return _conformed_nested(array, kind)
    if array.type == pa.binary(12) and types.is_timestamp(kind):
        microseconds, rest = int96_parts(array)
        times = _like(array, pa.timestamp("us"), microseconds).cast(kind)
        return _like(array, kind, _values(times, np.dtype(np.int64)) + rest) if kind.unit == "ns" else times
    if array.type == pa.binary(12) and types.is_interval(kind):
        intervals = _values(array, _STORED_INTERVAL).astype(_INTERVAL)
        intervals["clock"] *= 10**6
        return _like(array, kind, intervals)
    if types.is_interval(array.type) and kind == pa.binary(12):
        intervals = _values(array, _INTERVAL).copy()
        intervals["clock"] //= 10**6
        return _like(array, kind, intervals.astype(_STORED_INTERVAL))
    return array.cast(storage_of(kind)).cast(kind)


def _conformed_nested(array: pa.Array, kind: pa.DataType) -> pa.Array:
    parts, fields, length = parts_of(array), fields_of(kind), len(array)
    if types.is_struct(kind):
        own = dict(zip(array.type.names, parts.children, strict=True)) if parts.sizes is None else {}
        parts = parts._replace(children=[own.get(f.name, pa.nulls(length)) for f in fields], sizes=None)
    elif array.type == NO_FIELDS:
        parts = parts._replace(children=[pa.nulls(0)] * 2, sizes=np.zeros(length, int))
    elif types.is_map(kind) and is_list(array.type):
        parts = parts._replace(children=parts.children[0].flatten())
    children = [conformed(child, field.type) for child, field in zip(parts.children, fields, strict=True)]
    if types.is_map(kind) and children[0].null_count:
        raise ValueError("a key of a map is null")
    return joined(parts._replace(children=children), kind)


def fits(array: pa.Array, field: pa.Field, hidden: int = 0) -> bool:
    """Whether the values would be read back the same from `field`. `hidden` nulls are in null structs."""
    kind, given = field.type, array.type
    if array.null_count > hidden and not field.nullable:
        return False
    if types.is_null(given) or (given == NO_FIELDS and types.is_map(kind)):
        return True
    if given == kind and not types.is_nested(kind):
        return True
    if family_of(given) != family_of(kind):
        return False
    if types.is_nested(given):
        return _fits_nested(array, storage_of(kind))
    if types.is_timestamp(kind) and _zone(given) != _zone(kind):
        return False
    try:
        narrow = conformed(array, kind)
        if isinstance(kind, pa.JsonType):
            for text in array.drop_null().to_pylist():
                msgspec.json.decode(text, type=msgspec.Raw)
    except (*ARROW_ERRORS, msgspec.DecodeError, RecursionError):
        return False
    # Of Arrow's casts, only that between floats rounds without a word.
    if not types.is_floating(kind):
        return True
    before, after = (numpy_of(side.drop_null()) for side in (array, narrow))
    return bool(((before == after) | np.isnan(before)).all())


def _fits_nested(array: pa.Array, kind: pa.DataType) -> bool:
    children, is_null, sizes = parts_of(array)
    if sizes is None:
        return bool(array.type.names == kind.names) and all(
            fits(child, field, array.null_count) for child, field in zip(children, kind, strict=True)
        )
    if types.is_fixed_size_list(kind) and (sizes[~is_null] != kind.list_size).any():
        return False
    return all(map(fits, children, fields_of(kind)))


def int96_parts(array: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Microseconds since 1970, and the nanoseconds beyond. It wraps as Spark's writer does in far years."""
    stored = _values(array, _INT96)
    nanoseconds, days = stored["nanoseconds"].copy(), stored["day"].astype(np.int64) - _JULIAN_1970
    if array.null_count:
        is_null = numpy_of(array.is_null())
        nanoseconds[is_null] = days[is_null] = 0
    microseconds = nanoseconds // 1000
    return days * (86_400 * 10**6) + microseconds, nanoseconds - microseconds * 1000


@lru_cache(maxsize=64)
def _zone(kind: pa.DataType) -> Any:
    """Arrow has several names for some zones."""
    return pa.scalar(pa.scalar(0, kind).as_py()).type.tz


def _values(array: pa.Array, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array), array.offset * dtype.itemsize)


def _like(array: pa.Array, kind: pa.DataType, values: NDArray[Any]) -> pa.Array:
    """`values`, with the nulls of `array`."""
    validity = array.is_valid().buffers()[1] if array.null_count else None
    return pa.Array.from_buffers(kind, len(array), [validity, pa.py_buffer(values.view(np.uint8))])
