"""Keeps numbered messages on disk between a broker and a checkpoint, which cannot wait for each other.

A journal is a folder of segments, each named by the number of its first message. A segment is a row of
frames: a checksum, the size of the data, how many messages that is, and the data.
"""

from __future__ import annotations

import contextlib
import os
import struct
import threading
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from lpel.errors import CheckpointError

_SUFFIX = ".journal1"
_SEGMENT_BYTES = 4_000_000
_CHECKSUM = struct.Struct("<Q")
_SIZES = struct.Struct("<QI")
_HEADER_BYTES = _CHECKSUM.size + _SIZES.size


class Frame(NamedTuple):
    """The messages from `first` up to `end`."""

    first: int
    end: int
    data: bytes


class Journal:
    """An empty one starts at `start`, and messages from `end` on are discarded.

    It serves one thread at a time, except that any thread may `sync`.
    """

    def __init__(self, folder: Path, start: int, end: int | None = None) -> None:
        self._folder = folder
        self._file: int | None = None
        self._closing = threading.Lock()
        self._synced = 0
        self.end = start
        with self._explaining():
            _make_folder(folder)
            # The size of each segment, by its first message.
            self._segments = dict(sorted((int(p.stem), p.stat().st_size) for p in folder.glob("*" + _SUFFIX)))
            for first in [first for first in self._segments if end is not None and first >= end]:
                self._remove(first)
            if self._segments:
                self._cut_tail(end)

    @property
    def first(self) -> int:
        return next(iter(self._segments), self.end)

    @property
    def size(self) -> int:
        return sum(self._segments.values())

    def append(self, count: int, data: bytes) -> None:
        body = _SIZES.pack(len(data), count) + data
        frame = _CHECKSUM.pack(xxh3_64_intdigest(body)) + body
        with self._explaining():
            if self._file is None or self._segments[self._last] >= _SEGMENT_BYTES:
                self._begin_segment()
            assert self._file is not None
            written = 0
            while written < len(frame):
                written += os.write(self._file, frame[written:])
        self._segments[self._last] += len(frame)
        self.end += count

    def sync(self) -> None:
        """Return when all that was appended would survive a power cut."""
        with self._explaining():
            with self._closing:
                if self._file is None or self._synced >= (end := self.end):
                    return
                file = os.dup(self._file)
            try:
                os.fsync(file)
            finally:
                os.close(file)
        self._synced = end

    def read(self, start: int) -> list[Frame]:
        """The frame that holds the message `start`, and the rest of its segment."""
        firsts = list(self._segments)
        if not self.first <= start < self.end:
            raise self.damage()
        index = bisect_right(firsts, start) - 1
        with self._explaining():
            frames = list(_frames(self._path(firsts[index]).read_bytes(), firsts[index]))
        if not frames or frames[-1].end != [*firsts, self.end][index + 1]:
            raise self.damage()
        return [frame for frame in frames if frame.end > start]

    def forget(self, count: int) -> None:
        """Remove the segments that hold nothing but messages before `count`."""
        firsts = list(self._segments)
        with self._explaining():
            for first, end in zip(firsts, [*firsts[1:], self.end], strict=False):
                if end <= count:
                    self._remove(first)

    def close(self) -> None:
        with self._closing:
            file, self._file = self._file, None
        if file is not None:
            os.close(file)

    def damage(self) -> CheckpointError:
        return CheckpointError(
            f"the journal of messages in {self._folder} is damaged or incomplete. "
            "To start again without them, delete the checkpoint folder."
        )

    @property
    def _last(self) -> int:
        return next(reversed(self._segments))

    def _path(self, first: int) -> Path:
        return self._folder / f"{first:020}{_SUFFIX}"

    def _begin_segment(self) -> None:
        self.sync()
        self.close()
        self._file = os.open(self._path(self.end), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        self._segments[self.end] = 0
        _sync_folder(self._folder)

    def _remove(self, first: int) -> None:
        if first == self._last:
            self.close()
        self._path(first).unlink()
        del self._segments[first]

    def _cut_tail(self, end: int | None) -> None:
        """A crash may have left half a frame."""
        self.end, size, path = self._last, 0, self._path(self._last)
        data = path.read_bytes()
        for frame in _frames(data, self.end):
            if self.end == end:
                break
            self.end, size = frame.end, size + _HEADER_BYTES + len(frame.data)
        # A sound frame behind a bad one was written later, so no crash made that one bad.
        if self.end != end and size + _HEADER_BYTES <= len(data):
            following = size + _HEADER_BYTES + _SIZES.unpack_from(data, size + _CHECKSUM.size)[0]
            if any(_frames(data[following:], 0)):
                raise self.damage()
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND)
        os.ftruncate(self._file, size)
        # What a killed process wrote may not have reached the disk yet.
        os.fsync(self._file)
        self._segments[self._last] = size

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(f"cannot keep messages in {self._folder}: {error.strerror}") from None


def _frames(segment: bytes, first: int) -> Iterator[Frame]:
    """Up to the first that is not sound."""
    at = 0
    while at + _HEADER_BYTES <= len(segment):
        size, count = _SIZES.unpack_from(segment, at + _CHECKSUM.size)
        body = segment[at + _CHECKSUM.size : at + _HEADER_BYTES + size]
        if (xxh3_64_intdigest(body),) != _CHECKSUM.unpack_from(segment, at):
            return
        yield Frame(first, first + count, body[_SIZES.size :])
        at, first = at + _HEADER_BYTES + size, first + count


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(mode=0o700)
        _sync_folder(folder.parent)


def _sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
