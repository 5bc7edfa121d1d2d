"""Segments of bytes in anonymous shared memory, for large payloads and for the data of `snet.shared`.

Sockets carry only the descriptor, and the kernel frees the memory when the last process has closed it,
however that process ended. The file holds the number of segments, their sizes, and then each segment at an
address that suits any array.
"""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

# Less than this is not worth a file. Windows has only inline runs, which share nothing.
WORTH_SHARING = 64_000 if hasattr(os, "pwritev") else float("inf")

_MAX_SEGMENTS_PER_CALL = 1024
_ALIGNMENT = 64
_COUNT = struct.Struct("<Q")

Segments = Sequence[bytes | bytearray | memoryview]


def new_file(size: int) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("lpel")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class SharedBuffer:
    """Written once. It owns its descriptor."""

    __slots__ = ("descriptor", "size")

    def __init__(self, descriptor: int, size: int) -> None:
        self.descriptor = descriptor
        self.size = size

    @classmethod
    def of(cls, segments: Segments, open_file: Callable[[int], int] = new_file) -> SharedBuffer:
        parts = laid_out(segments)
        size = sum(map(len, parts))
        buffer = cls(open_file(size), size)
        _transfer(os.pwritev, buffer.descriptor, parts)
        return buffer

    def segments(self) -> list[bytearray]:
        """Copies, to change or to keep."""
        sizes = _sizes(lambda size: os.pread(self.descriptor, size, 0))
        segments = list(map(bytearray, sizes))
        _transfer(os.preadv, self.descriptor, laid_out(segments))
        return segments

    def first_segment(self) -> bytes:
        """With one copy instead of the three that it takes to make bytes of `segments`."""
        sizes = _sizes(lambda size: os.pread(self.descriptor, size, 0))
        header = (len(sizes) + 1) * _COUNT.size
        data = os.pread(self.descriptor, sizes[0], header + -header % _ALIGNMENT)
        # One call moves at most 2 GiB.
        return data if len(data) == sizes[0] else bytes(self.segments()[0])

    def mapped(self) -> mmap.mmap:
        return mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[Any, ...]:
        # A descriptor means nothing on another node.
        return SharedBuffer.of, (self.segments(),)

    def __del__(self, close: Any = os.close) -> None:
        close(self.descriptor)


def laid_out(segments: Segments) -> list[Any]:
    """The segments between a header and padding."""
    parts: list[Any] = [bytearray(struct.pack(f"<{len(segments) + 1}Q", len(segments), *map(len, segments)))]
    for segment in segments:
        parts += (bytearray(-len(parts[-1]) % _ALIGNMENT), segment)
    return parts


def views_of(data: bytes | mmap.mmap) -> list[memoryview]:
    """The reverse of `laid_out`, without a copy."""
    sizes = _sizes(lambda size: data[:size])
    end, views = (len(sizes) + 1) * _COUNT.size, []
    for size in sizes:
        start = end + -end % _ALIGNMENT
        views.append(memoryview(data)[start : (end := start + size)])
    return views


def _sizes(read_start: Callable[[int], bytes]) -> tuple[int, ...]:
    [count] = _COUNT.unpack(read_start(_COUNT.size))
    return struct.unpack(f"<{count + 1}Q", read_start((count + 1) * _COUNT.size))[1:]


def _transfer(call: Any, descriptor: int, parts: Sequence[Any]) -> None:
    """One call moves only so many segments, and at most 2 GiB."""
    remaining, offset = [memoryview(part) for part in parts if len(part)], 0
    while remaining:
        moved = call(descriptor, remaining[:_MAX_SEGMENTS_PER_CALL], offset)
        if not moved:
            raise OSError("a payload in shared memory is cut short")
        offset += moved
        ends = [end for end in accumulate(map(len, remaining[:_MAX_SEGMENTS_PER_CALL])) if end <= moved]
        del remaining[: len(ends)]
        if remaining:
            remaining[0] = remaining[0][moved - (ends[-1] if ends else 0) :]
