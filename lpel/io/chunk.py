"""Reads files as chunks: blocks that know how many items they hold, and can be cut smaller."""

from __future__ import annotations

import contextlib
import io
import math
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, chain, islice, repeat
from operator import itemgetter
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from msgspec import Struct

from lpel.errors import MalformedRecord
from lpel.io.block import Block, Reject, refuse
from lpel.io.bookmark import Bookmark
from lpel.io.lines import Lines, escaped, not_text
from lpel.io.named_files import NamedFile, Unseen
from lpel.io.source import Glance, Reader, Source
from lpel.io.splits import OpenFile, SharedFile, Splitting, lines_before
from lpel.wire.payloads import as_bytes, as_payload, pack, unpack
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.columns.rows import Irregular, Rows
from snet.columns.table import Table, concatenated
from snet.model.errors import brief
from snet.model.labels import ALL, Labels
from snet.state.partitions import Partitions

# Below this many items, setting up columns costs more than it saves.
MIN_TABLE_ITEMS = 64
# So much text stays in the CPU's cache, with what is made of it.
BLOCK_BYTES = 1 << 18

_DRAWN_AHEAD = 1024
_MAX_GATHERED_BYTES = 8 << 20


class Chunk(Block):
    count: int
    # The partition or file that all its items are from, and those that have unread items after it.
    partition: str = ""
    backlog: tuple[str, ...] = ()
    # Whether `table` is its natural form, and costs no more than `records`.
    is_columnar = False
    # Whether it holds nothing of the user's, so that the standard library's quicker pickler will do.
    is_plain = False

    @property
    def held_bytes(self) -> float:
        """The size of the data that it holds itself. Infinite if it cannot stand among `Several`."""
        return math.inf

    def slice(self, start: int, stop: int) -> Chunk:
        raise NotImplementedError

    def may_have_blanks(self) -> bool:
        """False if a quick look shows that each item gives a record or an error."""
        return True

    def table(self, needed: Labels = ALL) -> Table | None:
        """Its records as columns, with at least the `needed` labels that they have, if that is quicker."""
        return None

    def rows(self, needed: Labels) -> Iterator[Rows] | None:
        """Its items as rows, with at least the `needed` labels that they have, if that is quicker."""
        return None

    def trimmed_records(self, needed: Labels, reject: Reject) -> tuple[list[Record], int]:
        if not needed.is_finite or (slices := self.rows(needed)) is None:
            table = self.table(needed) if self.is_columnar else None
            return self.records(reject) if table is None else (table.records(), 0)
        records: list[Record] = []
        with contextlib.suppress(Irregular):
            for rows in slices:
                records += rows.records()
            return records, 0
        rest, blank = self.after(len(records)).records(reject)
        return records + rest, blank

    # The next ones are for splits, whose data is read on a core.

    def shared_file(self) -> SharedFile | None:
        return None

    def span(self) -> tuple[int, int] | None:
        """Bytes of that file which are sure to be read, and so are best fetched in one request."""
        return None

    def shared_files(self) -> list[SharedFile]:
        return [file] if (file := self.shared_file()) else []

    def open_on_core(self) -> None:
        if isinstance(file := self.shared_file(), NamedFile):
            file.open_on_core(self.span())

    def carried(self, is_over: Callable[[], bool]) -> Chunk:
        """Called in the client if a core cannot open it. It need wait for nothing once the job `is_over`."""
        file = self.shared_file()
        assert isinstance(file, NamedFile)
        file.open_on_client(self.span())
        return Carried([chunk.without_file() for chunk in self.unpacked()], self.count, self.surplus)

    def without_file(self) -> Chunk:
        """The same items, for a core that cannot read the file, if `unpacked` has left any need for it."""
        return self

    def unpacked(self) -> list[Chunk]:
        """Chunks of a size that suits one firing."""
        return [self]

    def counted(self) -> Chunk:
        """The same items. Its `count` is not a guess."""
        return self

    def after(self, items: int) -> Chunk:
        """What is left after so many."""
        whole = self.counted()
        return whole.slice(items, whole.count) if items else whole

    def joined(self, following: Chunk) -> list[Chunk]:
        """This and the chunk right after it, as one if they can be."""
        return [self, following]


