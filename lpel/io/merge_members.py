"""Keeps the sources inside a merge in touch with their job: resumed, acknowledged, woken and closed."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from lpel.errors import InputError
from lpel.io.bookmark import Bookmark, MemberMark
from lpel.io.chunk import Chunk, ChunkReader, ChunkSource
from lpel.io.file_source import FileSource
from lpel.io.line_ranges import LineRange, LineStarts
from lpel.io.source import Reader, Source
from lpel.io.splits import OpenFile, SharedFile, Splitting
from snet import Record
from snet.model.errors import brief
from snet.model.labels import ALL, Labels

# A source's own position if it keeps one, and how many of its items are done with.
Position = tuple[Any, int]
# Gives a value for each item of a chunk, or None unless each is a record. It may be told how many they are.
Scan = Callable[[Chunk, int | None], list[Any] | None]

# So many records are read ahead from a list, or another source that never waits.
_RUN_RECORDS = 64


class Malformed(dict[str, Any]):
    """Stands in for a record that could not be read, so that a core can set it aside."""

    error: Exception


class Run(NamedTuple):
    """Records of one source that were read together. The rest is as in `Chunk`."""

    records: list[Any]
    partition: str = ""
    backlog: tuple[str, ...] = ()
    # If this is set, it has the records, and `records` has what a scan of it gave instead.
    chunk: Chunk | None = None
    # If this is set too, the cores can read its lines from the file.
    starts: LineStarts | None = None
    # If its source can be read from its start on: the bookmark there, and the items before that.
    origin: tuple[Bookmark | None, int] | None = None


def named(records: list[Record], name: str) -> list[Record]:
    for record in records:
        if record.setdefault("source", name) != name:
            raise InputError(f"merge sets the label 'source', but {name!r} has its own: {brief(record)}")
    return records


def items_of(chunk: Chunk, needed: Labels = ALL) -> list[Any]:
    """For each item its record, a `Malformed`, or None if it is blank."""
    errors: list[Exception] = []
    chunk = chunk.counted()
    records, blank = chunk.trimmed_records(needed, errors.append)
    if not (errors or blank):
        return records
    if chunk.count > 1:
        half = chunk.count // 2
        return items_of(chunk.slice(0, half), needed) + items_of(chunk.slice(half, chunk.count), needed)
    if blank:
        return [None]
    stand_in = Malformed()
    stand_in.error = errors[0]
    return [stand_in]


class Member:
    """Any source. Its items are its records."""

    def __init__(self, name: str, source: Source, position: Position | None) -> None:
        self.name = name
        self.is_live = source.live
        self.reader = Reader(iter(()))
        # Items of this pass: those that were read, those that a live merge has, and those that are finished.
        self.taken = self.handed_over = self.finished = 0
        self._source: Iterable[Record] = source
        self._before = position[1] if position else 0

    def runs(self, scan: Scan | None = None) -> Iterator[Run]:
        """Its records, each with the source's name. A chunk that `scan` can read is left as it is."""
        records = map(self._copy, islice(self._source, self._before, None))
        while some := list(islice(records, 1 if self.is_live else _RUN_RECORDS)):
            yield Run(named(some, self.name))

    def _copy(self, record: Any) -> Record:
        if type(record) is not dict and not isinstance(record, Mapping):
            raise InputError(f"the source {self.name!r} gave {brief(record)}, but a record is a dict")
        return dict(record)

    def use_splits(self, splitting: Splitting) -> None:
        pass

    def go_to(self, mark: MemberMark) -> None:
        """Before its `runs`, which then begin at the mark's `start`. Any but a file's has none."""

    def finish(self, records: int) -> None:
        self.finished += records

    def position(self) -> Position:
        return self.reader.position(self.finished), self._before + self.finished

    def close(self) -> None:
        pass


class _LoopMember(Member):
    """A source on the caller's event loop. Its reader can be woken, so no task is left waiting there."""

    def __init__(self, name: str, source: Source, position: Position | None) -> None:
        super().__init__(name, source, position)
        self.reader = source.open()
        assert isinstance(self.reader, Iterable)
        self._source = self.reader


