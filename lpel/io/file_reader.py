"""Reads a source's files in turn, and keeps a bookmark for each place at which a checkpoint may be taken."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import Protocol

from lpel.io.bookmark import Bookmark, Bookmarks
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
        self._bookmarks: Bookmarks | None = None

    def use_bookmarks(self, start: Bookmark | None) -> None:
        self._start, self._bookmarks = start, Bookmarks(start)

    def skip(self, count: int) -> None:
        if start := self._start:
            splitters = self._splitters_from(start, self._splitting)
            splitter = next(splitters, None)
            if not start.offset or (splitter and splitter.seek(start.offset, start.line)):
                self._splitters, self._splitter, count = splitters, splitter, start.items
            else:
                splitters.close()
                self.use_bookmarks(None)
        super().skip(count)

    def bookmark(self, count: int) -> Bookmark | None:
        return self._bookmarks.after(count) if self._bookmarks else None

    def _cut_from(self, splitter: FileSplitter, wanted: int) -> Chunk | None:
        chunk = splitter.cut(wanted)
        if chunk and self._bookmarks and not self._splitting.is_survey:
            self._bookmarks.add(chunk.count, splitter.tell())
        return chunk
