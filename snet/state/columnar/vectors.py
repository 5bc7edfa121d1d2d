"""Vectors: columns that can be indexed by many rows at once.

Whole numbers and floats lie in NumPy's arrays of their type, text may lie in Arrow, and anything
else lies in an array of objects. So every value comes back as it went in.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from operator import countOf
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from snet.columns.table import Column, values_of
from snet.engine.storage.sizes import mean_size

Array: TypeAlias = NDArray[Any]
Vector: TypeAlias = "Array | Texts"

# What each value of a column of numbers is.
MISSING, WHOLE, FLOAT = range(3)
# Up to here, floats hold every whole number.
EXACT = 1 << 53

_KINDS = {type(None): MISSING, int: WHOLE, float: FLOAT}
_SAMPLED = 16


class Unfit(Exception):
    """These values have to be taken one by one."""


class Texts:
    """An Arrow array of text without nulls, which behaves as NumPy's arrays do."""

    dtype = np.dtype(str)

    def __init__(self, array: Any) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: Array | slice) -> Texts:
        from snet.columns.conversion import arrow_of

        if isinstance(rows, slice):
            return Texts(self.array[rows])
        return Texts((self.array.filter if rows.dtype.kind == "b" else self.array.take)(arrow_of(rows)))

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (stored(self),)

    @property
    def nbytes(self) -> int:
        return int(self.array.nbytes)

    def tolist(self) -> list[str]:
        return self.array.to_pylist()

    def spans(self) -> tuple[Array, Array]:
        """The bounds of the texts, and their bytes."""
        _, offsets, data = self.array.buffers()
        bounds = np.frombuffer(offsets or bytes(4), np.int32, len(self) + 1, 4 * self.array.offset)
        return bounds - bounds[0], np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]


def objects(values: Sequence[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def numeric(values: list[Any]) -> Array | None:
    """None unless all are floats, or all are whole numbers that fit."""
    kind = type(values[0]) if values else int
    if kind in (int, float) and countOf(map(type, values), kind) == len(values):
        with suppress(OverflowError):
            return np.fromiter(values, np.int64 if kind is int else np.float64, len(values))
    return None


def is_arrow(column: Column) -> bool:
    return not isinstance(column, list | np.ndarray)


def vector_of(column: Column) -> Vector:
    if isinstance(column, list):
        numbers = numeric(column)
        return objects(column) if numbers is None else numbers
    if isinstance(column, np.ndarray):
        return column
    from snet.columns.conversion import numpy_of

    if not column.null_count and column.type in ("int64", "float64", "string"):
        return Texts(column) if column.type == "string" else numpy_of(column)
    return objects(values_of(column))


def as_texts(vector: Vector) -> Vector:
    """In Arrow, if it is all text. That imports Arrow."""
    if vector.dtype.kind != "O" or countOf(map(type, values := vector.tolist()), str) < len(vector):
        return vector
    from snet.columns.conversion import from_list

    array = from_list(values)
    return Texts(array) if array else vector


def numbers_of(column: Any) -> tuple[Array, Array]:
    """The values, with 0 for None, and the kind of each."""
    if is_arrow(column) and column.null_count and column.type in ("int64", "float64"):
        from snet.columns.conversion import numpy_of

        valid, kind = numpy_of(column.is_valid()), WHOLE if column.type == "int64" else FLOAT
        return np.where(valid, numpy_of(column), 0), valid * np.int8(kind)
    vector = vector_of(column)
    if isinstance(vector, Texts):
        raise Unfit
    if vector.dtype.kind != "O":
        return vector, np.full(len(vector), WHOLE if vector.dtype.kind == "i" else FLOAT, np.int8)
    try:
        kinds = np.frombuffer(bytes(map(_KINDS.__getitem__, map(type, vector))), np.int8)
        values = np.where(kinds, vector, 0).astype(np.float64 if FLOAT in kinds else np.int64)
    except (KeyError, OverflowError):
        raise Unfit from None
    if values.dtype.kind == "f" and magnitude(values[kinds == WHOLE]) >= EXACT:
        raise Unfit
    return values, kinds


def magnitude(numbers: Array) -> float:
    return max(numbers.max(initial=0).item(), -numbers.min(initial=0).item())


def joined(vectors: Sequence[Vector]) -> Vector:
    vectors = [vector for vector in vectors if len(vector)] or vectors[:1]
    if len(vectors) == 1:
        return vectors[0]
    if any(isinstance(vector, Texts) for vector in vectors):
        vectors = list(map(as_texts, vectors))
    if len({vector.dtype for vector in vectors}) > 1:
        return objects(list(chain.from_iterable(vector.tolist() for vector in vectors)))
    if texts := [vector.array for vector in vectors if isinstance(vector, Texts)]:
        import pyarrow as pa

        return Texts(pa.concat_arrays(texts))
    return np.concatenate(vectors)  # type: ignore[arg-type]


def bytes_of(vector: Vector) -> int:
    """Of memory, with an estimate for objects."""
    if vector.dtype.kind != "O" or not len(vector):
        return vector.nbytes
    return int(len(vector) * (8 + mean_size(vector[:: -(-len(vector) // _SAMPLED)].tolist())))


def stored(vector: Vector) -> tuple[Any, ...]:
    """In built-in types, for checkpoints."""
    if isinstance(vector, Texts):
        bounds, data = vector.spans()
        return "text", bounds.astype("<i4").tobytes(), data.tobytes()
    if vector.dtype.kind == "O":
        return "objects", vector.tolist()
    return vector.dtype.str, vector.shape, vector.tobytes()


def restored(saved: tuple[Any, ...]) -> Vector:
    kind, first, *rest = saved
    if kind == "text":
        import pyarrow as pa

        return Texts(pa.StringArray.from_buffers(len(first) // 4 - 1, *map(pa.py_buffer, (first, *rest))))
    return objects(first) if kind == "objects" else np.frombuffer(rest[0], kind).reshape(first)