@dataclass
class TextChunk(Chunk):
    """`count` items of the file `name`, in UTF-8, from the start of line number `first`."""

    unit: ClassVar[str] = "line"

    name: str
    # That of the file, for errors.
    encoding: str
    first: int
    count: int
    data: bytes
    # In a split, lines are numbered from this place in this file until an error needs their real number.
    file: SharedFile | None = field(default=None, kw_only=True)
    offset: int = field(default=0, kw_only=True)

    @property
    def held_bytes(self) -> float:
        return math.inf if self.file else len(self.data)

    def shared_file(self) -> SharedFile | None:
        return self.file

    def rows(self, needed: Labels) -> Iterator[Rows] | None:
        return self.rows_in(self.blocks(), needed) if self.count >= MIN_TABLE_ITEMS else None

    @staticmethod
    def rows_in(blocks: Iterator[bytes], needed: Labels) -> Iterator[Rows] | None:
        """As `rows`, for data that comes in blocks of whole lines."""
        return None

    def without_file(self) -> Chunk:
        return replace(self, first=self._lines_before + self.first, file=None, offset=0)

    def items(self) -> list[bytes]:
        """Each without its last line feed."""
        return self.data.split(b"\n")[:-1]

    def slice(self, start: int, stop: int) -> Self:
        begin, end = self._start_of(start), self._start_of(stop)
        first = self.first + self.data.count(b"\n", 0, begin)
        return replace(self, first=first, count=stop - start, data=self.data[begin:end])

    def joined(self, following: Chunk) -> list[Chunk]:
        if isinstance(following, TextChunk) and following.name == self.name:
            return [replace(self, count=self.count + following.count, data=self.data + following.data)]
        return [self, following]

    def one_by_one(self, parse: Callable[[str], Record | None], reject: Reject) -> tuple[list[Record], int]:
        """As `records`. `parse` gives None for a blank item, and raises ValueError for a malformed one."""
        records, blank, line = [], 0, self.first
        for item in self.items():
            try:
                record = parse(item.decode())
            except ValueError as error:
                cause = not_text(self.encoding) if isinstance(error, UnicodeDecodeError) else error
                text = escaped(item)
                place = f"{self.name}, {self.unit} {self._lines_before + line}"
                message = f"{place}: {cause}\n{self.unit}: {brief(text)}"
                if mended := self.malformed(item, MalformedRecord(message, "read", {"line": text}), reject):
                    records.append(mended)
            else:
                if record is None:
                    blank += 1
                else:
                    records.append(record)
            line += item.count(b"\n") + 1
        return records, blank

    def malformed(self, item: bytes, error: MalformedRecord, reject: Reject) -> Record | None:
        """Rejects the item, or gives a record for it after all."""
        reject(error)
        return None

    def blocks(self) -> Iterator[bytes]:
        """Of whole lines."""
        data, start = self.data, 0
        while start < len(data):
            yield data[start : (start := data.find(b"\n", start + BLOCK_BYTES) + 1 or len(data))]

    @cached_property
    def _lines_before(self) -> int:
        return lines_before(self.file, self.offset) if self.file else 0

    def _start_of(self, item: int) -> int:
        """It looks no further than it must, since what is cut off a large chunk is often little."""
        if item == self.count:
            return len(self.data)
        if (missing := item + 1 - len(starts := self._starts)) > 0:
            (lines := io.BytesIO(self.data)).seek(starts[-1])
            starts[-1:] = accumulate(map(len, islice(lines, missing)), initial=starts[-1])
        return starts[item]

    @cached_property
    def _starts(self) -> list[int]:
        """Of the first items. The others are lines."""
        return [0]


class Splitter(Protocol):
    """One pass over one file."""

    def cut(self, wanted: int) -> Chunk | None:
        """The next items, at most `wanted`. None at the end."""

    def skip(self, count: int) -> int:
        """Pass over at most `count` items, and say how many. 0 at the end."""


S = TypeVar("S", bound=Splitter)


