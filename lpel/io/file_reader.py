"""Reads a source's files in turn, and keeps a bookmark for each place at which a checkpoint may be taken."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from lpel.io.bookmark import Bookmark
from lpel.io.chunk import Chunk, Splitter, SplitterReader
from lpel.io.splits import Splitting


class FileSplitter(Splitter, Protocol):
    def tell(self) -> Bookmark:
        """Where the last `cut` ended."""

    def seek(self, offset: int, line: int) -> bool:
        """Before anything else, go to that place of a bookmark. False if it cuts the file in another way."""


class FileReader(SplitterReader[FileSplitter]):
    """`splitters` begin with the file of the bookmark that they are given."""

    def __init__(
        self, splitters: Callable[[Bookmark, Splitting], Generator[FileSplitter]], name: str
    ) -> None:
        super().__init__(partial(splitters, Bookmark()), name)
        self._splitters_from = splitters
        self._start: Bookmark | None = None
        self._cut_items = 0
        # For each chunk since the last checkpoint: the items up to its end, and the bookmark there.
        self._bookmarks: deque[tuple[int, Bookmark | None]] = deque()

    def use_bookmarks(self, start: Bookmark | None) -> None:
        self._start = start
        self._bookmarks.append((0, start))

    def skip(self, count: int) -> None:
        if start := self._start:
            splitters = self._splitters_from(start, self._splitting)
            splitter = next(splitters, None)
            if not start.offset or (splitter and splitter.seek(start.offset, start.line)):
                self._splitters, self._splitter, count = splitters, splitter, start.items
            else:
                splitters.close()
                self._bookmarks[0] = (0, None)
        super().skip(count)

    def bookmark(self, count: int) -> Bookmark | None:
        """Only items that are drawn one by one end a batch inside a chunk, and those are never guessed."""
        bookmarks = self._bookmarks
        while len(bookmarks) > 1 and bookmarks[1][0] <= count:
            bookmarks.popleft()
        before, last = bookmarks[0]
        return last and replace(last, items=last.items + count - before)

    def _cut_from(self, splitter: FileSplitter, wanted: int) -> Chunk | None:
        chunk = splitter.cut(wanted)
        if chunk and self._bookmarks and not self._splitting.is_survey:
            self._cut_items += chunk.count
            self._bookmarks.append((self._cut_items, splitter.tell()))
        return chunk
