"""A place in a source's files, from which a job that resumes can read on without reading what is before."""

from __future__ import annotations

from msgspec import Struct


class Bookmark(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """So many `items` after the byte `offset` of the file with the number `file`. Checkpoints store it."""

    file: int = 0
    offset: int = 0
    # The number of the line that starts at `offset`. 0 if a range ended there, which may be inside a line.
    line: int = 0
    items: int = 0
    # The numbers of the files whose tops have settled how CSV is read from here on.
    layouts: tuple[int, ...] = ()
