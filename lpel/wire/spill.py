"""Large parcels, in anonymous shared memory. Sockets carry only the descriptor, and the kernel frees the
memory when the last process has closed it, however that process ended."""

from __future__ import annotations

import os
import struct
import tempfile
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

# Records as only cores and clients open them: bytes or a `Spill`. All that others may ask is its length.
Parcel = Any

_MAX_SEGMENTS_PER_CALL = 1024
_COUNT = struct.Struct("<Q")


class Spill:
    """A few segments of bytes, written once. Every reader gets a copy of its own, to change or to keep."""

    __slots__ = ("descriptor", "size")

    def __init__(self, descriptor: int, size: int) -> None:
        self.descriptor = descriptor
        self.size = size

    @classmethod
    def of(cls, segments: Sequence[bytes | memoryview]) -> Spill:
        sizes = list(map(len, segments))
        header = struct.pack(f"<{len(sizes) + 1}Q", len(sizes), *sizes)
        spill = cls(_anonymous_file(), len(header) + sum(sizes))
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
        return Spill.of, (self.segments(),)

    def __del__(self, close: Any = os.close) -> None:
        close(self.descriptor)


def _anonymous_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("lpel")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _transfer(call: Any, descriptor: int, segments: Sequence[Any], offset: int) -> None:
    """One call moves only so many segments, and at most 2 GiB."""
    remaining = [memoryview(segment) for segment in segments if len(segment)]
    while remaining:
        moved = call(descriptor, remaining[:_MAX_SEGMENTS_PER_CALL], offset)
        if not moved:
            raise OSError("a parcel in shared memory is cut short")
        offset += moved
        ends = [end for end in accumulate(map(len, remaining[:_MAX_SEGMENTS_PER_CALL])) if end <= moved]
        del remaining[: len(ends)]
        if remaining:
            remaining[0] = remaining[0][moved - (ends[-1] if ends else 0) :]
