"""Sorts rows, and puts those together that agree in some vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from snet.state.columnar.vectors import Array, Texts, Vector

_LARGEST = (1 << 63) - 1
# Codes whose range is within so many times their number index an array directly, and need no sorting.
_DIRECT = 16
_SHORT_BYTES, _FEWEST_HASHED, _MOST_HASH_BITS = 8, 4096, 19
# For each length of a text, the bits of its bytes.
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(_SHORT_BYTES + 1)], np.uint64)
# Fibonacci hashing multiplies by this.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Groups:
    """`codes` has the number of each row's group. Every number below `size` is used."""

    def __init__(self, codes: Array, size: int) -> None:
        self.codes = codes
        self.size = size
        self._sizes: Array | None = None

    @classmethod
    def of(cls, vectors: Sequence[Vector], length: int) -> Groups:
        codes, span = np.zeros(length, np.intp), 1
        for vector in vectors if length else ():
            own, own_span = _codes(vector)
            if span * own_span > _DIRECT * length and span > 1:
                codes, span = _dense(codes, span)
            if span * own_span > _LARGEST // length:
                own, own_span = _dense(own, own_span)
            codes, span = codes * own_span + own if span > 1 else own, span * own_span
        return cls(*_dense(codes, span))

    def sizes(self) -> Array:
        if self._sizes is None:
            self._sizes = np.bincount(self.codes, minlength=self.size)
        return self._sizes

    def add(self, values: Array) -> Array:
        if values.dtype.itemsize == 1 and values.all():
            return self.sizes()
        sums = np.zeros(self.size, np.int64)
        if values.any():
            np.add.at(sums, self.codes, values.astype(np.int64, copy=False))
        return sums

    def best(self, values: Array, better: np.ufunc) -> Array:
        """Anything, for a group that has no rows."""
        best = np.zeros(self.size, values.dtype)
        best[self.codes] = values
        with np.errstate(invalid="ignore"):
            better.at(best, self.codes, values)
        return best

    def firsts(self) -> Array:
        return self.best(np.arange(len(self.codes)), np.minimum)

    def order(self) -> Array:
        """The rows by group, and within each as they stand."""
        return _argsort(self.codes, self.size)


def order_by(*columns: Array) -> Array:
    """The rows by these whole numbers, the first of which counts most. Ties stay as they stand."""
    length = len(columns[0])
    ranges = [(column, int(column.min()), int(column.max())) for column in columns if length]
    ranges = [(column, least, most + 1 - least) for column, least, most in ranges if least < most]
    if math.prod(span for _, _, span in ranges) > _LARGEST:
        return np.lexsort([column for column, _, _ in reversed(ranges)])
    codes, whole_span = np.zeros(length, np.int64), 1
    for column, least, span in ranges:
        codes, whole_span = codes * span + (column.astype(np.int64, copy=False) - least), whole_span * span
    return _argsort(codes, whole_span)


def _argsort(codes: Array, span: int) -> Array:
    bits = len(codes).bit_length()
    if span <= 1 << 16:
        return codes.astype(np.uint16).argsort(kind="stable")
    if span << bits > _LARGEST:
        return codes.argsort(kind="stable")
    # Sorting code and row as one number is twice as fast.
    return np.sort(codes << bits | np.arange(len(codes))) & ((1 << bits) - 1)


def _codes(vector: Vector) -> tuple[Array, int]:
    """A number for each value, and a bound on them. Whole numbers keep their order."""
    if isinstance(vector, Texts):
        return _codes_of_short(vector) or _codes_of_texts(vector)
    if isinstance(vector, np.ndarray) and vector.dtype.kind == "i":
        least, most = int(vector.min()), int(vector.max())
        if most - least < _LARGEST:
            return vector.astype(np.intp, copy=False) - least, most + 1 - least
        values, codes = np.unique(vector, return_inverse=True)
        return codes, len(values)
    first_rows: dict[Any, int] = {}
    codes = np.fromiter(map(first_rows.setdefault, vector.tolist(), count()), np.intp, len(vector))
    return _dense(codes, len(vector))


def _codes_of_texts(texts: Texts) -> tuple[Array, int]:
    from snet.columns.conversion import numpy_of

    encoded = texts.array.dictionary_encode()
    return numpy_of(encoded.indices).astype(np.intp), len(encoded.dictionary)


def _codes_of_short(texts: Texts) -> tuple[Array, int] | None:
    """Twice as fast as Arrow, if most texts fit in a number of 64 bits, as words and codes do.

    Such a text's code is its place in a hash table. Arrow takes those that are longer, or lost their place.
    """
    if len(texts) < _FEWEST_HASHED or texts.nbytes > (4 + _SHORT_BYTES) * len(texts):
        return None
    bounds, data = texts.spans()
    sizes = np.diff(bounds)
    # Zeros are what a number is filled with.
    if 4 * np.count_nonzero(is_long := sizes > _SHORT_BYTES) > len(texts) or not data.all():
        return None
    padded = np.concatenate([data, np.zeros(_SHORT_BYTES, np.uint8)])
    numbers = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))[bounds[:-1]]
    numbers &= _MASKS.take(sizes, mode="clip")
    bits = min(len(texts).bit_length(), _MOST_HASH_BITS)
    places = (numbers * _GOLDEN >> np.uint64(64 - bits)).view(np.intp)
    table = np.empty(1 << bits, np.uint64)
    table[places] = numbers
    others = np.flatnonzero((table[places] != numbers) | is_long)
    codes, span = _codes_of_texts(texts[others])
    places[others] = codes + len(table)
    return places, len(table) + span


def _dense(codes: Array, span: int) -> tuple[Array, int]:
    """The same order, with no number left out."""
    if span <= _DIRECT * len(codes) + 1024:
        is_used = np.zeros(span, np.bool_)
        is_used[codes] = True
        used = np.flatnonzero(is_used)
        if len(used) == span:
            return codes, span
        numbers = np.empty(span, np.intp)
        numbers[used] = np.arange(len(used))
        return numbers[codes], len(used)
    order = _argsort(codes, span)
    ordered, numbers = codes[order], np.zeros(len(codes), np.intp)
    numbers[order[1:]] = (ordered[1:] != ordered[:-1]).cumsum()
    return numbers, int(numbers[order[-1]]) + 1
