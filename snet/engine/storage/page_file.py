"""A temporary file of named pages. It has no name itself, so it is private, and goes with its process."""

from __future__ import annotations

import os
from bisect import insort
from typing import IO

from snet.model.errors import StorageError

# /tmp often lies in memory, which is what state is to be kept out of.
_ON_DISK = "/var/tmp"
_SPARE_BYTES = 1_000_000_000


class PageFile:
    def __init__(self) -> None:
        self.bytes = 0
        self._file: IO[bytes] | None = None
        self._folder = ""
        # Offsets and sizes.
        self._pages: dict[str, tuple[int, int]] = {}
        self._gaps: list[tuple[int, int]] = []
        self._end = 0

    def __contains__(self, name: str) -> bool:
        return name in self._pages

    def names(self) -> list[str]:
        return list(self._pages)

    def write(self, name: str, data: bytes) -> None:
        offset = self._allocate(len(data))
        try:
            file = self._file = self._file or self._open()
            if offset + len(data) > os.fstat(file.fileno()).st_size:
                self._require_room(len(data))
            file.seek(offset)
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:
            raise self._failure("write", error.strerror) from None
        self._pages[name] = (offset, len(data))
        self.bytes += len(data)

    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        offset, size = self._pages[name]
        return self.read_spans([offset + start], [(size if stop is None else stop) - start])[0]

    def offset(self, name: str) -> int:
        return self._pages[name][0]

    def read_spans(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        """Stretches of the file, by their offsets in it."""
        assert self._file
        try:
            spans = list(map(_read_at, [self._file.fileno()] * len(sizes), sizes, offsets))
        except OSError as error:
            raise self._failure("read", error.strerror) from None
        if sum(map(len, spans)) != sum(sizes):
            raise self._failure("read", "the file has been cut short")
        return spans

    def remove(self, name: str) -> None:
        offset, size = self._pages.pop(name)
        self.bytes -= size
        for gap in [gap for gap in self._gaps if sum(gap) == offset or gap[0] == offset + size]:
            self._gaps.remove(gap)
            offset, size = min(offset, gap[0]), size + gap[1]
        if offset + size == self._end:
            self._end = offset
        else:
            insort(self._gaps, (offset, size))

    def close(self) -> None:
        if self._file:
            self._file.close()

    __del__ = close

    def _allocate(self, size: int) -> int:
        for index, (offset, room) in enumerate(self._gaps):
            if room >= size:
                self._gaps[index : index + 1] = [(offset + size, room - size)] if room > size else []
                return offset
        self._end += size
        return self._end - size

    def _open(self) -> IO[bytes]:
        import tempfile

        usual = _ON_DISK if os.access(_ON_DISK, os.W_OK) else tempfile.gettempdir()
        self._folder = os.environ.get("TMPDIR") or usual
        return tempfile.TemporaryFile(buffering=0, dir=self._folder, prefix="lpel-state-")

    def _require_room(self, size: int) -> None:
        """State that grows without end must not take the last of the disk from everything else."""
        import shutil

        disk = shutil.disk_usage(self._folder)
        if disk.free - size < min(_SPARE_BYTES, disk.total // 50):
            raise self._failure("write", "the disk is nearly full")

    def _failure(self, action: str, cause: str | None) -> StorageError:
        return StorageError(
            f"cannot {action} the job's state in {self._folder}: {cause}. "
            "Make room there, or set TMPDIR to a folder on another disk."
        )


def _seek_and_read(descriptor: int, size: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, size)


_read_at = getattr(os, "pread", _seek_and_read)  # Windows has none.
