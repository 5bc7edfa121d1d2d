"""Vectors: columns that can be indexed by many rows at once.

Whole numbers and floats lie in NumPy's arrays of their type, text may lie in Arrow, and anything
else lies in an array of objects. So every value comes back as it went in.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, pairwise
from operator import countOf
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from snet.columns.records import column_of
from snet.columns.table import Column, Table, values_of
from snet.engine.lazy_records import ColumnRecords, JsonRecords
from snet.engine.storage.sizes import mean_size

Array: TypeAlias = NDArray[Any]
Vector: TypeAlias = "Array | Texts | Records | Nested | Undecoded"

# What each value of a column of numbers is.
MISSING, WHOLE, FLOAT = range(3)
# Up to here, floats hold every whole number.
EXACT = 1 << 53

_KINDS = {type(None): MISSING, int: WHOLE, float: FLOAT}
_SAMPLED = 16
# So many texts or records in one batch's subtotals are worth importing Arrow for.
MANY = 5000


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


class Records:
    """Dicts that have the same labels, with a vector for each. Unlike objects, they cost little to pickle."""

    dtype = np.dtype("V1")

    def __init__(self, columns: dict[str, Vector]) -> None:
        self.columns = columns

    @classmethod
    def of(cls, table: Table) -> Records:
        """That imports Arrow."""
        return cls({label: as_texts(vector_of(column)) for label, column in table.columns.items()})

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def __getitem__(self, rows: Array | slice) -> Records:
        return Records({label: column[rows] for label, column in self.columns.items()})

    @property
    def nbytes(self) -> int:
        return sum(map(bytes_of, self.columns.values()))

    def tolist(self) -> list[Any]:
        return Table({label: column.tolist() for label, column in self.columns.items()}, len(self)).records()


class Nested:
    """Lists: the size of each, and all their items in a row."""

    dtype = np.dtype("V2")

    def __init__(self, sizes: Array, items: Vector) -> None:
        self.sizes = sizes
        self.items = items

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: Array | slice) -> Nested:
        return Nested(self.sizes[rows], self.items[items_in(self.sizes, rows)])

    @property
    def nbytes(self) -> int:
        return self.sizes.nbytes + bytes_of(self.items)

    def tolist(self) -> list[Any]:
        return cut(self.items.tolist(), self.sizes)


class Undecoded:
    """Records, of which some are still lines of JSON."""

    dtype = np.dtype("V3")

    def __init__(self, items: Array) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: Array | slice) -> Undecoded:
        return Undecoded(self.items[rows])

    @property
    def nbytes(self) -> int:
        return bytes_of(self.items)

    def tolist(self) -> list[Any]:
        items = self.items.tolist()
        lines = [item for item in items if type(item) is bytes]
        records = iter(JsonRecords(lines, ColumnRecords({}, len(lines))))
        if len(lines) == len(items):
            return list(records)
        return [next(records) if type(item) is bytes else item for item in items]


def runs(starts: Array, sizes: Array) -> Array:
    """So many numbers in a row from each start."""
    ends = sizes.cumsum()
    return np.repeat(starts - (ends - sizes), sizes) + np.arange(ends[-1] if len(ends) else 0)


def items_in(sizes: Array, rows: Array | slice) -> Array | slice:
    """Where the items of some lists lie, if those of all lie in a row."""
    if not isinstance(rows, slice):
        return runs((sizes.cumsum() - sizes)[rows], sizes[rows])
    start, stop, _ = rows.indices(len(sizes))
    return slice(first := int(sizes[:start].sum()), first + int(sizes[start:stop].sum()))


def cut(items: list[Any], sizes: Array) -> list[list[Any]]:
    return [items[start:stop] for start, stop in pairwise([0, *sizes.cumsum().tolist()])]


def objects(values: Sequence[Any]) -> Array:
    return np.fromiter(values, object, len(values))


def numeric(values: list[Any]) -> Array | None:
    """None unless all are floats, or all are whole numbers that fit."""
    kind = type(values[0]) if values else int
    if kind in (int, float) and list(map(type, values)).count(kind) == len(values):
        # Quicker than NumPy's own ways. As with any column, the array is only read.
        with suppress(struct.error):
            data = struct.Struct(f"{len(values)}{'q' if kind is int else 'd'}").pack(*values)
            return np.frombuffer(data, np.int64 if kind is int else np.float64)
    return None


def is_arrow(column: Column) -> bool:
    return not isinstance(column, list | np.ndarray)


def vector_of(column: Column) -> Array | Texts:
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


def as_records(vector: Vector) -> Vector:
    """As `Records`, if all are dicts with the same labels. That imports Arrow."""
    records: list[Any] = vector.tolist() if vector.dtype.kind == "O" else []
    if set(map(type, records)) != {dict}:
        return vector
    labels, *others = set(map(tuple, records))
    if others or set(map(type, labels)) != {str}:
        return vector
    return Records.of(Table({label: column_of(records, label) for label in labels}, len(records)))


def numbers_of(column: Any) -> tuple[Array, Array]:
    """The values, with 0 for None, and the kind of each."""
    if is_arrow(column) and column.null_count and column.type in ("int64", "float64"):
        from snet.columns.conversion import numpy_of

        valid, kind = numpy_of(column.is_valid()), WHOLE if column.type == "int64" else FLOAT
        return np.where(valid, numpy_of(column), 0), valid * np.int8(kind)
    vector = vector_of(column)
    if not isinstance(vector, np.ndarray):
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
    kinds = set(map(type, vectors))
    if kinds & {Texts, Records}:
        vectors = list(map(as_texts if Texts in kinds else as_records, vectors))
    parts: Sequence[Any] = vectors
    if len({(part.dtype, *getattr(part, "columns", ())) for part in parts}) > 1:
        return objects(list(chain.from_iterable(part.tolist() for part in parts)))
    match parts[0]:
        case Texts():
            import pyarrow as pa

            return Texts(pa.concat_arrays([part.array for part in parts]))
        case Records(columns=labels):
            return Records({label: joined([part.columns[label] for part in parts]) for label in labels})
        case Undecoded():
            return Undecoded(np.concatenate([part.items for part in parts]))
        case Nested():
            return Nested(
                np.concatenate([part.sizes for part in parts]), joined([part.items for part in parts])
            )
    return np.concatenate(parts)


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
    if isinstance(vector, Records):
        return "records", {label: stored(column) for label, column in vector.columns.items()}
    assert not isinstance(vector, Nested | Undecoded)  # Only results have those.
    if vector.dtype.kind == "O":
        return "objects", vector.tolist()
    return vector.dtype.str, vector.shape, vector.tobytes()


def restored(saved: tuple[Any, ...]) -> Vector:
    kind, first, *rest = saved
    if kind == "records":
        return Records({label: restored(column) for label, column in first.items()})
    if kind == "text":
        import pyarrow as pa

        return Texts(pa.StringArray.from_buffers(len(first) // 4 - 1, *map(pa.py_buffer, (first, *rest))))
    return objects(first) if kind == "objects" else np.frombuffer(rest[0], kind).reshape(first)