class _ChunkMember(Member):
    """A file, log or broker. Some of its items may be blank, and give no record."""

    reader: ChunkReader

    def __init__(self, name: str, source: Source, position: Position | None, *, is_tracked: bool) -> None:
        super().__init__(name, source, position)
        reader = source.resume(position[0]) if position else source.open()
        assert isinstance(reader, ChunkReader)
        self.reader = reader
        self._to_skip = self._before if position and position[0] is None else 0
        self._reading = threading.Lock()
        self._given = self._finished_records = 0
        # For each blank item, how many records came before it.
        self._blanks: deque[int] = deque(maxlen=None if is_tracked else 0)

    def runs(self, scan: Scan | None = None) -> Iterator[Run]:
        with self._reading:
            self.reader.skip(self._to_skip)
        chunks, guessed = self.reader.chunks(), 0
        while True:
            with self._reading:
                if not (chunk := next(chunks, None)):
                    return
            place = chunk.partition, chunk.backlog
            origin = self.reader.bookmark(guessed), self._to_skip + self.taken
            guessed += chunk.count
            starts = chunk.line_starts() if scan and type(chunk) is LineRange else None
            chunk = chunk if starts else chunk.counted()
            count = len(starts.offsets) - 1 if starts else chunk.count
            self.taken += count
            if count and scan and (values := scan(chunk, starts and count)):
                self._given += count
                yield Run(values, *place, chunk, starts, origin)
            elif count and (records := self._records(chunk)):
                yield Run(named(records, self.name), *place, origin=origin)
            else:
                self.handed_over = self.taken

    def use_splits(self, splitting: Splitting) -> None:
        """Lines must be counted here, but need not be sent. An object would be fetched twice."""

        def share(name: str, stream: BinaryIO) -> SharedFile | None:
            return file if isinstance(file := splitting.share(name, stream), OpenFile) else None

        if isinstance(self._source, FileSource) and self._source.format in ("jsonl", "text"):
            self.reader.use_splits(Splitting(share))

    def go_to(self, mark: MemberMark) -> None:
        self.reader.use_bookmarks(mark.start)
        self._to_skip = mark.items_before

    def finish(self, records: int) -> None:
        self._finished_records += records
        self.finished += records
        while self._blanks and self._blanks[0] < self._finished_records:
            self._blanks.popleft()
            self.finished += 1

    def close(self) -> None:
        self.reader.interrupt()
        with self._reading:
            self.reader.close()

    def _records(self, chunk: Chunk) -> list[Record]:
        records: list[Record] = []
        for item in items_of(chunk):
            if item is None:
                self._blanks.append(self._given + len(records))
            else:
                records.append(item)
        self._given += len(records)
        return records


class Members:
    """With `positions`, even if empty, the job has checkpoints and each source goes on from its own."""

    def __init__(self, sources: Mapping[str, Source], positions: Mapping[str, Position] | None) -> None:
        self.keeps_positions = positions is not None
        self._is_tracked = self.keeps_positions or any(source.acknowledges for source in sources.values())
        self.streams: dict[str, Member] = {}
        with contextlib.ExitStack() as closing:
            for name, source in sources.items():
                position = None if positions is None else positions.get(name, (None, 0))
                self.streams[name] = self._member(name, source, position)
                closing.callback(self.streams[name].close)
            self.close = closing.pop_all().close
        # The source of each record that has been drawn and is not yet finished.
        self._names: deque[str] = deque()
        self._finished = 0

    @property
    def waiting(self) -> int:
        return sum(max(member.reader.arrived() - member.taken, 0) for member in self.streams.values())

    def noted(self, merged: Iterator[Record]) -> Iterator[Record]:
        return self._noting(merged) if self._is_tracked else merged

    def note(self, names: Iterable[str]) -> None:
        """Hear which sources the next records are from."""
        if self._is_tracked:
            self._names.extend(names)

    def position(self, count: int) -> dict[str, Position] | None:
        if not self.keeps_positions:
            return None
        self._finish(count)
        return {name: member.position() for name, member in self.streams.items()}

    def acknowledge(self, count: int) -> None:
        if self._is_tracked:
            self._finish(count)
            for member in self.streams.values():
                member.reader.acknowledge(member.finished)

    def interrupt(self) -> None:
        for member in self.streams.values():
            member.reader.interrupt()

    def _member(self, name: str, source: Source, position: Position | None) -> Member:
        # A pipe cannot be woken, so closing its reader would wait for ever.
        is_file = isinstance(source, FileSource) and source.format != "xml" and not source.live
        if is_file or isinstance(source, ChunkSource):
            return _ChunkMember(name, source, position, is_tracked=self._is_tracked)
        return (_LoopMember if source.loop_thread else Member)(name, source, position)

    def _finish(self, count: int) -> None:
        counts = Counter(self._names.popleft() for _ in range(count - self._finished))
        self._finished = count
        for name, records in counts.items():
            self.streams[name].finish(records)

    def _noting(self, merged: Iterator[Record]) -> Iterator[Record]:
        for record in merged:
            self._names.append(record["source"])
            yield record
