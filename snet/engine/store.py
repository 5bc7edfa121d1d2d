"""One node's state on one core, and how much memory it takes."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Collection
from itertools import islice
from types import ModuleType
from typing import Any

_KEYS_SAMPLED = 32
_SAMPLES = 6
# The members of a record or an object differ too much for a sample.
_FEW = 12
_MAX_DEPTH = 9


class Store:
    """`entries` has one entry per replica or key. `held` counts the records that wait in one entry."""

    def __init__(self, title: str, held: Callable[[Any], int] | None = None) -> None:
        self.title = title
        # Where in its region's graph the node stands.
        self.place: tuple[int, ...] = ()
        self.entries: dict[Any, Any] = {}
        # The key used last. A key that takes all the records would slip through a sample.
        self.latest: Any = None
        self._held = held

    def held(self) -> int:
        return sum(map(self._held, self.entries.values())) if self._held else 0

    def size(self) -> int:
        """Bytes, estimated from a sample."""
        return max(_size(self.entries, 0, set()), _size(self.entries.get(self.latest), 1, set()))


def _size(value: Any, depth: int, seen: set[int]) -> int:
    if id(value) in seen:
        return 0
    seen.add(id(value))
    # An array that views another's memory does not count it as its own.
    if type(nbytes := getattr(value, "nbytes", None)) is int:
        return max(sys.getsizeof(value), nbytes)
    own = sys.getsizeof(value)
    members = _members(value) if depth < _MAX_DEPTH else ()
    if not members:
        return own
    stride = 1 if len(members) <= _FEW else -(-len(members) // (_SAMPLES if depth else _KEYS_SAMPLED))
    sample = list(islice(members, 0, None, stride))
    total = sum(_size(member, depth + 1, seen) for member in sample)
    if isinstance(value, dict) and (depth == 0 or stride > 1):  # Other keys are labels, which records share.
        total += sum(_size(key, depth + 1, seen) for key in islice(value, 0, None, stride))
    return own + total * len(members) // len(sample)


def _members(value: Any) -> Collection[Any]:
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset | deque):
        return value
    if type(attributes := getattr(value, "__dict__", None)) is dict and not isinstance(value, ModuleType):
        return [attributes]
    return [getattr(value, slot, None) for slot in getattr(type(value), "__slots__", ())]
