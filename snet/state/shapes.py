"""The shapes that a window can have. Durations are in microseconds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from snet.model.errors import ProgramError
from snet.model.units import Duration
from snet.state.times import span

# A record is added to every window that it falls in.
MAX_OVERLAP = 10_000


@dataclass(frozen=True)
class Fixed:
    name: str
    size: int
    every: int
    # A time at which a window starts, in any form that a record's time can have.
    origin: Any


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


def tumbling(size: Duration, *, origin: Any = 0) -> Shape:
    """Windows that follow each other without gap or overlap. One starts at `origin`, by default the epoch."""
    length = span(size, "a window's size")
    return Fixed(f"tumbling {size}", length, length, origin)


def sliding(size: Duration, every: Duration, *, origin: Any = 0) -> Shape:
    """Windows that overlap: one starts at `origin`, and another `every` so often."""
    shape = Fixed(
        f"sliding {size} every {every}", span(size, "a window's size"), span(every, "every"), origin
    )
    return _checked(shape)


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
