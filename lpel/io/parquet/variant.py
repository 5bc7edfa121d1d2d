"""Parquet's VARIANT, a value of any shape in a binary form, which Arrow hands over undecoded."""

from __future__ import annotations

import datetime as dt
import decimal
import struct
import uuid
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import pyarrow as pa

from lpel.io.exact_times import DAY, Date, Time, Timestamp, nanoseconds
from lpel.io.parquet.opening import VARIANT, has_mark

# As it is written: in one piece, with no part of it shredded into typed columns.
STORED = pa.struct(
    [pa.field("metadata", pa.binary(), False, {VARIANT: b""}), pa.field("value", pa.binary(), False)]
)

# The low two bits of a value's first byte, and the types of primitive that its other bits name.
_PRIMITIVE, _SHORT_TEXT, _OBJECT, _ARRAY = range(4)
_CONSTANTS = (None, True, False)
_INT64, _DOUBLE, _DECIMAL16, _DATE, _BYTES, _TEXT, _TIME, _UUID = 6, 7, 10, 11, 15, 16, 17, 20
_NUMBERS = {3: "<b", 4: "<h", 5: "<i", _INT64: "<q", _DOUBLE: "<d", 14: "<f"}
_DECIMAL_BYTES = {8: 4, 9: 8, _DECIMAL16: 16}
# The nanoseconds in a tick, and the zone.
_TIMESTAMPS = {12: (1000, dt.UTC), 13: (1000, None), 18: (1, dt.UTC), 19: (1, None)}
# In the first byte of an object or array that we write: all counts, ids and offsets take four bytes.
_WIDE_OBJECT, _WIDE_ARRAY = 0b11111, 0b111


