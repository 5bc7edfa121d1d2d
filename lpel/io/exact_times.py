"""Dates, times and durations that Python's own types cannot hold: with nanoseconds, or beyond the year 9999.

Each is a subclass of Python's type and works wherever that does. It also keeps its exact value, by which it
is printed, compared with others of its class, and written. Arithmetic has Python's range and resolution.
"""

from __future__ import annotations

import datetime as dt
import operator
from collections.abc import Callable
from typing import Any, Self

DAY = 86_400 * 10**9

_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_LIMITS = ((dt.date.min, dt.time.min), (dt.date.max, dt.time.max))
# The calendar repeats after this many days, which are 400 years.
_CYCLE = 146_097


def _comparison(compare: Callable[[Any, Any], bool]) -> Any:
    def method(self: _Exact, other: object) -> Any:
        inherited = super(_Exact, self)
        if type(other) is type(self) and inherited.__eq__(other):
            return compare(self.rest, other.rest)
        return getattr(inherited, f"__{compare.__name__}__")(other)

    return method


def _field(name: str) -> Any:
    """A field of the calendar, which is true also where the inherited one has stopped at its limit."""

    def value(self: Any) -> Any:
        if abs(self.rest) < 1000:
            return getattr(super(_Exact, self), name)
        years, moment = _calendar(nanoseconds(self))
        return getattr(moment, name) + (years if name == "year" else 0)

    return property(value)


class _Exact:
    # The nanoseconds by which the value differs from what its base class holds.
    rest = 0

    __eq__, __ne__, __lt__ = map(_comparison, (operator.eq, operator.ne, operator.lt))
    __le__, __gt__, __ge__ = map(_comparison, (operator.le, operator.gt, operator.ge))

    def __hash__(self) -> int:
        return super().__hash__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return *super().__reduce_ex__(protocol)[:2], vars(self) or None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def _exactly(self, value: int) -> Self:
        self.rest = value - nanoseconds(self)
        return self


class Timestamp(_Exact, dt.datetime):
    # That of its column, if it lies beyond Python's range and so is given in UTC.
    zone: dt.tzinfo | None = None
    year, month, day, hour, minute, second = map(_field, ("year", "month", "day", "hour", "minute", "second"))

    @classmethod
    def of(cls, value: int, zone: dt.tzinfo | None) -> Self:
        """`value` is in nanoseconds since 1970."""
        try:
            near = _EPOCH.replace(tzinfo=zone and dt.UTC) + _microseconds(value)
            near = near.astimezone(zone) if zone else near
        except OverflowError:
            # Zones have no rules for such years.
            far = cls.combine(*_LIMITS[value > 0], zone and dt.UTC)
            far.zone = zone
            return far._exactly(value)
        return cls.combine(near.date(), near.timetz())._exactly(value)

    def isoformat(self, sep: str = "T", timespec: str = "auto") -> str:
        if not self.rest or timespec != "auto":
            return super().isoformat(sep, timespec)
        local = nanoseconds(self) + nanoseconds(self.utcoffset() or dt.timedelta())
        return f"{_date_text(local)}{sep}{_clock_text(local % DAY)}{super().isoformat(sep, 'seconds')[19:]}"

    def timestamp(self) -> float:
        return super().timestamp() + self.rest / 1e9


class Date(_Exact, dt.date):
    year, month, day = map(_field, ("year", "month", "day"))

    @classmethod
    def of(cls, value: int, zone: None) -> Self:
        ordinal = min(max(value // DAY + _EPOCH.toordinal(), 1), dt.date.max.toordinal())
        return cls.fromordinal(ordinal)._exactly(value)

    def isoformat(self) -> str:
        return _date_text(nanoseconds(self))


class Time(_Exact, dt.time):
    @classmethod
    def of(cls, value: int, zone: dt.tzinfo | None) -> Self:
        """`value` is in nanoseconds since midnight, and may be 24:00."""
        near = _EPOCH + _microseconds(min(max(value, 0), DAY - 1))
        return cls(near.hour, near.minute, near.second, near.microsecond, zone)._exactly(value)

    def isoformat(self, timespec: str = "auto") -> str:
        if not self.rest or timespec != "auto":
            return super().isoformat(timespec)
        return _clock_text(nanoseconds(self)) + super().isoformat("seconds")[8:]


class Duration(_Exact, dt.timedelta):
    @classmethod
    def of(cls, value: int, zone: None) -> Self:
        limit = dt.timedelta.max.days * DAY
        return cls(microseconds=_microseconds(min(max(value, -limit), limit)) // _MICROSECOND)._exactly(value)

    def __str__(self) -> str:
        days, clock = divmod(nanoseconds(self), DAY)
        return f"{days} days, {_clock_text(clock)}" if self.rest else super().__str__()

    def isoformat(self) -> str:
        seconds, fraction = divmod(abs(value := nanoseconds(self)), 10**9)
        return f"{'-' * (value < 0)}PT{seconds}{f'.{fraction:09}'.rstrip('0').rstrip('.')}S"


class Interval(Duration):
    """Months, days and nanoseconds. As a `timedelta`, a month has 30 days."""

    parts = (0, 0, 0)

    @classmethod
    def of_parts(cls, months: int, days: int, value: int) -> Self:
        interval = cls.of((30 * months + days) * DAY + value, None)
        interval.parts = (months, days, value)
        return interval

    def isoformat(self) -> str:
        months, days, value = self.parts
        return f"P{months}M{days}D{Duration.of(value, None).isoformat()[1:]}"


def nanoseconds(value: Any) -> int:
    """Since 1970 for a date or datetime, since midnight for a time, and in all for a timedelta."""
    span: dt.timedelta
    if isinstance(value, dt.datetime):
        span = value - _EPOCH.replace(tzinfo=None if value.utcoffset() is None else dt.UTC)
    elif isinstance(value, dt.date):
        span = value - _EPOCH.date()
    elif isinstance(value, dt.time):
        span = dt.datetime.combine(_EPOCH, value, None) - _EPOCH
    else:
        span = value
    return span // _MICROSECOND * 1000 + int(getattr(value, "rest", 0))


def _microseconds(value: int) -> dt.timedelta:
    """Rounded towards zero, as DuckDB does."""
    return dt.timedelta(microseconds=value // 1000 if value > 0 else -(-value // 1000))


def _calendar(value: int) -> tuple[int, dt.datetime]:
    """A datetime that Python can hold, and the years by which it is too early."""
    cycles, rest = divmod(value, _CYCLE * DAY)
    return 400 * cycles, _EPOCH + _microseconds(rest)


def _date_text(value: int) -> str:
    years, moment = _calendar(value)
    year = moment.year + years
    return f"{year:04}-{moment:%m-%d}" if 0 <= year <= 9999 else f"{year:+07}-{moment:%m-%d}"


def _clock_text(value: int) -> str:
    seconds, fraction = divmod(value, 10**9)
    digits = f".{fraction:09}".removesuffix("000") if fraction else ""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{digits}"
