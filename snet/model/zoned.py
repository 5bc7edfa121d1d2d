"""Makes zoned datetimes compare as the instants that they are.

When clocks go back, an hour comes twice. Python compares two datetimes of one zone by the clock alone, so it
takes 02:30 in summer time for 02:30 in winter time. While such a datetime serves as a key or is compared, it
is *pinned* to its offset. The offset's name keeps the zone, so that results show it as it came.
"""

from __future__ import annotations

from datetime import datetime, timezone
from itertools import chain
from typing import Any

_MARK = "pinned in "
_MAY_BE_ZONED = frozenset({datetime, tuple})


def pinned(value: Any) -> Any:
    """A datetime, or a tuple with some, that compares rightly. Any other value stays as it is."""
    if type(value) is tuple:
        return value if _MAY_BE_ZONED.isdisjoint(map(type, value)) else tuple(map(pinned, value))
    if type(value) is not datetime or (zone := value.tzinfo) is None or type(zone) is timezone:
        return value
    offset = value.utcoffset()
    if offset is None or offset == value.replace(fold=1 - value.fold).utcoffset():
        return value
    key = getattr(zone, "key", None)
    return value.replace(tzinfo=timezone(offset, _MARK + key) if key else timezone(offset), fold=0)


def may_be_pinned(values: list[Any]) -> bool:
    kinds = set(map(type, values))
    if kinds == {tuple}:
        kinds = set(map(type, chain.from_iterable(values)))
    return not kinds.isdisjoint(_MAY_BE_ZONED)


def all_pinned(values: list[Any]) -> list[Any]:
    return list(map(pinned, values)) if may_be_pinned(values) else values


def unpinned(value: Any) -> Any:
    """The reverse of `pinned`."""
    if type(value) not in _MAY_BE_ZONED:
        return value
    if type(value) is tuple:
        return value if _MAY_BE_ZONED.isdisjoint(map(type, value)) else tuple(map(unpinned, value))
    if type(value.tzinfo) is not timezone or not (name := value.tzname()).startswith(_MARK):
        return value
    from zoneinfo import ZoneInfo

    first = value.replace(tzinfo=ZoneInfo(name.removeprefix(_MARK)))
    return first if first.utcoffset() == value.utcoffset() else first.replace(fold=1)
