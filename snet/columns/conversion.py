"""Turns lists and NumPy's arrays into Arrow's, and back.

`pa.array`, `pa.scalar` and `to_numpy` would do, but each imports pandas if that is installed, which takes
every core half a second. So do Arrow's functions when they are given anything but its own arrays.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_DTYPES: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64}
_MAX_TEXT_BYTES = (1 << 31) - 1


def arrow_of(array: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Numbers or Booleans, with a null wherever `valid` is false. It may share the array's memory."""
    data = _bits(array) if array.dtype.kind == "b" else pa.py_buffer(np.ascontiguousarray(array))
    bitmap = None if valid is None else _bits(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), len(array), [bitmap, data])


def numpy_of(array: pa.Array) -> NDArray[Any]:
    """Numbers or Booleans, or the whole numbers that stand for times. It may share the array's memory.

    What stands in the place of a null is arbitrary.
    """
    kind, data = array.type, array.buffers()[1] or b""
    if pa.types.is_boolean(kind):
        return _flags(data, array)
    letter = "f" if pa.types.is_floating(kind) else "u" if pa.types.is_unsigned_integer(kind) else "i"
    return np.frombuffer(data, f"{letter}{kind.byte_width}", array.offset + len(array))[array.offset :]


def validity_of(array: pa.Array) -> NDArray[np.bool_] | None:
    """Which values are not null. None if all are."""
    return numpy_of(array.is_valid()) if array.null_count else None


def from_list(values: list[Any]) -> pa.Array | None:
    """None unless the values are None or all of one type that Arrow holds exactly."""
    kinds = set(map(type, values))
    has_none = type(None) in kinds
    kind, *others = kinds - {type(None)} or {int}
    if others or not (kind is str or kind in _DTYPES):
        return None
    valid = np.array([value is not None for value in values]) if has_none else None
    if has_none:
        blank = kind()
        values = [blank if value is None else value for value in values]
    try:
        if kind is str:
            return _texts(values, valid)
        return arrow_of(np.fromiter(values, _DTYPES[kind], len(values)), valid)
    except (OverflowError, UnicodeError):
        return None


def split_text(data: bytes) -> pa.Array:
    """The texts that NULs part in this UTF-8."""
    if len(data) > _MAX_TEXT_BYTES:
        raise OverflowError
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0)
    offsets = np.arange(1, -len(ends) - 1, -1, dtype=np.int32)
    offsets[1:-1] += ends
    offsets[0], offsets[-1] = 0, len(data) - len(ends)
    buffers = map(pa.py_buffer, (offsets, data.translate(None, b"\0")))
    return pa.StringArray.from_buffers(len(ends) + 1, *buffers)


def _texts(values: list[str], valid: NDArray[np.bool_] | None) -> pa.Array | None:
    data = (text := "".join(values)).encode()
    if len(data) > _MAX_TEXT_BYTES:
        return None
    sizes = map(len, values) if text.isascii() else map(len, map(str.encode, values))
    offsets = np.zeros(len(values) + 1, np.int32)
    np.cumsum(np.fromiter(sizes, np.int32, len(values)), out=offsets[1:])
    buffers = [None if valid is None else _bits(valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def _bits(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _flags(bits: Any, array: pa.Array) -> NDArray[np.bool_]:
    flags = np.unpackbits(np.frombuffer(bits, np.uint8), count=array.offset + len(array), bitorder="little")
    return flags[array.offset :].view(np.bool_)
