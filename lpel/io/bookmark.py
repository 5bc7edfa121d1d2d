"""A place in a source's files, from which a job that resumes can read on without reading what is before."""

from __future__ import annotations

from collections import deque

from msgspec import Struct
from msgspec.structs import replace


class Bookmark(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """So many `items` after the byte `offset` of the file with the number `file`. Checkpoints store it."""

    file: int = 0
    offset: int = 0
    # The number of the line that starts at `offset`. 0 if a range ended there, which may be inside a line.
    line: int = 0
    items: int = 0
    # The numbers of the files whose tops have settled how CSV is read from here on.
    layouts: tuple[int, ...] = ()
    # A merge has these instead of a place, and `items` are of the merge.
    members: tuple[MemberMark, ...] = ()


class MemberMark(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One source of a merge has given so many `records`. It can be read from `start` on."""

    records: int = 0
    start: Bookmark | None = None
    # Before that. Some items are blank, and give no record.
    items_before: int = 0
    records_before: int = 0


class Bookmarks:
    """Those of a pass since its last checkpoint. One thread may `add` while another asks."""

    def __init__(self, start: Bookmark | None) -> None:
        self._items = 0
        self._after: deque[tuple[int, Bookmark | None]] = deque([(0, start)])

    def add(self, items: int, bookmark: Bookmark | None) -> None:
        """It is so many items after the one before."""
        self._items += items
        self._after.append((self._items, bookmark))

    def after(self, count: int) -> Bookmark | None:
        """Only items that are drawn one by one end a batch between two, and those are never guessed."""
        while len(self._after) > 1 and self._after[1][0] <= count:
            self._after.popleft()
        before, last = self._after[0]
        return last and replace(last, items=last.items + count - before)
