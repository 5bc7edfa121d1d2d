"""Decides whether a column can hold a value unchanged. Databases would often round or cut it instead."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec

from lpel.connectors.sql.values import INTEGERS, Kind
from lpel.io.formats import to_json

# Stands for a value that does not fit.
UNFIT: Any = object()

_NUMBERS = ("int", "float", "decimal")


def fits_as_it_is(kind: Kind, target: str) -> bool:
    return kind in (target, "null") or target == "any" or (target == "number" and kind in ("int", "float"))


def fitted(value: Any, kind: Kind, target: str, converts: Callable[[Kind, str], bool] | None) -> Any:
    """What to send for a plain value, or `UNFIT`.

    `converts` is given for a table whose owner has chosen the types, and so wants values converted to them.
    """
    if fits_as_it_is(kind, target):
        return value
    if kind in _NUMBERS and target in (*_NUMBERS, "number"):
        return _number(value, target)
    if target == "json" and kind != "bytes" and not (converts and kind == "text"):
        return value if kind == "decimal" else to_json(value) if value == value else UNFIT
    if not converts:
        return UNFIT
    if (kind, target) == ("json", "array"):
        return items if isinstance(items := msgspec.json.decode(value), list) else UNFIT
    if target == "text" and kind != "bytes":
        return value if isinstance(value, str) else str(value).lower()
    if kind == "bool" and target in _NUMBERS:
        return int(value)
    return value if converts(kind, target) else UNFIT


def _number(value: Any, target: str) -> Any:
    if target == "decimal":
        return str(value)
    exact = Decimal(value)
    if exact.is_snan():
        return UNFIT
    if (
        target != "float"
        and exact.is_finite()
        and INTEGERS.start <= exact < INTEGERS.stop
        and exact == int(exact)
    ):
        return int(exact)
    if target == "int":
        return UNFIT
    near = float(exact)
    return near if exact.is_nan() or exact in (Decimal(near), Decimal(repr(near))) else UNFIT
