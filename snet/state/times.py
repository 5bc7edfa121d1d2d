"""Event times. Inside an operator they are whole microseconds since the epoch, so window bounds are exact."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import repeat
from operator import itemgetter, sub
from typing import Any

from snet.model.errors import ProgramError, Refusal, brief
from snet.model.patterns import Record
from snet.model.units import Duration, seconds

SECOND = 1_000_000
# Of a duration. With the limit on times, this keeps their sums within 64 bits.
LONGEST_SECONDS = 10**12

_PER_SECOND = {"s": 1, "ms": 1000, "us": SECOND, "ns": 1000 * SECOND}
_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# So many seconds are the year 5138, but so many milliseconds are 1973.
_MAX_ASSUMED_SECONDS = 10**11
_MAX_SECONDS = 4 * 10**12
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
    if amount > LONGEST_SECONDS:
        raise ProgramError(f"{what} can be at most {LONGEST_SECONDS:.0e} seconds, not {value!r}")
    return round(amount * SECOND)


def in_words(duration: int) -> str:
    """A duration in microseconds as users write it."""
    for unit, length in (("d", 86400 * SECOND), ("h", 3600 * SECOND), ("min", 60 * SECOND)):
        if duration >= 2 * length:
            return f"{duration * 10 // length / 10:g}{unit}"
    return f"{duration / SECOND:g}s"


def form_of(value: Any) -> str:
    """How a time is written, so that the times in results can be written likewise."""
    if not isinstance(value, str | date) and not _is_datetime64(value):
        return "number"
    parsed = datetime.fromisoformat(value) if isinstance(value, str) else value
    zone = "zoned " if getattr(parsed, "tzinfo", None) else ""
    if not isinstance(value, str):
        return f"{zone}datetime"
    return f"{zone}text with a space" if " " in value else f"{zone}text"


class Scale:
    """Converts between times as records have them and microseconds. Numbers count `unit`s since the epoch.

    Without a unit they count seconds, and those that are too large for that to be likely are refused.
    """

    def __init__(self, unit: str | None) -> None:
        if unit is not None and unit not in _PER_SECOND:
            raise ProgramError(f"time_unit must be one of {', '.join(map(repr, _PER_SECOND))}, not {unit!r}")
        self.unit = unit or "s"
        self.per_second = _PER_SECOND[self.unit]
        self._is_assumed = unit is None
        self.limit = (_MAX_ASSUMED_SECONDS if unit is None else _MAX_SECONDS) * self.per_second

    def read_plain(self, values: list[Any]) -> list[int] | None:
        """The times of a column of sound values of one usual kind. None if each needs a closer look."""
        types = set(map(type, values))
        with suppress(ValueError, OverflowError, TypeError, IndexError):
            if types == {str} and set(map(itemgetter(4), values)) == {"-"}:
                values, types = list(map(datetime.fromisoformat, values)), {datetime}
            if types == {datetime}:
                epoch = _NAIVE_EPOCH if values[0].utcoffset() is None else _EPOCH
                # Twice as fast as dividing by a microsecond.
                spans = map(sub, values, repeat(epoch))
                return [(each.days * 86400 + each.seconds) * SECOND + each.microseconds for each in spans]
            if types <= {int, float} and -self.limit < min(values) and max(values) < self.limit:
                factor = SECOND // self.per_second
                if types == {int}:
                    return [v * factor for v in values] if factor else [v // 1000 for v in values]
                return [round(value * factor) for value in values] if factor else None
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
            since = value - (_NAIVE_EPOCH if value.utcoffset() is None else _EPOCH)
            return (since.days * 86400 + since.seconds) * SECOND + since.microseconds
        if isinstance(value, date):
            return (value - _NAIVE_EPOCH.date()) // _MICROSECOND
        if type(value).__module__ == "numpy":
            return self._read((value.astype("datetime64[us]") if _is_datetime64(value) else value).item())
        if not isinstance(value, int | float | Decimal) or isinstance(value, bool):
            raise TypeError
        if abs(math.trunc(value)) >= self.limit:
            raise Refusal(self._too_large(value))
        if self.per_second > SECOND:
            return math.floor(value) * SECOND // self.per_second
        return round(value * (SECOND // self.per_second))

    def _too_large(self, value: Any) -> str:
        fitting = [unit for unit, n in _PER_SECOND.items() if abs(value) < _MAX_ASSUMED_SECONDS * n]
        advice = f" If it counts {_NAMES[fitting[0]]}, pass time_unit={fitting[0]!r}." if fitting else ""
        reading = "without time_unit=, which means seconds" if self._is_assumed else f"in {_NAMES[self.unit]}"
        return f"cannot take {brief(value)} as a time {reading}: it is thousands of years away.{advice}"

    def write(self, time: int, form: str) -> Any:
        """`time` as a number, a datetime or text: see `form_of`."""
        if form == "number":
            whole, rest = divmod(time * self.per_second, SECOND)
            return time * self.per_second / SECOND if rest else whole
        epoch = _EPOCH if form.startswith("zoned") else _NAIVE_EPOCH
        # The window of a placeholder such as 9999-12-31 ends beyond the calendar.
        moment = epoch + min(max(time, _EARLIEST), _LATEST) * _MICROSECOND
        return moment.isoformat(" " if form.endswith("space") else "T") if "text" in form else moment


def _is_datetime64(value: Any) -> bool:
    return type(value).__name__ == "datetime64"
