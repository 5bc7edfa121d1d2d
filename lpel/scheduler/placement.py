"""Which cores a job's work may have, as the governor has decided."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, reduce
from heapq import heapify, heappop
from math import inf
from operator import or_

import governor
from lpel.scheduler.stage import Task

# Cores from the most wanted to the least.
Order = tuple[int, ...]


class Placement:
    """See `governor.Placement`. An order with no living core lets any do. `alive` has a bit for each."""

    __slots__ = ("_allowed", "_classes", "_slow", "_spare")

    def __init__(self, wish: governor.Placement, alive: int) -> None:
        # The least hint of each class of work, costliest first, and its tiers.
        classes = [*sorted(wish.costly, reverse=True), (-inf, wish.cores)]
        self._classes = [(hint, _tiers(order, alive)) for hint, order in classes]
        self._slow = wish.slow
        self._allowed = reduce(or_, [tier for _, tiers in self._classes for tier in tiers]) & alive
        self._spare = min(wish.spare, self._allowed.bit_count() - 1)

    def take(self, tasks: list[Task], idle: int, claimed: int) -> tuple[int, Task] | None:
        """Take the next task out of this heap, if one of the `idle` cores may have it. Those that are
        `claimed` have work of their own."""
        if (idle & self._allowed).bit_count() <= self._spare:
            return None
        most = inf
        for least, tiers in self._classes:
            core = best_core(idle & ~claimed, tiers)
            if core is None and claimed:
                core = best_core(idle, tiers)
            if core is not None and len(self._classes) == 1 and core not in self._slow:
                return core, heappop(tasks)
            if core is not None and (fitting := [t for t in tasks if least <= t.frame.origin.hint < most]):
                tasks.remove(task := max(fitting) if core in self._slow else min(fitting))
                heapify(tasks)
                return core, task
            most = least
        return None


def best_core(cores: int, tiers: Sequence[int]) -> int | None:
    """The lowest of the first tier that has any: always the same few, so that the others stay asleep."""
    for tier in tiers:
        if cores & tier:
            return lowest_core(cores & tier)
    return None


def lowest_core(cores: int) -> int:
    return (cores & -cores).bit_length() - 1


@lru_cache(maxsize=1024)
def tiers_by_merit(merits: tuple[float, ...]) -> list[int]:
    """The best first, and without the worst."""
    tiers: dict[float, int] = {}
    for core, merit in enumerate(merits):
        tiers[merit] = tiers.get(merit, 0) | 1 << core
    return [tiers[merit] for merit in sorted(tiers, reverse=True)[:-1]]


@lru_cache(maxsize=1024)
def _tiers(order: Order, alive: int) -> list[int]:
    """Each run of rising numbers is one tier."""
    tiers, last = [], inf
    for core in order:
        if core < last:
            tiers.append(0)
        tiers[-1] |= 1 << core
        last = core
    return tiers if any(tier & alive for tier in tiers) else [alive]
