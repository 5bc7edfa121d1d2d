"""Files that cores open by name: objects, and files that other nodes may have mounted too.

A name proves nothing, so a core first checks that it finds the very file that the client did. If it does not,
the client reads that split and sends its contents.
"""

from __future__ import annotations

import contextlib
import io
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

from lpel.errors import InputError
from lpel.io.input_files import identity_of
from lpel.io.splits import OpenFile, SharedFile
from snet.model.shared_buffer import SharedBuffer

if TYPE_CHECKING:
    from lpel.io.objects.bucket import Bucket
    from lpel.io.objects.path import ObjectPath, ObjectReader

# Finding that a server cannot be reached takes seconds, so a core does not try again for so long.
_SHUNNED_SECONDS = 60.0
_shunned: dict[Bucket, float] = {}


class Unseen(Exception):
    """This core cannot read the file of a split, which is given pickled. Nothing has run."""


class NamedFile:
    size: int

    def open_on_core(self, span: tuple[int, int] | None) -> None:
        """Raises `Unseen`. `span` is what is sure to be read."""
        raise NotImplementedError

    def open_on_client(self, span: tuple[int, int] | None) -> None:
        """Raises `InputError`."""
        raise NotImplementedError


class MountedFile(OpenFile, NamedFile):
    def __init__(self, name: str, stream: BinaryIO) -> None:
        super().__init__(name, stream)
        self._path = os.path.realpath(stream.name)
        self._identity = identity_of(os.fstat(stream.fileno()))

    def open_on_core(self, span: tuple[int, int] | None) -> None:
        with contextlib.suppress(OSError):
            self._open()
            if (
                identity_of(os.fstat(self.handle.descriptor)) == self._identity
                and self._read_ends() == self._ends
            ):
                return
        raise Unseen

    def open_on_client(self, span: tuple[int, int] | None) -> None:
        """`read` tells whether it has changed."""
        try:
            self._open()
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None

    def _open(self) -> None:
        # Another node may have a pipe at that path.
        self.handle = SharedBuffer(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), self.size)


class ObjectFile(NamedFile):
    def __init__(self, reader: ObjectReader) -> None:
        self.size = reader.size
        self._path: ObjectPath = reader.path
        self._version = reader.version
        self._reader = reader
        self._start, self._fetched = 0, b""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reader": None, "_start": 0, "_fetched": b""}

    def open_on_core(self, span: tuple[int, int] | None) -> None:
        with unless_shunned(self._path.bucket):
            self.open_on_client(span)

    def open_on_client(self, span: tuple[int, int] | None) -> None:
        try:
            self._reader = self._path.open()
        except OSError as error:
            raise self._failure(error.strerror) from None
        if self._reader.version != self._version:
            raise self._failure("it was replaced while the job was reading it")
        if span:
            self._start, self._fetched = span[0], self.read(*span)

    def read(self, start: int, stop: int) -> bytes:
        if self._start <= start and min(stop, self.size) <= self._start + len(self._fetched):
            return self._fetched[start - self._start : stop - self._start]
        try:
            return self._reader.read_range(start, stop)
        except OSError as error:
            raise self._failure(error.strerror) from None

    def _failure(self, cause: str | None) -> InputError:
        return InputError(f"cannot read {self._path}: {cause}")


@contextlib.contextmanager
def unless_shunned(bucket: Bucket | None) -> Iterator[None]:
    """Raises `Unseen` in the place of `InputError`, and then at once for a while, if there is a bucket."""
    if bucket and _shunned.get(bucket, 0.0) > time.monotonic():
        raise Unseen
    try:
        yield
    except InputError:
        if bucket:
            _shunned[bucket] = time.monotonic() + _SHUNNED_SECONDS
        raise Unseen from None


def shared_file(name: str, stream: BinaryIO, *, is_local: bool) -> SharedFile | None:
    """For `Splitting.share`. `is_local` says that a descriptor reaches every core."""
    raw: Any = getattr(stream, "raw", None)
    if hasattr(raw, "version"):
        return ObjectFile(raw)
    if is_local:
        return OpenFile.of(name, stream)
    return MountedFile.of(name, stream) if isinstance(raw, io.FileIO) and isinstance(raw.name, str) else None
