"""A pickled value in memory that other processes can map, so that its arrays are never copied again."""

from __future__ import annotations

import io
import mmap
import os
import pickle
import secrets
import struct
import sys
import tempfile
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from snet.pickling import Pickler

# Less than this is not worth a file.
_MAPPED_BYTES = 64_000
_ALIGNMENT = 64
_NUMBER = struct.Struct("<Q")

_known: weakref.WeakValueDictionary[str, Frozen] = weakref.WeakValueDictionary()


class Frozen:
    """It pickles as its id, so the receiver must have been given its data in some other way."""

    def __init__(self, id: str, data: bytes | int) -> None:
        """A number is the descriptor of a file with the data, which is closed with this object."""
        self.id = id
        self.descriptor = data if isinstance(data, int) else None
        self.data = mmap.mmap(data, 0, access=mmap.ACCESS_READ) if isinstance(data, int) else data
        if self.descriptor is not None:
            weakref.finalize(self, os.close, self.descriptor)
        _known[id] = self

    @classmethod
    def of(cls, value: object) -> Frozen:
        file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        _Pickler(file, buffer_callback=buffers.append).dump(value)
        segments = [file.getbuffer(), *(buffer.raw() for buffer in buffers)]
        header = struct.pack(f"<{len(segments) + 1}Q", len(segments), *map(len, segments))
        padded: list[Any] = [
            part for each in (header, *segments) for part in (each, bytes(-len(each) % _ALIGNMENT))
        ]
        return cls.of_parts(secrets.token_hex(16), padded)

    @classmethod
    def of_parts(cls, id: str, parts: Sequence[bytes | memoryview]) -> Frozen:
        if sum(map(len, parts)) < _MAPPED_BYTES:
            return cls(id, b"".join(parts))
        in_memory = hasattr(os, "memfd_create")
        with open(os.memfd_create("snet-shared"), "wb") if in_memory else tempfile.TemporaryFile() as file:
            file.writelines(parts)
            file.flush()
            return cls(id, os.dup(file.fileno()))

    @cached_property
    def value(self) -> Any:
        view = memoryview(self.data)
        [count] = _NUMBER.unpack_from(view)
        end, segments = (count + 1) * _NUMBER.size, []
        for size in struct.unpack_from(f"<{count}Q", view, _NUMBER.size):
            start = end + -end % _ALIGNMENT
            segments.append(view[start : (end := start + size)])
        return pickle.loads(segments[0], buffers=segments[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        return known, (self.id,)


def known(id: str) -> Frozen | None:
    """The one with this id, if this process still holds it."""
    return _known.get(id)


class _Pickler(Pickler):
    def reducer_override(self, value: Any) -> Any:
        # NumPy would copy a mapped or scattered array into the pickle, and so into every core.
        if (numpy := sys.modules.get("numpy")) and type(value) in (numpy.ndarray, numpy.memmap):
            is_whole = value.flags.c_contiguous or value.flags.f_contiguous
            return numpy.asarray(value, order="K" if is_whole else "C").__reduce_ex__(5)
        return super().reducer_override(value)
