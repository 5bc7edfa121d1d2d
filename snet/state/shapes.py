"""The shapes that a window can have. Durations are in microseconds."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from snet.model.errors import ProgramError
from snet.model.units import Duration
from snet.state.times import SECOND, span

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

# A record is added to every window that it falls in.
MAX_OVERLAP = 10_000

_LONGEST_MONTH = 31 * 86400 * SECOND


@dataclass(frozen=True)
class Fixed:
    name: str
    size: int
    every: int
    # A time at which a window starts, in any form that a record's time can have.
    origin: Any
    zone: str | None
    # If not 0, `every` stands for so many months.
    months: int


@dataclass(frozen=True)
class Session:
    name: str
    gap: int


@dataclass(frozen=True)
class Counted:
    name: str
    size: int
    every: int


Shape = Fixed | Session | Counted


def tumbling(size: Duration, *, zone: str | ZoneInfo | None = None, origin: Any = None) -> Shape:
    """Windows that follow each other without gap or overlap.

    :param size: A duration, or whole months or years, such as "1mo", "3mo" or "1y".
    :param zone: A name such as "Europe/Berlin". The windows then follow that zone's clocks: a day runs from
        midnight to midnight, however long that takes, and weeks start on Monday. Where the clocks repeat an
        hour, windows of up to an hour come twice and longer ones stretch. Bounds that are datetimes or text
        have the zone's offset. A record's time that has no zone still counts as UTC, so if times are written
        in local time without an offset, give no zone.
    :param origin: A time at which a window starts, by default the start of 1970. With `zone`, an origin that
        has no offset is on that zone's clock: "2024-01-01T06:00" makes days start at six all year.
    """
    length, months = _length(size, "a window's size")
    return _fixed(f"tumbling {size}", length, length, origin, zone, months)


def sliding(
    size: Duration, every: Duration, *, zone: str | ZoneInfo | None = None, origin: Any = None
) -> Shape:
    """Windows that overlap.

    :param size: A duration, or whole months or years, such as "3mo" or "1y".
    :param every: How often a window starts. With months or a `zone`, each window is made of whole tumbling
        windows of this length, so `size` must be a multiple of it.
    :param zone: As for `tumbling`.
    :param origin: As for `tumbling`.
    """
    name = f"sliding {size} every {every}"
    (length, size_months), (step, months) = _length(size, "a window's size"), _length(every, "every")
    if bool(size_months) != bool(months):
        raise ProgramError(
            f"window {name!r} mixes months with days or hours, but months differ in length. "
            "Give both in months, or neither, as in sliding('30d', every='1d')."
        )
    shape = _checked(_fixed(name, length, step, origin, zone, months))
    if (months or zone is not None) and length % step:
        raise ProgramError(f"window {name!r} follows the calendar, so its size must be a multiple of `every`")
    return shape


def _length(value: Duration, what: str) -> tuple[int, int]:
    """The most that it can last, and its number of months or else 0."""
    if not (found := re.fullmatch(r"\s*([\d.]+)\s*(mo|months?|y|years?)\s*", str(value).lower())):
        return span(value, what), 0
    if not re.fullmatch(r"0*[1-9]\d{0,3}", found[1]):
        raise ProgramError(f"{what} must be a whole number of months or years from 1 to 9999, not {value!r}")
    months = int(found[1]) * (12 if found[2].startswith("y") else 1)
    return months * _LONGEST_MONTH, months


def _fixed(name: str, size: int, every: int, origin: Any, zone: object, months: int) -> Fixed:
    if zone is None:
        return Fixed(name, size, every, origin, None, months)
    try:
        from zoneinfo import ZoneInfo

        ZoneInfo(str(zone))
    except (KeyError, ValueError, OSError):
        from zoneinfo import available_timezones

        known = available_timezones()
        close = [each for each in sorted(known) if each.lower().endswith(str(zone).lower().replace(" ", "_"))]
        import difflib

        close = close or difflib.get_close_matches(str(zone), known)
        advice = f" Did you mean {close[0]!r}?" if close and zone else ""
        raise ProgramError(
            f"zone must name a time zone, such as 'Europe/Berlin' or 'UTC', not {zone!r}."
            + (advice if known else " This machine has no time zones: install the package tzdata.")
        ) from None
    return Fixed(f"{name} in {zone}", size, every, origin, str(zone), months)


def session(gap: Duration) -> Shape:
    """A window for each run of a key's records that are less than `gap` apart."""
    return Session(f"session {gap}", span(gap, "a session's gap"))


def counted(size: int, every: int | None = None) -> Shape:
    """Windows of `size` records of a key. They overlap if one starts `every` so many records."""
    name = f"{size} records" if every is None else f"{size} records every {every}"
    shape = Counted(name, size, size if every is None else every)
    if not all(isinstance(number, int) and number > 0 for number in (shape.size, shape.every)):
        raise ProgramError(f"snet.counted needs positive whole numbers, not {name}")
    return _checked(shape)


def _checked(shape: Fixed | Counted) -> Shape:
    if shape.every > shape.size:
        raise ProgramError(f"window {shape.name!r} would skip records: `every` is more than its size")
    if shape.size > MAX_OVERLAP * shape.every:
        raise ProgramError(f"window {shape.name!r} would put each record in over {MAX_OVERLAP:,} windows")
    return shape