@dataclass
class Several(Chunk):
    """Chunks that hold their own data, in one batch."""

    chunks: list[Chunk]

    def __post_init__(self) -> None:
        self.count = sum(chunk.count for chunk in self.chunks)
        self.is_columnar = all(chunk.is_columnar for chunk in self.chunks)

    def slice(self, start: int, stop: int) -> Chunk:
        chunks = []
        for chunk in self.chunks:
            if (first := max(start, 0)) < (last := min(stop, chunk.count)):
                chunks.append(chunk if last - first == chunk.count else chunk.slice(first, last))
            start, stop = start - chunk.count, stop - chunk.count
        return Several(chunks)

    def table(self, needed: Labels = ALL) -> Table | None:
        tables: list[Table] = []
        for chunk in self.chunks:
            if (table := chunk.table(needed)) is None or (
                tables and [*table.columns] != [*tables[0].columns]
            ):
                return None
            tables.append(table)
        return concatenated(tables) if tables else None

    def rows(self, needed: Labels) -> Iterator[Rows] | None:
        first = self.chunks[0].rows(needed) if self.chunks else None
        return first and _alike(chain([first], (chunk.rows(needed) for chunk in self.chunks[1:])))

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return _together([chunk.records(reject) for chunk in self.chunks])

    def trimmed_records(self, needed: Labels, reject: Reject) -> tuple[list[Record], int]:
        return _together([chunk.trimmed_records(needed, reject) for chunk in self.chunks])


def _alike(series: Iterable[Iterator[Rows] | None]) -> Iterator[Rows]:
    labels = None
    for slices in series:
        if slices is None:
            raise Irregular
        for rows in slices:
            if rows.labels != (labels := rows.labels if labels is None else labels):
                raise Irregular
            yield rows


def _together(read: list[tuple[list[Record], int]]) -> tuple[list[Record], int]:
    return list(chain.from_iterable(records for records, _ in read)), sum(blank for _, blank in read)


@dataclass
class Carried(Chunk):
    """A split that the client has read for the cores."""

    chunks: list[Chunk]
    count: int
    extra: int

    @property
    def surplus(self) -> int:
        return self.extra

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return Several(self.chunks).records(reject)

    def unpacked(self) -> list[Chunk]:
        return self.chunks


def as_one(chunks: list[Chunk]) -> Chunk:
    return chunks[0] if len(chunks) == 1 else Several(chunks)


def pack_chunk(block: Block, where: str, records: Iterable[Record] = ()) -> Payload:
    """A descriptor cannot be pickled, so it goes beside the block. `records` are as in `pack`."""
    files = block.shared_files()
    is_plain = isinstance(block, Chunk) and block.is_plain
    payload = as_payload(pickle.dumps(block, -1)) if is_plain else pack(block, records, where)
    handles = [file.handle for file in files if type(file) is OpenFile]
    return [payload, *handles] if handles else payload


def unpack_input(payload: Payload) -> Any:
    """As `unpack`, also for what `pack_chunk` gave. Raises `Unseen`."""
    if type(payload) is not list:
        contents = unpack(payload)
        if isinstance(contents, Block):
            try:
                contents.open_on_core()
            except Unseen:
                raise Unseen(as_bytes(payload)) from None
        return contents
    block = unpack(payload[0])
    for file, handle in zip(block.shared_files(), payload[1:], strict=True):
        file.handle = handle
    return block


