"""The files that a source reads, on a disk or in object storage. They can be sent to the cores."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

import xxhash

from lpel.errors import InputError
from lpel.io.compression import DAMAGE

if TYPE_CHECKING:
    from lpel.io.objects.path import ObjectPath, ObjectReader, Stamp

T = TypeVar("T")

STANDARD_INPUT = "-"
_REQUESTS_AHEAD = 8
# A file system's clock ticks at least so often: if its times have fractions of a second, and if not.
_FINE_TICK_NS, _COARSE_TICK_NS = 50_000_000, 2_000_000_000


class InputFile:
    """Every method raises `OSError` if it fails."""

    # As the user knows it.
    name: str

    def open(self) -> io.BufferedReader:
        raise NotImplementedError

    def read_range(self, start: int, stop: int) -> bytes:
        """Fewer bytes only at the end."""
        raise NotImplementedError

    def stamp(self) -> tuple[int, int]:
        """Its size, and a number that changes when it is written."""
        raise NotImplementedError

    def digest(self) -> bytes:
        """Stands for all its contents."""
        raise NotImplementedError

    def version(self) -> object:
        """Something quicker to get than `digest`, which no change leaves the same. None if there is none."""
        return None

    def is_regular(self) -> bool:
        return True

    def identity(self) -> object:
        """Another process that gets the same sees the same file. None if `open` makes sure of that."""
        return None


class LocalFile(InputFile):
    def __init__(self, path: str) -> None:
        self.name = "standard input" if path == STANDARD_INPUT else path
        self.path = path if path == STANDARD_INPUT else os.path.abspath(path)

    def open(self) -> io.BufferedReader:
        if self.path != STANDARD_INPUT:
            return open(self.path, "rb")
        # A reader of its own, because Python cannot exit while a thread waits inside `sys.stdin`.
        return open(sys.stdin.fileno(), "rb", closefd=False)

    def read_range(self, start: int, stop: int) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read(stop - start)

    def stamp(self) -> tuple[int, int]:
        status = os.stat(self.path)
        return status.st_size, status.st_mtime_ns

    def digest(self) -> bytes:
        with self.open() as file:
            import hashlib

            return hashlib.file_digest(file, xxhash.xxh3_128).digest()

    def version(self) -> object:
        """A change within the same tick as the last one would leave the file's times as they are."""
        status = os.stat(self.path)
        tick = _FINE_TICK_NS if status.st_ctime_ns % 10**9 else _COARSE_TICK_NS
        return identity_of(status) if time.time_ns() - status.st_ctime_ns > tick else None

    def is_regular(self) -> bool:
        return stat.S_ISREG(os.stat(sys.stdin.fileno() if self.path == STANDARD_INPUT else self.path).st_mode)

    def identity(self) -> object:
        return identity_of(os.stat(self.path))


@dataclass
class StoredFile(InputFile):
    """An object as it was when it was listed. It refuses to read any other under that key."""

    path: ObjectPath
    listed: Stamp

    def __post_init__(self) -> None:
        self.name = str(self.path)

    def open(self) -> io.BufferedReader:
        # Whoever opens it looks at its first bytes, so that request too is made ahead.
        file: io.BufferedReader = io.BufferedReader(self._reader())
        file.peek()
        return file

    def read_range(self, start: int, stop: int) -> bytes:
        with self._reader() as reader:
            return reader.read_range(start, stop)

    def stamp(self) -> tuple[int, int]:
        return self.listed

    def digest(self) -> bytes:
        """The server's own, which saves reading it all."""
        with self._reader() as reader:
            return reader.version

    def _reader(self) -> ObjectReader:
        reader = self.path.open()
        changed = datetime.fromisoformat(reader.headers["Last-Modified"].decode()).timestamp()
        # Some servers round the time in a listing in another way.
        if reader.size != self.listed.size or abs(changed - self.listed.changed) > 1:
            raise OSError(errno.ESTALE, "it has been replaced since lpel.read found it")
        return reader


def identity_of(status: os.stat_result) -> tuple[int, ...]:
    """A network file system shows these alike on every node. No copy keeps the first and the last."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextlib.contextmanager
def explaining(name: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def for_each(files: Collection[InputFile], action: Callable[[InputFile], T]) -> Iterator[T]:
    """As `map`. Objects are asked for ahead of their turn, since each answer takes a while to come."""
    if len(files) < 2 or not isinstance(next(iter(files)), StoredFile):
        yield from map(action, files)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(_REQUESTS_AHEAD, "lpel-source") as pool:
        asked: deque[Future[T]] = deque()
        for file in files:
            asked.append(pool.submit(action, file))
            if len(asked) > _REQUESTS_AHEAD:
                yield asked.popleft().result()
        while asked:
            yield asked.popleft().result()
