"""The key group of many keys at once: the same that `snet.model.keys.lanes_of` gives each."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Sequence

import numpy as np

from snet.model.keys import GROUPS, hashes_of, lanes_of
from snet.state.columnar.vectors import Array, Texts, Vector

# Python hashes a whole number to its remainder by the first, and a tuple by xxHash with the others.
_MODULUS = (1 << 61) - 1
_PRIME_1, _PRIME_2, _PRIME_5 = 11400714785074694791, 14029467366897019727, 2870177450012600261
_LENGTH_SALT = 3527539
_INSTEAD_OF_MINUS_ONE = 1546275796


def key_groups(keys: Sequence[Vector], length: int, *, is_tuple: bool) -> Array:
    """Raises what `stable_hash` does."""
    hashes = list(map(_hashes, keys)) or [np.zeros(length, np.int64)]
    return _groups()[(_of_tuples(hashes) if is_tuple else hashes[0]) % GROUPS]


@functools.cache
def _groups() -> Array:
    return np.array(lanes_of(range(GROUPS), GROUPS), np.int16)


def _hashes(keys: Vector) -> Array:
    if isinstance(keys, np.ndarray) and keys.dtype.kind == "i":
        return _of_numbers(keys)
    if isinstance(keys, Texts):
        return np.fromiter(map(zlib.crc32, keys.array.view("binary").to_pylist()), np.int64, len(keys))
    return np.fromiter(hashes_of(keys.tolist()), np.int64, len(keys))


def _of_numbers(numbers: Array) -> Array:
    if numbers.min(initial=0) >= 0 and numbers.max(initial=0) < _MODULUS:
        return numbers
    rests = np.fmod(numbers, _MODULUS)
    return np.where(rests == -1, -2, rests)


def _of_tuples(members: list[Array]) -> Array:
    mixed = np.full(len(members[0]), _PRIME_5, np.uint64)
    for hashes in members:
        mixed += _of_numbers(hashes).view(np.uint64) * np.uint64(_PRIME_2)
        mixed = (mixed << 31 | mixed >> 33) * np.uint64(_PRIME_1)
    signed = (mixed + np.uint64(len(members) ^ _PRIME_5 ^ _LENGTH_SALT)).view(np.int64)
    return np.where(signed == -1, _INSTEAD_OF_MINUS_ONE, signed)
