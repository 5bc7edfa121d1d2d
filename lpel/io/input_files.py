"""The files that a source reads, on a disk or in object storage. They can be sent to the cores."""

from __future__ import annotations

import errno
import hashlib
import io
import os
import stat
import sys
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

import xxhash

if TYPE_CHECKING:
    from lpel.io.objects.path import ObjectPath, ObjectReader, Stamp

STANDARD_INPUT = "-"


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

    def is_regular(self) -> bool:
        return True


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
            return hashlib.file_digest(file, xxhash.xxh3_128).digest()

    def is_regular(self) -> bool:
        return stat.S_ISREG(os.stat(sys.stdin.fileno() if self.path == STANDARD_INPUT else self.path).st_mode)


@dataclass
class StoredFile(InputFile):
    """An object as it was when it was listed. It refuses to read any other under that key."""

    path: ObjectPath
    listed: Stamp

    def __post_init__(self) -> None:
        self.name = str(self.path)

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(self._reader())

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
