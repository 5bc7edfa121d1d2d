"""A join with no time bound, which keeps every record."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from snet.engine.keyed import Emitted, Lane, Moment, Partition, Rank, in_strides
from snet.engine.machine import Context
from snet.state.sides import Side, TwoSided
from snet.state.timed import PARTIAL


class UnboundedJoin(TwoSided):
    kind = "join"

    def __init__(self, left: Side, right: Side, name: str) -> None:
        self.use_sides(left, right, name)

    def rank(self, position: int) -> Rank:
        return (position,)

    def lane(self, context: Context) -> Lane:
        return _UnboundedLane(self, context)


class _UnboundedLane(Lane):
    """`records` has each slot's left and right records, and the turn, position and path of its first."""

    def __init__(self, join: UnboundedJoin, context: Context) -> None:
        self._join = join
        self._context = context
        self._records = context.store("records")

    def consume(self, part: Partition, moment: Moment, emitted: Emitted) -> Iterator[None]:
        context, store, pair, left = self._context, self._records, self._join.pair, self._join.left.name
        slots = part.slots()
        store.prefetch(slots)
        rows = zip(part.positions, slots, part.paths, part.keys, part.records, strict=True)
        for stride in in_strides(rows, len(slots), context.clock):
            for position, slot, path, key, record in stride:
                if (entry := store[slot]) is None:
                    entry = store[slot] = [[], [], moment.turn, position, path]
                is_left = record["source"] == left
                entry[not is_left].append(record)
                if others := entry[is_left]:
                    is_one = len(others) == 1
                    for other in others:
                        result = pair(key, record, other) if is_left else pair(key, other, record)
                        emitted.add((position,), path, result)
                        if not is_one and context.clock() > context.deadline:
                            yield
            store.latest = slot
            if context.clock() > context.deadline:
                yield
        if moment.ends and (self._join.left.alone or self._join.right.alone):
            yield from self._emit_lone(part.size, moment.stopped, emitted)

    def _emit_lone(self, position: int, is_partial: bool, emitted: Emitted) -> Iterator[None]:
        context = self._context
        for batch in self._records.drain(self._lone):
            for turn, first, path, key, lefts, rights in batch:
                for record in lefts or rights:
                    result = self._join.pair(key, *((record, None) if lefts else (None, record)))
                    if is_partial:
                        result[PARTIAL] = True
                    emitted.add((position, turn, first), path, result)
                    if context.clock() > context.deadline:
                        yield
            if context.clock() > context.deadline:
                yield

    def _lone(self, items: list[tuple[Any, Any]]) -> list[tuple[Any, ...]]:
        left, right = self._join.left, self._join.right
        return [
            (turn, position, path, slot[1] if path else slot, lefts, rights)
            for slot, (lefts, rights, turn, position, path) in items
            if (left.alone and not rights) or (right.alone and not lefts)
        ]
