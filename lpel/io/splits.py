"""Parts of a file that cores read for themselves, so that its bytes do not pass through the client."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Callable
from functools import lru_cache
from typing import Any, BinaryIO, Protocol, Self

from msgspec import Struct

from lpel.errors import InputError
from snet.model.labels import ALL, Labels
from snet.model.shared_buffer import SharedBuffer

# Smaller batches have all their labels, so that a mistake in a program is shown with a whole record.
BULK_ITEMS = 1024

# A file that has grown is taken to have been appended to if so many bytes at each of its ends are the same.
_COMPARED_BYTES = 256
_COUNTED_BYTES = 1 << 20


class SharedFile(Protocol):
    """A file that every core can read, as it was when it had `size` bytes. It travels with each split."""

    size: int

    def read(self, start: int, stop: int) -> bytes:
        """Fewer bytes only at the end. Raises `InputError` if the file has changed."""


class Splitting(Struct, frozen=True):
    """What a job lets its source leave to the cores."""

    # Takes a file's name and stream. Gives None if the cores cannot read that file.
    share: Callable[[str, BinaryIO], SharedFile | None] = lambda name, stream: None
    # The other labels may be left out.
    needed: Labels = ALL
    # Whether a batch may have more items than were asked for.
    may_exceed: bool = False
    # Whether it may be of several files or partitions, since no watermark has to tell them apart.
    may_gather: bool = False
    # Whether the job takes samples, and whether this is the pass that looks for them. That pass wants only
    # a few slices of its chunks, and has to number its items as the other does.
    is_sampled: bool = False
    is_survey: bool = False


class OpenFile:
    """A file of this machine. Its descriptor travels, so its path and permissions no longer matter."""

    def __init__(self, name: str, stream: BinaryIO) -> None:
        status = os.fstat(stream.fileno())
        self.name = name
        self.size = status.st_size
        self.handle = SharedBuffer(os.dup(stream.fileno()), self.size)
        self._stamp = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        self._ends = self._read_ends()

    @classmethod
    def of(cls, name: str, stream: BinaryIO) -> Self | None:
        is_on_disk = isinstance(getattr(stream, "raw", None), io.FileIO) and stream.seekable()
        return cls(name, stream) if is_on_disk and hasattr(os, "pread") else None

    def __getstate__(self) -> dict[str, Any]:
        """The handle goes beside the pickle: see `lpel.io.chunk.pack_chunk`."""
        return {name: value for name, value in vars(self).items() if name != "handle"}

    def read(self, start: int, stop: int) -> bytes:
        try:
            data = os.pread(self.handle.descriptor, stop - start, start)
            status = os.fstat(self.handle.descriptor)
            is_same = (status.st_size, status.st_mtime_ns) == self._stamp[2:]
            if is_same or (status.st_size > self.size and self._read_ends() == self._ends):
                return data
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}") from None
        raise InputError(
            f"{self.name} was changed while the job was reading it. Run the job again, or on a copy. "
            "To read a file that is still being written, pass follow=True or --follow."
        )

    def _read_ends(self) -> list[bytes]:
        size = min(_COMPARED_BYTES, self.size)
        return [os.pread(self.handle.descriptor, size, start) for start in (0, self.size - size)]


def lines_before(file: SharedFile, offset: int, *, at_returns: bool = True) -> int:
    """Only an error needs this. However many there are, a core goes through the file once.

    With `at_returns`, a carriage return alone ends a line too.
    """
    totals, whole = _line_totals(pickle.dumps(file), at_returns), offset // _COUNTED_BYTES
    for start in range((len(totals) - 1) * _COUNTED_BYTES, whole * _COUNTED_BYTES, _COUNTED_BYTES):
        totals.append(totals[-1] + _line_ends(file, start, start + _COUNTED_BYTES, at_returns))
    return totals[whole] + _line_ends(file, whole * _COUNTED_BYTES, offset, at_returns)


@lru_cache(maxsize=8)
def _line_totals(file: bytes, at_returns: bool) -> list[int]:
    """The lines that end before each multiple of `_COUNTED_BYTES`, as far as they have been counted."""
    return [0]


def _line_ends(file: SharedFile, start: int, stop: int, at_returns: bool) -> int:
    data, size = file.read(start, stop + 1), stop - start
    returns = data.count(b"\r", 0, size) - data.count(b"\r\n") if at_returns and b"\r" in data else 0
    return data.count(b"\n", 0, size) + returns
