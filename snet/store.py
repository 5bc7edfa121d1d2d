"""One node's state on one core, and how much memory it takes."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

_SAMPLES = (32, 8, 4, 4, 4, 2)


class Store:
    """`entries` has one entry per replica or key. `held` counts the records that wait in one entry."""

    def __init__(self, title: str, held: Callable[[Any], int] | None = None) -> None:
        self.title = title
        self.entries: dict[Any, Any] = {}
        # The key used last. A key that takes all the records would slip through a sample.
        self.latest: Any = None
        self._held = held

    def held(self) -> int:
        return sum(map(self._held, self.entries.values())) if self._held else 0

    def size(self) -> int:
        """Bytes, estimated from a sample."""
        return max(_size(self.entries, 0), _size(self.entries.get(self.latest), 1))


def _size(value: Any, depth: int) -> int:
    # An array that views another's memory does not count it as its own.
    own = max(sys.getsizeof(value), nbytes if type(nbytes := getattr(value, "nbytes", 0)) is int else 0)
    if depth == len(_SAMPLES):
        return own
    if not isinstance(value, dict | list | tuple | set | frozenset | deque):
        attributes = getattr(value, "__dict__", None)
        return own + (_size(attributes, depth) if type(attributes) is dict else 0)
    if not value:
        return own
    stride = -(-len(value) // _SAMPLES[depth])
    sample = list(islice(value.values() if isinstance(value, dict) else value, 0, None, stride))
    total = sum(_size(member, depth + 1) for member in sample)
    if isinstance(value, dict) and depth == 0:  # Deeper keys are mostly labels, which records share.
        total += sum(_size(key, 1) for key in islice(value, 0, None, stride))
    return own + total * len(value) // len(sample)
