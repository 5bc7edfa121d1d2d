"""A key in a bucket, with the few operations that sources, sinks and checkpoints need."""

from __future__ import annotations

import contextlib
import io
import shutil
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from lpel.io.objects.bucket import Bucket

# Reading starts with a small request, and asks for twice as much each time that it goes on where it was.
_FIRST_BYTES, _MOST_BYTES = 1 << 17, 16 << 20
_SMALL_BYTES = 1 << 20
_UPLOADED_BYTES = 10 << 20


class Stamp(NamedTuple):
    size: int
    # In whole seconds, since a listing gives more digits than an object's own headers.
    changed: int


@dataclass(frozen=True)
class ObjectPath:
    """Every method raises `OSError` if it fails."""

    bucket: Bucket
    key: str

    def __str__(self) -> str:
        return f"s3://{self._path}"

    def __truediv__(self, name: str) -> ObjectPath:
        return ObjectPath(self.bucket, f"{self.key}/{name}" if self.key else name)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    def stamp(self) -> Stamp | None:
        """None unless it is an object."""
        with self.bucket.files() as files:
            info = files.get_file_info(self._path)
        return _stamp(info) if info.is_file else None

    def is_file(self) -> bool:
        return self.stamp() is not None

    def listing(self, *, is_recursive: bool = True) -> dict[str, Stamp]:
        """The objects under this prefix, by the rest of their keys."""
        from pyarrow.fs import FileSelector

        with self.bucket.files() as files:
            found = files.get_file_info(
                FileSelector(self._path, allow_not_found=True, recursive=is_recursive)
            )
        return {info.path[len(self._path) + 1 :]: _stamp(info) for info in found if info.is_file}

    def open(self) -> ObjectReader:
        return ObjectReader(self)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read_range(0, file.size)

    def write_bytes(self, data: bytes) -> None:
        self.upload(io.BytesIO(data), may_take_long=len(data) > _MOST_BYTES)

    def upload(self, file: BinaryIO, *, may_take_long: bool = True) -> None:
        """The rest of `file`. The object appears whole, or not at all."""
        with (
            self.bucket.files(may_take_long=may_take_long) as files,
            files.open_output_stream(self._path, compression=None) as stream,
        ):
            shutil.copyfileobj(file, stream, _UPLOADED_BYTES)

    def rename(self, target: ObjectPath) -> None:
        """The server copies it, which it does for up to 5 GB."""
        with self.bucket.files(may_take_long=True) as files:
            files.move(self._path, target._path)

    def unlink(self, missing_ok: bool = False) -> None:
        with contextlib.suppress(*[FileNotFoundError] * missing_ok), self.bucket.files() as files:
            files.delete_file(self._path)

    def remove_tree(self) -> None:
        """All that is under this prefix."""
        assert self.key
        with contextlib.suppress(FileNotFoundError), self.bucket.files() as files:
            files.delete_dir(self._path)

    @property
    def _path(self) -> str:
        return f"{self.bucket.name}/{self.key}".removesuffix("/")


class ObjectReader(io.RawIOBase):
    def __init__(self, path: ObjectPath) -> None:
        self.path, self._bucket = path, path.bucket
        with path.bucket.files() as files:
            self._file = files.open_input_file(path._path)
        self.size: int = self._file.size()
        self._at = self._block_at = 0
        self._block = memoryview(b"")

    @property
    def headers(self) -> dict[str, bytes]:
        return dict(self._file.metadata())

    @property
    def version(self) -> bytes:
        """Changes with its contents."""
        return self.headers.get("ETag") or b"%d %s" % (self.size, self.headers["Last-Modified"])

    def read_range(self, start: int, stop: int) -> bytes:
        """In one request."""
        with self._bucket.files():
            size = min(stop, self.size) - start
            return bytes(self._file.read_at(size, start)) if size > 0 else b""

    def readinto(self, buffer: Any) -> int:
        if not 0 <= self._at - self._block_at < len(self._block):
            goes_on = self._at == self._block_at + len(self._block)
            wanted = max(len(buffer), _FIRST_BYTES, min(2 * len(self._block), _MOST_BYTES) * goes_on)
            wanted = self.size if self.size <= _SMALL_BYTES else wanted
            self._block, self._block_at = memoryview(self.read_range(self._at, self._at + wanted)), self._at
        piece = self._block[self._at - self._block_at :][: len(buffer)]
        buffer[: len(piece)] = piece
        self._at += len(piece)
        return len(piece)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._at, self.size)[whence]) < 0:
            raise OSError("the object is too short")
        self._at = position
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def _stamp(info: Any) -> Stamp:
    return Stamp(info.size, info.mtime_ns // 10**9)