def is_variant(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and any(has_mark(field, VARIANT) for field in kind)


def decoded(stored: Mapping[str, Any]) -> Any:
    """The value of a row, from the Python values of its columns."""
    try:
        data = stored["metadata"]
        width = (data[0] >> 6) + 1
        [count] = _numbers(data, 1, width, 1)
        bounds, start = _numbers(data, 1 + width, width, count + 1), 1 + width * (count + 2)
        names = [data[start + bounds[n] : start + bounds[n + 1]].decode() for n in range(count)]
        return _unshredded(stored, names)
    except (LookupError, TypeError, struct.error, RecursionError):
        raise ValueError("a variant is damaged") from None


def encoded(value: Any) -> dict[str, bytes]:
    names: dict[str, int] = {}
    data = _encoded(value, names)
    texts = [name.encode() for name in names]
    sizes = _wide([len(texts), *accumulate(map(len, texts), initial=0)])
    return {"metadata": b"\xc1" + sizes + b"".join(texts), "value": data}


def _unshredded(stored: Mapping[str, Any], names: list[str]) -> Any:
    rest = _value(stored["value"], 0, names) if stored.get("value") else None
    match stored.get("typed_value"):
        case None:
            return rest
        case dict() as fields:
            filled = (
                name for name, part in fields.items() if part and any(v is not None for v in part.values())
            )
            return dict(
                sorted(({name: _unshredded(fields[name], names) for name in filled} | (rest or {})).items())
            )
        case list() as items:
            return [_unshredded(item, names) for item in items]
        case typed:
            return typed


def _value(data: bytes, at: int, names: list[str]) -> Any:
    (head, form), at = divmod(data[at], 4), at + 1
    if form == _PRIMITIVE:
        return _primitive(head, data, at)
    if form == _SHORT_TEXT:
        return _piece(data, at, head).decode()
    id_width, width = (head >> 2 & 3) + 1 if form == _OBJECT else 0, (head & 3) + 1
    count_width = 4 if head & (16 if form == _OBJECT else 4) else 1
    [count] = _numbers(data, at, count_width, 1)
    offsets_at = at + count_width + count * id_width
    start = offsets_at + (count + 1) * width
    offsets = _numbers(data, offsets_at, width, count)
    # Items that shared their bytes could make a small value unfold without limit.
    if len(set(offsets)) < count:
        raise ValueError("a variant is damaged")
    items = [_value(data, start + offset, names) for offset in offsets]
    if form == _ARRAY:
        return items
    return dict(
        zip((names[n] for n in _numbers(data, at + count_width, id_width, count)), items, strict=True)
    )


def _primitive(kind: int, data: bytes, at: int) -> Any:
    if kind < len(_CONSTANTS):
        return _CONSTANTS[kind]
    if kind in _NUMBERS:
        return struct.unpack_from(_NUMBERS[kind], data, at)[0]
    if kind in _DECIMAL_BYTES:
        digits = int.from_bytes(_piece(data, at + 1, _DECIMAL_BYTES[kind]), "little", signed=True)
        return decimal.Decimal(f"{digits}e-{data[at]}")
    if kind in (_BYTES, _TEXT):
        content = _piece(data, at + 4, *_numbers(data, at, 4, 1))
        return content.decode() if kind == _TEXT else content
    if kind == _UUID:
        return uuid.UUID(bytes=_piece(data, at, 16))
    [ticks] = struct.unpack_from("<i" if kind == _DATE else "<q", data, at)
    if kind == _DATE:
        day = Date.of(ticks * DAY, None)
        return day if day.rest else dt.date.fromordinal(day.toordinal())
    if kind == _TIME:
        return dt.time.fromisoformat(Time.of(ticks * 1000, None).isoformat())
    tick, zone = _TIMESTAMPS[kind]
    moment = Timestamp.of(ticks * tick, zone)
    return moment if moment.rest else dt.datetime.combine(moment.date(), moment.timetz())


def _encoded(value: Any, names: dict[str, int]) -> bytes:
    if isinstance(value, Mapping):
        labels = sorted(value, key=str.encode)
        ids = [names.setdefault(label, len(names)) for label in labels]
        return _container(
            _WIDE_OBJECT << 2 | _OBJECT, ids, [_encoded(value[label], names) for label in labels]
        )
    if isinstance(value, list | tuple):
        return _container(_WIDE_ARRAY << 2 | _ARRAY, [], [_encoded(item, names) for item in value])
    if hasattr(value, "tolist"):
        return _encoded(value.tolist(), names)
    kind, data = _encoded_primitive(value)
    return bytes([kind << 2]) + data


def _encoded_primitive(value: Any) -> tuple[int, bytes]:
    match value:
        case None | bool():
            return _CONSTANTS.index(value), b""
        case int() if -(1 << 63) <= value < 1 << 63:
            return _INT64, struct.pack("<q", value)
        case float():
            return _DOUBLE, struct.pack("<d", value)
        case int() | decimal.Decimal():
            whole, _, fraction = f"{decimal.Decimal(value):f}".partition(".")
            return _DECIMAL16, bytes([len(fraction)]) + int(whole + fraction).to_bytes(
                16, "little", signed=True
            )
        case str() | bytes():
            data = value.encode() if isinstance(value, str) else value
            return _TEXT if isinstance(value, str) else _BYTES, _wide([len(data)]) + data
        case uuid.UUID():
            return _UUID, value.bytes
        case dt.datetime():
            form = (1 if nanoseconds(value) % 1000 else 1000, value.tzinfo and dt.UTC)
            [kind] = (kind for kind, known in _TIMESTAMPS.items() if known == form)
            return kind, (nanoseconds(value) // form[0]).to_bytes(8, "little", signed=True)
        case dt.date():
            return _DATE, struct.pack("<i", nanoseconds(value) // DAY)
        case dt.time():
            return _TIME, struct.pack("<q", nanoseconds(value) // 1000)
    raise TypeError(f"a variant has no {type(value).__name__}")


def _container(head: int, ids: list[int], items: list[bytes]) -> bytes:
    return (
        bytes([head]) + _wide([len(items), *ids, *accumulate(map(len, items), initial=0)]) + b"".join(items)
    )


def _wide(numbers: list[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _numbers(data: bytes, at: int, width: int, count: int) -> list[int]:
    data = _piece(data, at, width * count)
    return [int.from_bytes(data[n : n + width], "little") for n in range(0, len(data), width)]


def _piece(data: bytes, at: int, size: int) -> bytes:
    if at + size > len(data):
        raise IndexError
    return data[at : at + size]
