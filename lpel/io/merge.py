"""Several named sources as one."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import chain, repeat
from operator import itemgetter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from lpel.errors import InputError
from lpel.io.bookmark import Bookmark, Bookmarks, MemberMark
from lpel.io.chunk import ChunkSource, pack_chunk
from lpel.io.file_reader import FileReader
from lpel.io.file_source import FileSource
from lpel.io.given import as_source
from lpel.io.merge_members import Malformed, Members
from lpel.io.merge_orders import LiveOrder, Rank
from lpel.io.merge_replay import Interleaved, NamedChunk, ReplayOrder
from lpel.io.source import Extent, Reader, Source
from lpel.io.splits import Splitting
from lpel.wire.payloads import pack
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.model.callables import require_function
from snet.model.errors import brief
from snet.model.keys import key_function
from snet.model.labels import Labels
from snet.state.partitions import Partitions

_ITERATED_RECORDS, _SKIPPED_RECORDS = 256, 16_384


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
        self.largest_batch = (
            None if self.live else min(s.largest_batch or 0 for s in sources.values()) or None
        )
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
        return self._reader(Members(self.sources, None), may_split=True)

    def resume(self, position: Any) -> Reader:
        # A split counts blank lines among its items, and a merge does not.
        positions = position or {} if self._needs_positions else None
        return self._reader(Members(self.sources, positions), may_split=False)

    def use_folder(self, folder: Path) -> None:
        for name, source in self.sources.items():
            source.use_folder(folder / f"source-{quote(name, safe='')}")

    def use_time(self, time_of: Callable[[Record], int]) -> None:
        self._time_of = time_of

    def column_types(self) -> Mapping[str, Any]:
        return dict(chain.from_iterable(source.column_types().items() for source in self.sources.values()))

    def _reader(self, members: Members, *, may_split: bool) -> _MergedReader:
        streams, rank = list(members.streams.values()), None if self.by is None else _ranking(self.by)
        if not self.live:
            sources = self.sources if may_split and not self.acknowledges else {}
            return _ReplayReader(ReplayOrder(streams, self.by, rank), members, sources)
        if rank is None and self._time_of is not None:
            return _LiveReader(LiveOrder(streams, _leniently(self._time_of), is_patient=False), members)
        return _LiveReader(LiveOrder(streams, rank, is_patient=True), members)

    def local_bytes(self) -> float:
        return sum(source.local_bytes() for source in self.sources.values())

    def extent(self) -> Extent:
        extents = [source.extent() for source in self.sources.values()]
        return Extent(sum(items for items, _ in extents), all(repeats for _, repeats in extents))

    def fingerprint(self) -> str | None:
        if any(isinstance(source, Merged) and source._needs_positions for source in self.sources.values()):
            return None
        parts = {name: source.fingerprint() for name, source in self.sources.items()}
        return None if None in parts.values() else repr((parts, "" if callable(self.by) else self.by))

    def quick_fingerprint(self) -> str | None:
        parts = {name: source.quick_fingerprint() for name, source in self.sources.items()}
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
    def __init__(self, records: Iterator[Record], members: Members) -> None:
        super().__init__(records)
        self.records = records
        self._members = members
        self._passed = 0

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        into.extend(map(itemgetter(1), zip(tickets, self._items, strict=False)))

    def pack(self, items: list[Any], entry: int) -> Payload:
        self.discard(items)
        if Malformed in map(type, items):
            return pack(Interleaved([""], [[items]], ()), items, "the source")
        return super().pack(items, entry)

    def discard(self, items: list[Any]) -> None:
        self._passed += len(items)

    def position(self, count: int) -> Any:
        return self._members.position(count)

    def acknowledge(self, count: int) -> None:
        self._members.acknowledge(count)

    def arrived(self) -> int:
        return self._passed + waiting if (waiting := self._members.waiting) else 0

    def interrupt(self) -> bool:
        self._members.interrupt()
        return True

    def close(self) -> None:
        super().close()
        self._members.close()


class _LiveReader(_MergedReader):
    def __init__(self, order: LiveOrder, members: Members) -> None:
        super().__init__(members.noted(order.records()), members)
        self._order = order

    def discard(self, items: list[Any]) -> None:
        super().discard(items)
        self.partitions = self._order.send(items)

    def interrupt(self) -> bool:
        self._order.stop()
        return super().interrupt()

    def close(self) -> None:
        self._order.stop()
        super().close()


class _ReplayReader(_MergedReader):
    """A batch is cut where its partitions change, so that no other cut shows in a watermark.

    If one of `sources` is a file that outlasts all others, the cores read the rest of it for themselves.
    """

    def __init__(self, order: ReplayOrder, members: Members, sources: Mapping[str, Source]) -> None:
        self._order = order
        self._sources = sources
        self._splitting: Splitting | None = None
        self._rest: tuple[str, FileReader] | None = None
        self._start: Bookmark | None = None
        self._bookmarks: Bookmarks | None = None
        batches = iter(lambda: self._cut(_ITERATED_RECORDS, decodes=True).items(), [])
        super().__init__(chain.from_iterable(batches), members)

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        into += self._marked(self._cut(len(tickets), decodes=True, continues=bool(into))).items()

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        if self._rest or self._open_rest():
            return self._take_of_rest(wanted)
        batch = self._marked(self._cut(wanted, decodes=False))
        self._passed += batch.count
        return (batch.count, pack_chunk(batch, "the source", batch.decoded())) if batch.count else None

    def use_bookmarks(self, start: Bookmark | None) -> None:
        if not self._members.keeps_positions:
            self._start, self._bookmarks = start, Bookmarks(start)
            self._order.go_to(start.members if start else [MemberMark()] * len(self._members.streams))

    def bookmark(self, count: int) -> Bookmark | None:
        return self._bookmarks.after(count) if self._bookmarks else None

    def skip(self, count: int) -> None:
        count = self._start.items if self._start else count
        while count and (skipped := self._cut(min(count, _SKIPPED_RECORDS), decodes=False).count):
            self._passed, count = self._passed + skipped, count - skipped

    def use_splits(self, splitting: Splitting) -> None:
        for member in self._members.streams.values():
            member.use_splits(splitting)
        if splitting.is_survey:
            self._bookmarks = None
        if splitting.may_exceed:
            self._splitting = replace(splitting, needed=splitting.needed | Labels.of("source"))

    def close(self) -> None:
        if self._rest:
            self._rest[1].close()
        super().close()

    def _open_rest(self) -> bool:
        if not (self._splitting and (last := self._order.last_source())):
            return False
        source, splitting, self._splitting = self._sources.get(last[0]), self._splitting, None
        if isinstance(source, FileSource) and not source.is_standard_stream:
            reader = source.open()
            assert isinstance(reader, FileReader)
            self._rest = last[0], reader
            reader.use_splits(splitting)
            reader.skip(last[1])
        return self._rest is not None

    def _take_of_rest(self, wanted: int) -> tuple[int, Payload] | None:
        assert self._rest
        name, reader = self._rest
        if (chunk := reader.cut(wanted)) is None:
            return None
        self.partitions = Partitions(((name, chunk.partition),), tuple(zip(repeat(name), chunk.backlog)))
        return chunk.count, pack_chunk(NamedChunk(chunk, {"source": name}), "the source")

    def _marked(self, batch: Interleaved) -> Interleaved:
        if self._bookmarks and batch.count:
            self._bookmarks.add(batch.count, Bookmark(members=self._order.marks()))
        return batch

    def _cut(self, wanted: int, *, decodes: bool, continues: bool = False) -> Interleaved:
        batch = self._order.cut(wanted, decodes=decodes, continues=continues)
        self.partitions = self._order.partitions
        self._members.note(map(batch.names.__getitem__, batch.turns))
        return batch
