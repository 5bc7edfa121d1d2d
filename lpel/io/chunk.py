"""Reads files as stretches: blocks that know how many items they hold, and can be cut smaller."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, repeat
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Protocol, Self

from lpel.errors import MalformedRecord
from lpel.io.block import Block, Reject
from lpel.io.lines import Lines, not_text
from lpel.io.source import Glance, Reader
from lpel.wire.payloads import pack
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.model.errors import brief

if TYPE_CHECKING:
    from snet.columns.table import Table

# Below this many items, setting up columns costs more than it saves.
MIN_TABLE_ITEMS = 64

_DRAWN_AHEAD = 1024


class Chunk(Block):
    count: int

    def slice(self, start: int, stop: int) -> Chunk:
        raise NotImplementedError

    def joined(self, following: Chunk) -> list[Chunk]:
        """This and the stretch right after it, as one if they can be."""
        return [self, following]


@dataclass
class TextStretch(Chunk):
    """`count` items of the file `name`, in UTF-8, from the start of line number `first`."""

    name: str
    # That of the file, for errors.
    encoding: str
    first: int
    count: int
    data: bytes

    def items(self) -> list[bytes]:
        """Each without its last line feed."""
        return self.data.split(b"\n")[:-1]

    def slice(self, start: int, stop: int) -> Self:
        begin, end = self._offsets[start], self._offsets[stop]
        first = self.first + self.data.count(b"\n", 0, begin)
        return replace(self, first=first, count=stop - start, data=self.data[begin:end])

    def joined(self, following: Chunk) -> list[Chunk]:
        if isinstance(following, TextStretch) and following.name == self.name:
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
                text = item.decode(errors="backslashreplace")
                message = f"{self.name}, line {line}: {cause}\nline: {brief(text)}"
                reject(MalformedRecord(message, "read", {"line": text}))
            else:
                if record is None:
                    blank += 1
                else:
                    records.append(record)
            line += item.count(b"\n") + 1
        return records, blank

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate((len(item) + 1 for item in self.items()), initial=0))


class Splitter(Protocol):
    """One pass over one file."""

    def cut(self, wanted: int) -> Chunk | None:
        """The next items, at most `wanted`. None at the end."""

    def skip(self, count: int) -> int:
        """Pass over at most `count` items, and say how many. 0 at the end."""


@dataclass
class _Several(Block):
    stretches: list[Chunk]

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        read = [stretch.records(reject) for stretch in self.stretches]
        return list(chain.from_iterable(records for records, _ in read)), sum(blank for _, blank in read)

    def table(self) -> Table | None:
        return self.stretches[0].table() if len(self.stretches) == 1 else None


class ReaderOfStretches(Reader):
    """An item that is drawn is a stretch and a position in it."""

    def __init__(self, name: str) -> None:
        super().__init__(chain.from_iterable(zip(repeat(s), range(s.count)) for s in self.stretches()))
        self._name = name

    def stretches(self) -> Iterator[Chunk]:
        raise NotImplementedError

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        into.extend(map(itemgetter(1), zip(tickets, self._items, strict=False)))

    def pack(self, items: list[Any], entry: int) -> Payload:
        stretches: list[Chunk] = []
        at = 0
        while at < len(items):
            stretch, start = items[at]
            count = min(stretch.count - start, len(items) - at)
            part = stretch if count == stretch.count else stretch.slice(start, start + count)
            stretches[-1:] = stretches[-1].joined(part) if stretches else [part]
            at += count
        return pack(_Several(stretches), (), self._name)


class StretchReader(ReaderOfStretches):
    """Goes through files in turn."""

    def __init__(self, cutters: Generator[Splitter], name: str) -> None:
        super().__init__(name)
        self._cutters = cutters
        self._cutter: Splitter | None = None

    def stretches(self) -> Iterator[Chunk]:
        while stretch := self._next(lambda cutter: cutter.cut(_DRAWN_AHEAD)):
            yield stretch

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        stretch = self._next(lambda cutter: cutter.cut(wanted))
        return None if stretch is None else (stretch.count, pack(stretch, (), self._name))

    def skip(self, count: int) -> None:
        while count and (skipped := self._next(lambda cutter: cutter.skip(count))):  # noqa: B023
            count -= skipped

    def glance(self, wanted: int) -> Glance:
        stretch = self._next(lambda cutter: cutter.cut(wanted))
        items = stretch.count if stretch else 0
        return Glance(items, lambda count: [(stretch, at) for at in range(items - count, items)])

    def close(self) -> None:
        self._cutters.close()

    def _next(self, action: Callable[[Splitter], Any]) -> Any:
        """What `action` gives for the first file that is not at its end."""
        while not (self._cutter and (result := action(self._cutter))):
            self._cutter = next(self._cutters, None)
            if self._cutter is None:
                return None
        return result


@dataclass
class LineCutter:
    lines: Lines
    # Makes a stretch of the arguments of `TextStretch`.
    kind: Callable[[str, str, int, int, bytes], Chunk]

    def cut(self, wanted: int) -> Chunk | None:
        first, count, data = self.lines.cut(wanted)
        return self.kind(self.lines.name, self.lines.encoding, first, count, data) if count else None

    def skip(self, count: int) -> int:
        return self.lines.cut(count)[1]
