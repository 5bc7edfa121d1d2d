"""Readers of what is still being written: pipes, logs and brokers."""

from __future__ import annotations

import select
from collections.abc import Callable, Generator, Iterator
from itertools import repeat
from typing import Any

from lpel.io.chunk import Chunk, ChunkReader, Splitter
from lpel.wire.payloads import pack
from lpel.wire.shared_buffer import Payload

# More items than one read gives.
_ALL_AT_HAND = 1 << 21


class LiveReader(ChunkReader):
    """Its `chunks` waits until there is something, and then gives all that is at hand."""

    takes_what_it_has = True
    # Whether items are kept for it while nobody reads, so that a job may `doze` and ask `has_waiting` later.
    can_doze = False

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._coming = self.chunks()
        self._current: Chunk | None = None
        self._at = 0

    @property
    def has_at_hand(self) -> bool:
        """Whether it has read items that it has not given yet."""
        return self._current is not None and self._at < self._current.count

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        drawn = 0
        while drawn < len(tickets) and (chunk := self._unused()):
            # If the tickets were cleared during the wait, what has ended it goes at once.
            places = self._use(chunk, max(len(tickets) - drawn, 1))
            into.extend(zip(repeat(chunk), places))
            drawn += len(places)

    def draw_at_hand(self, most: int, into: list[Any]) -> bool:
        """As `draw`, but it waits only for the first item. Says whether more are known to be waiting."""
        if not (chunk := self._unused()):
            return False
        into.extend(zip(repeat(chunk), self._use(chunk, most)))
        return self.has_at_hand or bool(chunk.backlog)

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        if not (chunk := self._unused()):
            return None
        places = self._use(chunk, wanted)
        part = chunk if len(places) == chunk.count else chunk.slice(places.start, places.stop)
        self._note([chunk.partition], chunk, places.stop)
        return part.count, pack(part, (), self._name)

    def doze(self) -> None:
        """Until the next call that looks for items, their arrival need wake no thread."""

    def has_waiting(self) -> bool:
        """Whether anything has come since it last gave all that it had."""
        raise NotImplementedError

    def _unused(self) -> Chunk | None:
        if not self.has_at_hand:
            self._current, self._at = next(self._coming, None), 0
        return self._current

    def _use(self, chunk: Chunk, most: int) -> range:
        start, self._at = self._at, min(self._at + most, chunk.count)
        return range(start, self._at)


class PipeReader(LiveReader):
    """`descriptor` gives that of the pipe, once the first splitter has opened it."""

    can_doze = hasattr(select, "poll")

    def __init__(self, splitters: Generator[Splitter], name: str, descriptor: Callable[[], int]) -> None:
        super().__init__(name)
        self._splitters = splitters
        self._descriptor = descriptor

    def chunks(self) -> Iterator[Chunk]:
        for splitter in self._splitters:
            while chunk := splitter.cut(_ALL_AT_HAND):
                yield chunk

    def has_waiting(self) -> bool:
        poll = select.poll()
        poll.register(self._descriptor(), select.POLLIN)
        return bool(poll.poll(0))

    def close(self) -> None:
        self._splitters.close()
