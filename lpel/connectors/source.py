"""What logs and brokers have in common as sources."""

from __future__ import annotations

import logging
from itertools import repeat
from typing import Any

from lpel.io.chunk import Chunk, ChunkReader
from lpel.wire.payloads import pack
from lpel.wire.shared_buffer import Payload

# For what a job survives, but its user should know: a lost connection, a truncated log.
log = logging.getLogger("lpel")


class LiveReader(ChunkReader):
    """Its `chunks` waits until there is something, and then gives all that is at hand."""

    takes_what_it_has = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._coming = self.chunks()
        self._current: Chunk | None = None
        self._at = 0

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        drawn = 0
        while drawn < len(tickets) and (chunk := self._unused()):
            # If the tickets were cleared during the wait, what has ended it goes at once.
            places = self._use(chunk, max(len(tickets) - drawn, 1))
            into.extend(zip(repeat(chunk), places))
            drawn += len(places)

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        if not (chunk := self._unused()):
            return None
        places = self._use(chunk, wanted)
        part = chunk if len(places) == chunk.count else chunk.slice(places.start, places.stop)
        self._note([chunk.partition], chunk, places.stop)
        return part.count, pack(part, (), self._name)

    def _unused(self) -> Chunk | None:
        if self._current is None or self._at == self._current.count:
            self._current, self._at = next(self._coming, None), 0
        return self._current

    def _use(self, chunk: Chunk, most: int) -> range:
        start, self._at = self._at, min(self._at + most, chunk.count)
        return range(start, self._at)
