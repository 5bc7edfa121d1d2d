"""Gives each value a kind, and a plain form that both databases take: a number, text or bytes."""

from __future__ import annotations

import datetime
import enum
import os
from collections.abc import Callable
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import msgspec

from lpel.io.formats import JSON_ERRORS, to_json
from lpel.io.json_sink import count_not_finite
from snet.model.errors import brief
from snet.model.warning import warn

# Checkpoints hold these names. "absent" stands for a label that a record lacks, and "invalid" for a value
# that no database can hold.
Kind = Literal[
    "null", "bool", "int", "float", "decimal", "text", "bytes", "json", "uuid",
    "date", "time", "timestamp", "timestamptz", "interval", "absent", "invalid",
]  # fmt: skip

INTEGERS = range(-(2**63), 2**63)
ABSENT = object()

_AS_THEY_ARE: dict[type, Kind] = {bool: "bool", int: "int", float: "float", str: "text", bytes: "bytes"}


def plain_column(values: list[Any]) -> tuple[Kind | list[Kind], list[Any]]:
    """The kind of all that are not None, or else of each, and their plain forms.

    This does not look for huge integers and broken text, which are rare. `plain_values` does.
    """
    types = set(map(type, values))
    if len(types - {type(None)}) == 1:
        [only] = types - {type(None)}
        if only in _AS_THEY_ARE:
            return _AS_THEY_ARE[only], values
        if only is datetime.datetime and (times := _plain_times(values)):
            return times
    return plain_values(values)


def plain_values(values: list[Any]) -> tuple[Kind | list[Kind], list[Any]]:
    pairs = list(map(_checked, values))
    kinds: list[Kind] = [kind for kind, _ in pairs]
    distinct = set(kinds) - {"null"} or {"null"}
    is_uniform = len(distinct) == 1 and not distinct & {"absent", "invalid"}
    return distinct.pop() if is_uniform else kinds, [value for _, value in pairs]


def _plain_times(values: list[Any]) -> tuple[Kind, list[Any]] | None:
    """As `_plain` would give them, but several times as fast."""
    naive = {value.tzinfo is None for value in values if value}
    if len(naive) > 1:
        return None
    try:
        moments = values if True in naive else [value and value.astimezone(datetime.UTC) for value in values]
    except OverflowError:
        return None
    text = msgspec.json.encode(moments).replace(b"T", b" ").replace(b"Z", b"+00:00")
    return "timestamp" if naive.pop() else "timestamptz", msgspec.json.decode(text)


def _checked(value: Any) -> tuple[Kind, Any]:
    try:
        return _plain(value)
    except (*JSON_ERRORS, OverflowError):
        return "invalid", brief(value).encode(errors="backslashreplace").decode()


def _plain(value: Any) -> tuple[Kind, Any]:
    match value:
        case None:
            return "null", None
        case _ if value is ABSENT:
            return "absent", None
        case enum.Enum():
            return _plain(value.value)
        case bool():
            return "bool", value
        case int():
            return ("int", int(value)) if int(value) in INTEGERS else ("decimal", str(value))
        case float():
            return "float", float(value)
        case str():
            return "text", value.encode().decode()
        case dict() | list() | tuple():
            return "json", _json(value)
        case Decimal():
            return "decimal", str(value)
        case datetime.date() if value != value:  # pandas' NaT.
            return "null", None
        case datetime.datetime() if getattr(value, "nanosecond", 0):
            raise ValueError("nanoseconds")
        case datetime.datetime() if value.utcoffset() is None:
            return "timestamp", value.isoformat(" ")
        case datetime.datetime():
            # One instant is then one key in SQLite too, and times sort as text.
            return "timestamptz", value.astimezone(datetime.UTC).isoformat(" ")
        case datetime.date():
            return "date", value.isoformat()
        case datetime.time():
            return "text" if value.tzinfo else "time", value.isoformat()
        case datetime.timedelta():
            return "interval", f"{Decimal(value // datetime.timedelta.resolution).scaleb(-6):f}"
        case bytes() | bytearray() | memoryview():
            return "bytes", bytes(value)
        case UUID():
            return "uuid", str(value)
        case os.PathLike():
            return _plain(os.fspath(value))
    if getattr(value, "shape", None) == () and hasattr(value, "dtype"):
        return _plain(_from_numpy(value))
    return "json", _json(value)


def _from_numpy(value: Any) -> Any:
    if value.dtype.kind in "mM" and isinstance(value.item(), int):
        exact, value = value, value.astype(f"{value.dtype.kind}8[us]")
        if value != exact:
            raise ValueError("nanoseconds")
    return value.item()


def _json(value: Any) -> str:
    text = to_json(value)
    if "null" in text and count_not_finite([value]):
        warn("NaN or an infinity in a list or dict became null, since JSON has no form for them")
    return text


# The way back, for a database that keeps the plain forms.
RESTORERS: dict[str, Callable[[Any], Any]] = {
    "bool": bool,
    "decimal": Decimal,
    "json": msgspec.json.decode,
    "uuid": UUID,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timestamp": datetime.datetime.fromisoformat,
    "timestamptz": datetime.datetime.fromisoformat,
    "interval": lambda seconds: datetime.timedelta(seconds=float(seconds)),
}
