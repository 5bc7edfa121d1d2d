"""Event times. Inside an operator they are whole microseconds since the epoch, so window bounds are exact."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from snet.model.errors import ProgramError, Refusal, brief
from snet.model.patterns import Record
from snet.model.units import Duration, seconds

SECOND = 1_000_000

_PER_SECOND = {"s": 1, "ms": 1000, "us": SECOND, "ns": 1000 * SECOND}
_MICROSECOND = timedelta(microseconds=1)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)
_EARLIEST, _LATEST = ((limit - _NAIVE_EPOCH) // _MICROSECOND for limit in (datetime.min, datetime.max))


class Arrival(enum.Enum):
    ARRIVAL = "the time at which a record entered the job"


ARRIVAL = Arrival.ARRIVAL

Time = str | Callable[[Record], Any] | Arrival


def span(value: Duration, what: str, *, zero: bool = False) -> int:
    """A duration in microseconds."""
    try:
        amount = seconds(value, what, zero=zero)
    except ValueError as error:
        raise ProgramError(str(error)) from None
    if 0 < amount < 1 / SECOND:
        raise ProgramError(f"{what} must be at least a microsecond, not {value!r}")
    return round(amount * SECOND)


class Scale:
    """Converts between times as records have them and microseconds. Numbers count `unit`s since the epoch."""

    def __init__(self, unit: str = "s") -> None:
        if unit not in _PER_SECOND:
            raise ProgramError(f"time_unit must be one of {', '.join(map(repr, _PER_SECOND))}, not {unit!r}")
        self._per_second = _PER_SECOND[unit]

    def read_plain(self, values: list[Any]) -> list[int] | None:
        """The times of a column of nothing but finite ints and floats, which is the common case."""
        factor = SECOND // self._per_second
        types = set(map(type, values))
        if factor and types <= {int}:
            return [value * factor for value in values]
        if factor and types <= {int, float}:
            with suppress(ValueError, OverflowError):
                return [round(value * factor) for value in values]
        return None

    def read(self, value: Any) -> int:
        try:
            return self._read(value)
        except (ValueError, TypeError, ArithmeticError):
            raise Refusal(
                f"cannot read {brief(value)} as a time. A time is a finite number, a datetime, "
                "or ISO text such as '2024-05-17T09:30:00Z'."
            ) from None

    def _read(self, value: Any) -> int:
        # Without the dash, some epoch times written as text would parse as dates.
        if isinstance(value, str) and value[4:5] == "-":
            value = datetime.fromisoformat(value)
        if isinstance(value, datetime):
            # A naive time counts as UTC, so the machine's zone never matters.
            return int((value - (_NAIVE_EPOCH if value.utcoffset() is None else _EPOCH)) // _MICROSECOND)
        if isinstance(value, date):
            return (value - _NAIVE_EPOCH.date()) // _MICROSECOND
        if type(value).__module__ == "numpy":
            return self._read((value.astype("datetime64[us]") if _is_datetime64(value) else value).item())
        if not isinstance(value, int | float | Decimal) or isinstance(value, bool):
            raise TypeError
        if self._per_second > SECOND:
            return math.floor(value) * SECOND // self._per_second
        return round(value * (SECOND // self._per_second))

    def write(self, time: int, like: Any) -> Any:
        """`time` in the form of the value `like`: a number, a datetime or text."""
        if not isinstance(like, str | date) and not _is_datetime64(like):
            whole, rest = divmod(time * self._per_second, SECOND)
            return time * self._per_second / SECOND if rest else whole
        parsed = datetime.fromisoformat(like) if isinstance(like, str) else like
        epoch = _EPOCH if getattr(parsed, "tzinfo", None) else _NAIVE_EPOCH
        # The window of a placeholder such as 9999-12-31 ends beyond the calendar.
        moment = epoch + min(max(time, _EARLIEST), _LATEST) * _MICROSECOND
        return moment.isoformat(" " if " " in like else "T") if isinstance(like, str) else moment


def _is_datetime64(value: Any) -> bool:
    return type(value).__name__ == "datetime64"
