"""Durations and sizes as people write them."""

from __future__ import annotations

import math
import re
from datetime import timedelta
from numbers import Real

Duration = float | str | timedelta

_SECONDS = {"us": 1e-6, "ms": 1e-3, "": 1, "s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_BYTES = {"": 1, "b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}


def seconds(value: Duration, what: str, *, zero: bool = False) -> float:
    """Seconds from a number, a timedelta, or text such as "200ms"."""
    amount = value.total_seconds() if isinstance(value, timedelta) else _amount(value, _SECONDS)
    if not (0 < amount < math.inf or (zero and amount == 0)):
        examples = "0.2, '200ms', '5s', '10min', '2h' or '1d'"
        raise ValueError(f"{what} must be a positive duration such as {examples}, not {value!r}")
    return amount


def size(value: int | str, what: str) -> int:
    """Bytes from a number, or text such as "64MB"."""
    amount = _amount(value, _BYTES)
    if not 1 <= amount < math.inf:
        raise ValueError(f"{what} must be a positive size such as '500kB', '64MB' or '2GiB', not {value!r}")
    return int(amount)


def _amount(value: object, units: dict[str, float]) -> float:
    if isinstance(value, Real) and not isinstance(value, bool):
        return float(value) if value < 1e300 and not value < 0 else math.nan
    parts = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", str(value).lower())
    return float(parts[1]) * units.get(parts[2], math.nan) if parts else math.nan
