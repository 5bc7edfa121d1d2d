"""What logs and brokers have in common as sources."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from lpel.io.block import refuse
from lpel.io.chunk import Chunk, ReaderOfStretches
from lpel.io.source import Source
from lpel.wire.payloads import pack
from lpel.wire.shared_buffer import Payload
from snet import Record

# For what a job survives, but its user should know: a lost connection, a truncated log.
log = logging.getLogger("lpel")


class LiveReader(ReaderOfStretches):
    """Its `stretches` waits until there is something, and then gives all that is at hand."""

    takes_what_it_has = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._coming = self.stretches()
        self._current: Chunk | None = None
        self._at = 0

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        drawn = 0
        while drawn < len(tickets) and (stretch := self._unused()):
            # If the tickets were cleared during the wait, what has ended it goes at once.
            places = self._use(stretch, max(len(tickets) - drawn, 1))
            into.extend(zip(repeat(stretch), places))
            drawn += len(places)

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        if not (stretch := self._unused()):
            return None
        places = self._use(stretch, wanted)
        part = stretch if len(places) == stretch.count else stretch.slice(places.start, places.stop)
        return part.count, pack(part, (), self._name)

    def _unused(self) -> Chunk | None:
        if self._current is None or self._at == self._current.count:
            self._current, self._at = next(self._coming, None), 0
        return self._current

    def _use(self, stretch: Chunk, most: int) -> range:
        start, self._at = self._at, min(self._at + most, stretch.count)
        return range(start, self._at)


class StretchSource(Source):
    def open(self) -> LiveReader:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Record]:
        """Outside a job, a stretch is acknowledged when the loop asks for the record after it."""
        with contextlib.closing(self.open()) as reader:
            count = 0
            for stretch in reader.stretches():
                yield from stretch.records(refuse)[0]
                count += stretch.count
                reader.acknowledge(count)
