"""Large payloads, in anonymous shared memory. Sockets carry only the descriptor, and the kernel frees the
memory when the last process has closed it, however that process ended."""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
import tempfile
import threading
from collections import deque
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

# Records as only cores and clients open them: bytes or a `SharedBuffer`. Others may ask only its length.
Payload = Any

_MAX_SEGMENTS_PER_CALL = 1024
_MAX_KEPT_FILES = 20
_MAX_KEPT_BYTES = 6_000_000
_COUNT = struct.Struct("<Q")


class SharedBuffer:
    """A few segments of bytes, written once. Every reader gets a copy of its own, to change or to keep."""

    __slots__ = ("descriptor", "size")

    def __init__(self, descriptor: int, size: int) -> None:
        self.descriptor = descriptor
        self.size = size

    @classmethod
    def of(cls, segments: Sequence[bytes | memoryview]) -> SharedBuffer:
        sizes = list(map(len, segments))
        header = struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes)
        size = len(header) + sum(sizes)
        spill = cls(_files.lend(size), size)
        _transfer(os.pwritev, spill.descriptor, [header, *segments], 0)
        return spill

    def segments(self) -> list[bytearray]:
        [count] = _COUNT.unpack(os.pread(self.descriptor, _COUNT.size, 0))
        sizes = struct.unpack(f"<{count}Q", os.pread(self.descriptor, count * _COUNT.size, _COUNT.size))
        segments = list(map(bytearray, sizes))
        _transfer(os.preadv, self.descriptor, segments, (count + 1) * _COUNT.size)
        return segments

    def __len__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[Any, ...]:
        # A descriptor means nothing on another node.
        return SharedBuffer.of, (self.segments(),)

    def __del__(self, close: Any = os.close) -> None:
        close(self.descriptor)


class _Files:
    """Fresh pages cost more than the copy into them, so files are used again once nobody holds them.

    What is lent is a second opening of the file, with a shared lock. The kernel drops that lock when the last
    copy of the descriptor is closed, in whichever process.
    """

    def __init__(self) -> None:
        self._kept: deque[int] = deque()
        self._lock = threading.Lock()

    def lend(self, size: int) -> int:
        if not hasattr(os, "memfd_create"):
            with tempfile.TemporaryFile() as file:
                return os.dup(file.fileno())
        if size > _MAX_KEPT_BYTES:
            return os.memfd_create("lpel")
        with self._lock:
            own = self._take_free()
            self._kept.append(own)
            os.ftruncate(own, size)
            lent = os.open(f"/proc/self/fd/{own}", os.O_RDWR)
            fcntl.flock(lent, fcntl.LOCK_SH)
            if len(self._kept) > _MAX_KEPT_FILES:
                os.close(self._kept.popleft())
            return lent

    def free(self) -> None:
        with self._lock:
            while self._kept:
                os.close(self._kept.pop())

    def _take_free(self) -> int:
        if not self._kept:
            keep_freed_memory()
        # Payloads are mostly done with in the order in which they were made.
        with contextlib.suppress(IndexError, BlockingIOError):
            fcntl.flock(self._kept[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(self._kept[0], fcntl.LOCK_UN)
            return self._kept.popleft()
        return os.memfd_create("lpel")


_files = _Files()
free_kept_files = _files.free


def keep_freed_memory() -> None:
    """Until it has freed a block this large, glibc returns memory only to fault it in for the next batch."""
    bytes(16_000_000)


def _transfer(call: Any, descriptor: int, segments: Sequence[Any], offset: int) -> None:
    """One call moves only so many segments, and at most 2 GiB."""
    remaining = [memoryview(segment) for segment in segments if len(segment)]
    while remaining:
        moved = call(descriptor, remaining[:_MAX_SEGMENTS_PER_CALL], offset)
        if not moved:
            raise OSError("a payload in shared memory is cut short")
        offset += moved
        ends = [end for end in accumulate(map(len, remaining[:_MAX_SEGMENTS_PER_CALL])) if end <= moved]
        del remaining[: len(ends)]
        if remaining:
            remaining[0] = remaining[0][moved - (ends[-1] if ends else 0) :]
