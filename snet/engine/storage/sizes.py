"""Estimates how much memory state takes, from a sample of it."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Collection, Sequence
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

SAMPLED_ITEMS = 32

_SAMPLED_MEMBERS = 6
# The members of a record or an object differ too much for a sample.
_FEW = 12
_MAX_DEPTH = 9
# Python keeps one of each for all.
_SHARED = (None, True, False, (), *range(257))


def mean_size(sample: Sequence[Any]) -> float:
    """The bytes that one more such item would take. What the sampled items share is left out."""
    seen = set(map(id, _SHARED))
    sizes = [_size(item, 0, seen) for item in sample]
    # The first is charged with all that they share.
    return sum(sizes[1:]) / (len(sizes) - 1) if len(sizes) > 1 else sum(sizes)


def size_of(value: Any) -> int:
    return _size(value, 0, set(map(id, _SHARED)))


def spread(items: Collection[Any], count: int) -> list[Any]:
    """About `count` of the items, from all along."""
    stride = -(-len(items) // count) or 1
    return items[::stride] if type(items) is list else list(islice(items, 0, None, stride))


def _size(value: Any, depth: int, seen: set[int]) -> int:
    if id(value) in seen:
        return 0
    seen.add(id(value))
    # An array that views another's memory does not count it as its own.
    if type(nbytes := getattr(value, "nbytes", None)) is int:
        return max(sys.getsizeof(value), nbytes)
    own = sys.getsizeof(value) + 15 & ~15
    members = _members(value) if depth < _MAX_DEPTH else ()
    if not members:
        return own
    is_many = len(members) > _FEW
    sample = spread(members, _SAMPLED_MEMBERS) if is_many else members
    total = sum(_size(member, depth + 1, seen) for member in sample)
    if isinstance(value, dict) and is_many:  # Fewer keys are labels, which records share.
        total += sum(_size(key, depth + 1, seen) for key in spread(value, _SAMPLED_MEMBERS))
    return own + total * len(members) // len(sample)


def _members(value: Any) -> Collection[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if isinstance(value, ModuleType | FunctionType | type):
        return ()
    if type(attributes := getattr(value, "__dict__", None)) is dict:
        return [attributes]
    return [getattr(value, slot, None) for slot in getattr(type(value), "__slots__", ())]