class ChunkReader(Reader):
    """An item that is drawn is a chunk and a position in it."""

    def __init__(self, name: str) -> None:
        super().__init__(chain.from_iterable(zip(repeat(s), range(s.count)) for s in self.chunks()))
        self._name = name

    def chunks(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        into.extend(map(itemgetter(1), zip(tickets, self._items, strict=False)))

    def pack(self, items: list[Any], entry: int) -> Payload:
        chunks: list[Chunk] = []
        reading: dict[str, None] = {}
        at = 0
        while at < len(items):
            chunk, start = items[at]
            reading[chunk.partition] = None
            count = min(chunk.count - start, len(items) - at)
            part = chunk if count == chunk.count else chunk.slice(start, start + count)
            chunks[-1:] = chunks[-1].joined(part) if chunks else [part]
            at += count
        self._note(reading, items[-1][0], items[-1][1] + 1)
        return pack_chunk(as_one(chunks), self._name)

    def _note(self, reading: Iterable[str], last: Chunk, stop: int) -> None:
        """The batch that is being packed ends after `stop` items of the chunk `last`."""
        backlog = last.backlog if stop == last.count else (*last.backlog, last.partition)
        self.partitions = Partitions(tuple(zip(repeat(""), reading)), tuple(zip(repeat(""), backlog)))


class SplitterReader(ChunkReader, Generic[S]):
    """Goes through files in turn."""

    def __init__(self, splitters: Callable[[Splitting], Generator[S]], name: str) -> None:
        super().__init__(name)
        self._make_splitters = splitters
        self._splitting = Splitting()
        self._splitters = splitters(self._splitting)
        self._splitter: S | None = None
        # One that was cut, but could not join those before it.
        self._left_over: Chunk | None = None

    def use_splits(self, splitting: Splitting) -> None:
        self._splitting, self._splitters = splitting, self._make_splitters(splitting)

    def chunks(self) -> Iterator[Chunk]:
        while chunk := self.cut(_DRAWN_AHEAD):
            yield chunk

    def cut(self, wanted: int) -> Chunk | None:
        chunk, self._left_over = self._left_over, None
        return chunk or self._next(lambda splitter: self._cut_from(splitter, wanted))

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        chunk = self.cut(wanted)
        if chunk is None:
            return None
        chunks, count, size = [chunk], chunk.count, chunk.held_bytes
        while self._splitting.may_gather and 2 * count < wanted and size < _MAX_GATHERED_BYTES:
            if (following := self.cut(wanted - count)) is None or following.held_bytes == math.inf:
                self._left_over = following
                break
            chunks.append(following)
            count, size = count + following.count, size + following.held_bytes
        self._note([chunk.partition], chunks[-1], chunks[-1].count)
        return count, pack_chunk(as_one(chunks), self._name)

    def skip(self, count: int) -> None:
        while count and (skipped := self._next(lambda splitter: splitter.skip(count))):  # noqa: B023
            count -= skipped

    def glance(self, wanted: int) -> Glance:
        chunk = self.cut(wanted)
        return Glance(chunk.count, partial(_last_items, chunk)) if chunk else Glance(0, lambda count: [])

    def close(self) -> None:
        self._splitters.close()

    def _cut_from(self, splitter: S, wanted: int) -> Chunk | None:
        return splitter.cut(wanted)

    def _next(self, action: Callable[[S], Any]) -> Any:
        """What `action` gives for the first file that is not at its end."""
        while not (self._splitter and (result := action(self._splitter))):
            self._splitter = next(self._splitters, None)
            if self._splitter is None:
                return None
        return result


def _last_items(chunk: Chunk, count: int) -> list[tuple[Chunk, int]]:
    last = chunk.slice(chunk.count - count, chunk.count)
    return [(last, at) for at in range(count)]


class LineSplitter(Struct):
    lines: Lines
    # Makes a chunk of the arguments of `TextChunk`.
    kind: Callable[[str, str, int, int, bytes], Chunk]

    def cut(self, wanted: int) -> Chunk | None:
        first, count, data = self.lines.cut(wanted)
        return self.kind(self.lines.name, self.lines.encoding, first, count, data) if count else None

    def skip(self, count: int) -> int:
        return self.lines.cut(count)[1]

    def tell(self) -> Bookmark:
        return self.lines.tell()

    def seek(self, offset: int, line: int) -> bool:
        return self.lines.seek(offset, line)


class ChunkSource(Source):
    """A log or a broker, whose reader keeps its own position."""

    def open(self) -> ChunkReader:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Record]:
        """Outside a job, a chunk is acknowledged when the loop asks for the record after it."""
        with contextlib.closing(self.open()) as reader:
            count = 0
            for chunk in reader.chunks():
                yield from chunk.records(refuse)[0]
                count += chunk.count
                reader.acknowledge(count)
