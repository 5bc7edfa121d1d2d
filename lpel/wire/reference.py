"""Stands for a payload that stays on the nodes of a cluster."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Reference:
    """Only relays and the conductor see these. `holders` are the nodes that have a copy."""

    __slots__ = ("holders", "key", "on_release", "size")

    def __init__(self, key: int, size: int, holders: list[int]) -> None:
        self.key = key
        self.size = size
        self.holders = holders
        # In the conductor: told when nothing needs the payload any more.
        self.on_release: Callable[[int, int], None] | None = None

    def __len__(self) -> int:
        return self.size

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self.key, self.size, self.holders)

    def __del__(self) -> None:
        if self.on_release:
            self.on_release(self.key, self.size)
