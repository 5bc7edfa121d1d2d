"""Small files of lines, compressed or not, which a core opens and reads whole, many to a batch."""

from __future__ import annotations

import io
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from lpel.io.block import Reject
from lpel.io.bookmark import Bookmark
from lpel.io.chunk import Carried, Chunk, Several, Splitter
from lpel.io.compression import decompressed
from lpel.io.input_files import InputFile, StoredFile, explaining, for_each
from lpel.io.named_files import Unseen, unless_shunned
from lpel.io.partitions import LabelledChunk
from snet import Record

_MAX_GROUP_FILES, _MAX_GROUP_BYTES = 1024, 12 << 20
# A core holds so much of a group at once. The rest is decompressed again from the start of its file.
_MAX_UNPACKED_BYTES = 96 << 20
_FEWEST_HANDED_ITEMS = 32_768
_ALL_LINES = 1 << 30

# Takes a file's decompressed stream and its name.
Split = Callable[[io.BufferedReader, str], Splitter]


class Member(NamedTuple):
    file: InputFile
    size: int
    # Those of its partition folders.
    labels: Record


@dataclass
class FileGroup(Chunk):
    """`count` is a guess. So many chunks of the first file have been `passed`."""

    split: Split
    members: list[Member]
    identities: list[object]
    count: int
    # The size of the chunks to make of it, if it is much larger.
    chunk_items: int
    passed: int = 0
    _contents: list[bytes] = field(default_factory=list, init=False, repr=False)

    @property
    def surplus(self) -> int:
        return sum(chunk.count for chunk in self._chunks) - self.count

    def open_on_core(self) -> None:
        files = [member.file for member in self.members]
        with unless_shunned(files[0].path.bucket if isinstance(files[0], StoredFile) else None):
            with explaining(files[0].name):
                if [file.identity() for file in files] != self.identities:
                    raise Unseen
            self._fetch()

    def carried(self, is_over: Callable[[], bool]) -> Chunk:
        self._fetch()
        return Carried(self.unpacked(), self.count, self.surplus)

    def unpacked(self) -> list[Chunk]:
        (read, *rest), size = self._chunks, self.chunk_items
        if read.count < 2 * size:
            return self._chunks
        return [*(read.slice(at, min(at + size, read.count)) for at in range(0, read.count, size)), *rest]

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        self._chunks = self._unpack(float("inf"))
        return self._chunks[0].records(reject)

    @cached_property
    def _chunks(self) -> list[Chunk]:
        return self._unpack(_MAX_UNPACKED_BYTES)

    def _fetch(self) -> None:
        self._contents = self._contents or list(for_each([each.file for each in self.members], _contents_of))

    def _unpack(self, most_bytes: float) -> list[Chunk]:
        self._fetch()
        chunks: list[Chunk] = []
        for at, (member, data) in enumerate(zip(self.members, self._contents, strict=True)):
            passed = 0 if at else self.passed
            for number, chunk in islice(enumerate(_chunks_in(member, data, self.split)), passed, None):
                if most_bytes <= 0:
                    rest = replace(self, members=self.members[at:], identities=self.identities[at:])
                    return [Several(chunks), replace(rest, passed=number)]
                chunks.append(chunk)
                most_bytes -= chunk.held_bytes
        return [Several(chunks)]


class GroupSplitter:
    """It reads the first file itself, to guess the items of the others, and any that are skipped.

    `first` is the number of that file in its source.
    """

    def __init__(self, members: Iterable[Member], split: Split, first: int) -> None:
        self._members = deque(members)
        self._end = first + len(self._members)
        # The items that it has given of the file that it reads itself, if the last chunk was of that.
        self._given = 0
        self._split = split
        self._own: Iterator[Chunk] = iter(())
        self._held: Chunk | None = None
        self._items = self._bytes = self._chunk_bytes = 0

    def cut(self, wanted: int) -> Chunk | None:
        if chunk := self._cut_own(wanted, opens=not self._items):
            return chunk
        wanted_bytes = min(wanted / max(self._items, 1), _MAX_GROUP_BYTES / max(self._chunk_bytes, 1))
        wanted_bytes *= self._bytes
        members, size = list[Member](), 0
        while self._members and size <= wanted_bytes and len(members) < _MAX_GROUP_FILES:
            members.append(self._members.popleft())
            size += members[-1].size
        if not members:
            return None
        self._given, identities = 0, []
        for member in members:
            with explaining(member.file.name):
                identities.append(member.file.identity())
        count = max(size * self._items // self._bytes, 1)
        return FileGroup(self._split, members, identities, count, max(wanted, _FEWEST_HANDED_ITEMS))

    def skip(self, count: int) -> int:
        chunk = self._cut_own(count, opens=True)
        return chunk.count if chunk else 0

    def tell(self) -> Bookmark:
        following = self._end - len(self._members)
        return Bookmark(file=following - 1, items=self._given) if self._given else Bookmark(file=following)

    def seek(self, offset: int, line: int) -> bool:
        return False

    def _cut_own(self, wanted: int, *, opens: bool) -> Chunk | None:
        """From the file that it has begun, or if it `opens` from the next."""
        while (chunk := self._held) is None:
            if (chunk := next(self._own, None)) is not None:
                self._held = chunk
                self._items += chunk.count
                self._chunk_bytes += int(chunk.held_bytes)
            elif opens and self._members:
                member = self._members.popleft()
                self._own = _chunks_in(member, _contents_of(member.file), self._split)
                self._bytes, self._given = self._bytes + max(member.size, 1), 0
            else:
                return None
        self._held = chunk.after(wanted) if wanted < chunk.count else None
        self._given += min(wanted, chunk.count)
        return chunk.slice(0, wanted) if self._held else chunk


def _contents_of(file: InputFile) -> bytes:
    with explaining(file.name), file.open() as stream:
        return stream.read()


def _chunks_in(member: Member, data: bytes, split: Split) -> Iterator[Chunk]:
    with explaining(member.file.name), decompressed(io.BufferedReader(io.BytesIO(data))) as stream:
        splitter = split(stream, member.file.name)
        while chunk := splitter.cut(_ALL_LINES):
            yield LabelledChunk(chunk, member.labels) if member.labels else chunk
