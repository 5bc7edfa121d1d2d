"""Several named sources as one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lpel.errors import InputError
from lpel.io.block import Block, Reject
from lpel.io.chunk import ChunkSource
from lpel.io.given import as_source
from lpel.io.merge_members import Malformed, Members
from lpel.io.merge_orders import LiveOrder, Rank, ReplayOrder
from lpel.io.source import Extent, Reader, Source
from lpel.wire.payloads import pack
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.model.callables import require_function
from snet.model.errors import brief
from snet.model.keys import key_function


def merge(*, by: str | Callable[[Record], Any] | None = None, **sources: Iterable[Record]) -> Source:
    """The records of all `sources`, each with its source's name under the label "source".

    With `by`, a label or a function, the next record is the one with the lowest value, which keeps sources
    that are sorted by time in step. A live source is waited for while it has a backlog, and not once it has
    caught up, so the same program serves for catching up and for running live. A source that cannot tell,
    such as a generator, has caught up when it has been silent for half a second.

    Without `by`, files and lists take turns, and records of live sources go as they arrive.
    """
    if callable(by):
        require_function(by, "lpel.merge", returns=True)
    if not sources:
        raise InputError("merge needs named sources, such as merge(orders=..., payments=...)")
    return Merged({name: as_source(source) for name, source in sources.items()}, by)


class Merged(Source):
    def __init__(self, sources: dict[str, Source], by: str | Callable[[Record], Any] | None) -> None:
        self.sources = sources
        self.by = by
        self._time_of: Callable[[Record], int] | None = None
        self.names = tuple(sources)
        self.functions = (*[by] * callable(by), *(f for each in sources.values() for f in each.functions))
        self.live = any(source.live for source in sources.values())
        self.acknowledges = any(source.acknowledges for source in sources.values())
        self.awaits_acknowledgement = any(source.awaits_acknowledgement for source in sources.values())
        self.loop_thread = next(filter(None, (source.loop_thread for source in sources.values())), None)
        # Its order may be another next time, so it cannot be resumed by passing over so many records.
        self._needs_positions = self.live or any(isinstance(s, ChunkSource) for s in sources.values())
        if any(isinstance(source, Merged) and source.acknowledges for source in sources.values()):
            raise InputError("a source with client_id or group cannot be in a merge inside a merge")

    def __iter__(self) -> Iterator[Record]:
        with contextlib.closing(self.open()) as reader:
            for count, record in enumerate(reader.records, 1):
                if type(record) is Malformed:
                    raise record.error
                reader.discard([record])
                yield record
                reader.acknowledge(count)

    def open(self) -> _MergedReader:
        return self._reader(Members(self.sources, None))

    def resume(self, position: Any) -> Reader:
        return self._reader(Members(self.sources, position or {})) if self._needs_positions else self.open()

    def use_folder(self, folder: Path) -> None:
        for name, source in self.sources.items():
            source.use_folder(folder / f"source-{quote(name, safe='')}")

    def use_time(self, time_of: Callable[[Record], int]) -> None:
        self._time_of = time_of

    def column_types(self) -> Mapping[str, Any]:
        return dict(chain.from_iterable(source.column_types().items() for source in self.sources.values()))

    def _reader(self, members: Members) -> _MergedReader:
        streams, rank = list(members.streams.values()), None if self.by is None else _ranking(self.by)
        if not self.live:
            return _MergedReader(ReplayOrder(streams, rank), members)
        if rank is None and self._time_of is not None:
            return _MergedReader(LiveOrder(streams, _leniently(self._time_of), is_patient=False), members)
        return _MergedReader(LiveOrder(streams, rank, is_patient=True), members)

    def extent(self) -> Extent:
        extents = [source.extent() for source in self.sources.values()]
        return Extent(sum(items for items, _ in extents), all(repeats for _, repeats in extents))

    def fingerprint(self) -> str | None:
        if any(isinstance(source, Merged) and source._needs_positions for source in self.sources.values()):
            return None
        parts = {name: source.fingerprint() for name, source in self.sources.items()}
        return None if None in parts.values() else repr((parts, "" if callable(self.by) else self.by))


def _ranking(by: str | Callable[[Record], Any]) -> Rank:
    read = key_function(by)

    def rank(record: Record) -> tuple[Any, ...]:
        if type(record) is Malformed:
            return ()
        try:
            value = read(record)
        except KeyError:
            if callable(by):
                raise
            raise InputError(f"merge goes by {by!r}, which this record lacks: {brief(record)}") from None
        # Python compares times of one zone by the clock's face, which repeats an hour in autumn.
        return (value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value,)

    return rank


def _leniently(time_of: Callable[[Record], int]) -> Rank:
    """A record may get its time only from a step, and then it goes as it arrives."""

    def rank(record: Record) -> tuple[Any, ...]:
        try:
            return (time_of(record),)
        except Exception:
            return ()

    return rank


class _MergedReader(Reader):
    def __init__(self, order: ReplayOrder | LiveOrder, members: Members) -> None:
        self.records = members.noted(order.records())
        super().__init__(self.records)
        self._order = order
        self._members = members
        self._passed = 0
        self._kept: list[Record] = []

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        """A replay's batch is cut where its partitions change, so that no other cut shows in a watermark."""
        kept, order = self._kept, self._order
        if kept and into:
            return
        self._kept = []
        for _, record in zip(tickets, chain(kept, self._items), strict=False):
            if order.has_changed:
                if into:
                    self._kept = [record]
                    return
                order.begin_batch()
            into.append(record)

    def pack(self, items: list[Any], entry: int) -> Payload:
        self._passed += len(items)
        self.partitions = self._order.send(items)
        if Malformed in map(type, items):
            return pack(_WithMalformed(items), items, "the source")
        return super().pack(items, entry)

    def discard(self, items: list[Any]) -> None:
        self._passed += len(items)
        self._order.send(items)

    def position(self, count: int) -> Any:
        return self._members.position(count)

    def acknowledge(self, count: int) -> None:
        self._members.acknowledge(count)

    def arrived(self) -> int:
        return self._passed + waiting if (waiting := self._members.waiting) else 0

    def interrupt(self) -> bool:
        self._order.stop()
        self._members.interrupt()
        return True

    def close(self) -> None:
        self._order.stop()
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
