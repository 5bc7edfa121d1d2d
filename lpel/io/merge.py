"""Several named sources as one."""

from __future__ import annotations

import heapq
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lpel.errors import InputError
from lpel.io.block import Block, Reject
from lpel.io.chunk import ChunkSource
from lpel.io.merge_members import Malformed, Members
from lpel.io.source import Extent, Reader, Source, as_source
from lpel.wire.payloads import pack
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.model.errors import brief
from snet.model.keys import key_name

_WAITING_RECORDS = 1024


def merge(*, by: str | Callable[[Record], Any] | None = None, **sources: Iterable[Record]) -> Source:
    """The records of all `sources`, each with its source's name under the label "source".

    With `by`, a label or a function, the next record is always the one with the lowest value, which keeps
    sources that are sorted by time in step. Otherwise files and lists take turns, and if any source is
    live, records go in the order in which they arrive.
    """
    if not sources:
        raise InputError("merge needs named sources, such as merge(orders=..., payments=...)")
    return _Merged({name: as_source(source) for name, source in sources.items()}, by)


class _Merged(Source):
    def __init__(self, sources: dict[str, Source], by: str | Callable[[Record], Any] | None) -> None:
        self._sources = sources
        self._by = by
        self.names = tuple(sources)
        self.live = any(source.live for source in sources.values())
        self.acknowledges = any(source.acknowledges for source in sources.values())
        # Its order may be another next time, so it cannot be resumed by passing over so many records.
        self._needs_positions = self.live or any(isinstance(s, ChunkSource) for s in sources.values())
        if any(isinstance(source, _Merged) and source.acknowledges for source in sources.values()):
            raise InputError("a source with client_id or group cannot be in a merge inside a merge")

    def __iter__(self) -> Iterator[Record]:
        return self._records(self._sources, [])

    def open(self) -> Reader:
        return self._reader(Members(self._sources, None))

    def use_folder(self, folder: Path) -> None:
        for name, source in self._sources.items():
            source.use_folder(folder / f"source-{quote(name, safe='')}")

    def resume(self, position: Any) -> Reader:
        return self._reader(Members(self._sources, position or {})) if self._needs_positions else self.open()

    def _reader(self, members: Members) -> Reader:
        ended: list[str] = []
        return _MergedReader(self._records(members.streams, ended), ended, members)

    def _records(self, sources: Mapping[str, Iterable[Record]], ended: list[str]) -> Iterator[Record]:
        """Each source's name is appended to `ended` before the first record that comes after its end."""
        if self.live and self._by is None:
            return _as_they_arrive(
                {name: _named(name, source, []) for name, source in sources.items()}, ended
            )
        streams = [_named(name, source, ended) for name, source in sources.items()]
        if self._by is not None:
            return heapq.merge(*streams, key=self._rank)
        return _in_turn(streams)

    def extent(self) -> Extent:
        extents = [source.extent() for source in self._sources.values()]
        return Extent(sum(items for items, _ in extents), all(repeats for _, repeats in extents))

    def fingerprint(self) -> str | None:
        if any(isinstance(source, _Merged) and source._needs_positions for source in self._sources.values()):
            return None
        parts = {name: source.fingerprint() for name, source in self._sources.items()}
        return None if None in parts.values() else repr((parts, key_name(self._by)))

    def _rank(self, record: Record) -> tuple[Any, ...]:
        if type(record) is Malformed:
            return ()
        if callable(self._by):
            return (self._by(record),)
        try:
            return (record[str(self._by)],)
        except KeyError:
            raise InputError(
                f"merge goes by {self._by!r}, which this record lacks: {brief(record)}"
            ) from None


class _MergedReader(Reader):
    """Cuts a batch where a source ends, so that watermarks do not depend on the other cuts."""

    def __init__(self, records: Iterator[Record], ended: list[str], members: Members) -> None:
        super().__init__(members.noted(records))
        self._members = members
        self._drawn = 0
        self._ended = ended
        self._kept: list[Record] = []

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        kept, ended = self._kept, self._ended
        if kept and into:
            return
        self._kept = []
        for _, record in zip(tickets, chain(kept, self._items), strict=False):
            if len(ended) > len(self.ended):
                if into:
                    self._kept = [record]
                    return
                self.ended = tuple(ended)
            into.append(record)
            self._drawn += 1

    def pack(self, items: list[Any], entry: int) -> Payload:
        if Malformed in map(type, items):
            return pack(_WithMalformed(items), items, "the source")
        return super().pack(items, entry)

    def position(self, count: int) -> Any:
        return self._members.position(count)

    def acknowledge(self, count: int) -> None:
        self._members.acknowledge(count)

    def arrived(self) -> int:
        return self._drawn + waiting if (waiting := self._members.waiting) else 0

    def interrupt(self) -> bool:
        return self._members.interrupt()

    def close(self) -> None:
        super().close()
        self._members.close()


@dataclass
class _WithMalformed(Block):
    items: list[Record]

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        for item in self.items:
            if type(item) is Malformed:
                reject(item.error)
        return [item for item in self.items if type(item) is not Malformed], 0


def _named(name: str, source: Iterable[Record], ended: list[str]) -> Iterator[Record]:
    for record in source:
        if type(record) is Malformed:
            record["source"] = name
            yield record
            continue
        try:
            named = {**record, "source": name}
        except TypeError:
            raise InputError(f"the source {name!r} gave {brief(record)}, but a record is a dict") from None
        if len(named) == len(record) and record["source"] != name:
            raise InputError(f"merge sets the label 'source', but {name!r} has its own: {brief(record)}")
        yield named
    ended.append(name)


def _in_turn(streams: list[Iterator[Record]]) -> Iterator[Record]:
    while streams:
        for stream in streams:
            if record := next(stream, None):
                yield record
            else:
                streams = [other for other in streams if other is not stream]


def _as_they_arrive(streams: dict[str, Iterator[Record]], ended: list[str]) -> Iterator[Record]:
    # A name says that its source has ended.
    arrivals: queue.SimpleQueue[Record | BaseException | str] = queue.SimpleQueue()
    room, stopped = threading.Semaphore(_WAITING_RECORDS), threading.Event()

    def forward(name: str) -> None:
        try:
            while room.acquire() and not stopped.is_set() and (record := next(streams[name], None)):
                arrivals.put(record)
            arrivals.put(name)
        except BaseException as error:
            arrivals.put(error)

    for name in streams:
        threading.Thread(target=forward, args=(name,), name="lpel-merge", daemon=True).start()
    try:
        while len(ended) < len(streams):
            match arrivals.get():
                case dict() as record:
                    room.release()
                    yield record
                case str() as name:
                    ended.append(name)
                case error:
                    raise error
    finally:
        stopped.set()
        room.release(len(streams))
