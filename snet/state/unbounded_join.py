"""A join with no time bound, which keeps every record."""

from __future__ import annotations

import contextlib
import math
import pickle
from collections.abc import Iterator, Sequence
from itertools import compress, count
from typing import Any

from snet.engine.codegen import Path
from snet.engine.keyed import Emitted, Lane, Moment, Partition, Rank, in_strides
from snet.engine.lazy_records import ColumnRecords, Picker, from_saved, saved_form
from snet.engine.machine import Context
from snet.model.keys import are_in
from snet.model.patterns import Record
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


# A part of so many records is worth a page of its own.
_FEWEST_PARKED = 256
_PARKED = 5


class _UnboundedLane(Lane):
    """`records` has each slot's left and right records, the turn, position and path of its first, and a mark.

    Most records of the larger side never get a later partner. So a part that is all of one side is paired
    with what is there, and then *parked* on disk as it is. A slot's mark says of which side it has such
    records. All are filed under their slots only when something else comes for one of those.
    """

    def __init__(self, join: UnboundedJoin, context: Context) -> None:
        self._join = join
        self._context = context
        self._records = context.store("records")
        self._batches = context.storage.batches
        self._small_to_park = 0

    def consume(self, part: Partition, moment: Moment, emitted: Emitted) -> Iterator[None]:
        slots = part.slots()
        self._records.prefetch(slots)
        if parked := self._to_park(part):
            yield from self._park(part, *parked, moment.turn, emitted)
        else:
            yield from self._take(part, slots, moment.turn, emitted)
        if moment.ends and (self._join.left.alone or self._join.right.alone):
            yield from self._file_parked()
            yield from self._emit_lone(part.size, moment.stopped, emitted)

    def _take(self, part: Partition, slots: Sequence[Any], turn: int, emitted: Emitted) -> Iterator[None]:
        context, store, left = self._context, self._records, self._join.left.name
        rows = zip(part.positions, slots, part.paths, part.keys, part.records, strict=True)
        for stride in in_strides(rows, len(slots), context.clock):
            for position, slot, path, key, record in stride:
                if (entry := store[slot]) is None:
                    entry = store[slot] = [[], [], turn, position, path, None]
                elif entry[_PARKED] is not None:
                    yield from self._file_parked()
                    entry = store[slot]
                is_left = record["source"] == left
                entry[not is_left].append(record)
                if len(others := entry[is_left]) == 1:
                    emitted.add((position,), path, self._pair(key, record, others[0], is_left))
                elif others:
                    yield from self._emit_pairs(position, path, key, record, others, is_left, emitted)
            store.latest = slot
            if context.clock() > context.deadline:
                yield

    def _to_park(self, part: Partition) -> tuple[bool, bytes] | None:
        """Whether it is of the left side, and its bytes, if it is to be parked."""
        records: Any = part.records
        is_lazy = isinstance(records, ColumnRecords)
        is_large = is_lazy and len(records) >= _FEWEST_PARKED
        # A few small parts among large ones must not cause all of those to be filed.
        if not (is_large or (records and self._small_to_park and not any(part.paths))):
            return None
        sources = records.column("source") if is_lazy else [record["source"] for record in records]
        if sources.count(sources[0]) == len(sources):
            # What only the codec of a lane's state can pickle is filed at once.
            with contextlib.suppress(Exception):
                data = pickle.dumps((part.keys, saved_form(records)), pickle.HIGHEST_PROTOCOL)
                self._small_to_park += len(records) // _FEWEST_PARKED if is_large else -1
                return sources[0] == self._join.left.name, data
        return None

    def _park(
        self, part: Partition, is_left: bool, data: bytes, turn: int, emitted: Emitted
    ) -> Iterator[None]:
        context, store = self._context, self._records
        firsts = dict(zip(reversed(part.keys), reversed(part.positions), strict=True))
        if any((entry := store[key]) and entry[_PARKED] is (not is_left) for key in firsts):
            yield from self._file_parked()
        partners = {}
        for key, position in firsts.items():
            if (entry := store[key]) is None:
                entry = store[key] = [[], [], turn, position, (), None]
            entry[_PARKED] = is_left
            if entry[is_left]:
                partners[key] = entry[is_left]
        self._batches.push(turn, 0, data)
        pick = Picker(list(compress(count(), map(partners.__contains__, part.keys))))
        rows = zip(pick(part.positions), pick(part.keys), pick(part.records), strict=True)
        for stride in in_strides(rows, pick.count, context.clock):
            for position, key, record in stride:
                if len(others := partners[key]) == 1:
                    emitted.add((position,), (), self._pair(key, record, others[0], is_left))
                else:
                    yield from self._emit_pairs(position, (), key, record, others, is_left, emitted)
            if context.clock() > context.deadline:
                yield

    def _file_parked(self) -> Iterator[None]:
        context, store, left = self._context, self._records, self._join.left.name
        self._small_to_park = 0
        while self._batches.first < math.inf:
            _, data, groups = self._batches.pop()
            keys, saved = pickle.loads(data)
            rows = zip(keys, from_saved(saved), strict=True)
            store.prefetch(keys)
            for key, record in compress(rows, are_in(keys, groups)) if groups else rows:
                entry = store[key]
                entry[record["source"] != left].append(record)
                entry[_PARKED] = None
            if context.clock() > context.deadline:
                yield

    def _pair(self, key: Any, record: Record, other: Record, is_left: bool) -> Record:
        return self._join.pair(key, record, other) if is_left else self._join.pair(key, other, record)

    def _emit_pairs(
        self,
        position: int,
        path: Path,
        key: Any,
        record: Record,
        others: Any,
        is_left: bool,
        emitted: Emitted,
    ) -> Iterator[None]:
        for other in others:
            emitted.add((position,), path, self._pair(key, record, other, is_left))
            if self._context.clock() > self._context.deadline:
                yield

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
            for slot, (lefts, rights, turn, position, path, _) in items
            if (left.alone and not rights) or (right.alone and not lefts)
        ]
