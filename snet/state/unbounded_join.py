"""A join with no time bound, which keeps every record."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import compress, count
from typing import Any

from snet.engine.keyed import Emitted, Lane, Moment, Partition, Rank, SlicedPart, in_strides
from snet.engine.lazy_records import ColumnRecords, LazyRecords, Picker
from snet.engine.machine import Context
from snet.engine.storage.batches import Batch
from snet.model.keys import are_in
from snet.model.patterns import Record
from snet.state.sides import Side, TwoSided
from snet.state.timed import PARTIAL


class UnboundedJoin(TwoSided):
    kind = "join"

    def __init__(self, left: Side, right: Side, name: str) -> None:
        self.use_sides(left, right, name)

    def rank(self, position: int) -> Rank:
        # Records without a partner come at the end, and need more to order them. Numbers merge faster.
        return (position,) if self.left.alone or self.right.alone else position

    def lane(self, context: Context) -> Lane:
        return _UnboundedLane(self, context)


# A part of so many records is worth a page of its own.
_FEWEST_PARKED = 256
_PARKED = 2
_MOST_FOUND = 5 * 512


class _UnboundedLane(Lane):
    """`records` has each slot's left records, its right records and a mark. A side is None, one record or a
    list of several, since a list takes half as much memory as a record.

    If records without a partner are emitted, the turn, position and path of the slot's first record follow,
    and the key as that spelt it. The store may file it under any equal one, such as 1.0 for 1.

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
        self._emits_lone = join.left.alone or join.right.alone
        # Within a part: what is to share a page, and the position, path, key and records of each pair.
        self._parked: list[Batch] = []
        self._found: list[Any] = []

    def consume(self, part: Partition, moment: Moment, emitted: Emitted) -> Iterator[None]:
        yield from self._consume(part, None, moment.turn, emitted)
        self._write_parked()
        if moment.ends and self._emits_lone:
            yield from self._file_parked()
            yield from self._emit_lone(part.size, moment.stopped, emitted)

    def consume_slices(self, part: SlicedPart, moment: Moment, emitted: Emitted) -> Iterator[None]:
        for data in part.slices:
            yield from self._consume(Partition.opened(data), data, moment.turn, emitted)
        self._write_parked()

    def _consume(self, part: Partition, data: Any, turn: int, emitted: Emitted) -> Iterator[None]:
        self._records.prefetch(slots := part.slots())
        is_left = self._side_to_park(part)
        # What only the codec of a lane's state can pickle is filed at once.
        if is_left is not None and type(data := data or part.packed()) is bytes:
            return self._park(part, is_left, data, turn, emitted)
        if isinstance(part.records, LazyRecords):
            part.records.share_texts()
        return self._take(part, slots, turn, emitted)

    def _take(self, part: Partition, slots: Sequence[Any], turn: int, emitted: Emitted) -> Iterator[None]:
        context, store, left = self._context, self._records, self._join.left.name
        recent, found, emits_lone = store.recent, self._found, self._emits_lone
        rows = zip(part.positions, slots, part.paths, part.keys, part.records, strict=True)
        for stride in in_strides(rows, len(slots), context.clock):
            elsewhere = store.elsewhere
            for position, slot, path, key, record in stride:
                if (entry := recent(slot)) is None and (
                    slot not in elsewhere or (entry := store[slot]) is None
                ):
                    entry = store[slot] = (
                        [None, None, None, turn, position, path, key] if emits_lone else [None, None, None]
                    )
                elif entry[_PARKED] is not None:
                    yield from self._pause(emitted)
                    yield from self._file_parked()
                    entry, elsewhere = store[slot], store.elsewhere
                is_left = record["source"] == left
                own = entry[not is_left]
                entry[not is_left] = record if own is None else _with(own, record)
                if (others := entry[is_left]) is None:
                    continue
                for other in others if type(others) is list else (others,):
                    found += (
                        (position, path, key, record, other)
                        if is_left
                        else (position, path, key, other, record)
                    )
                    if len(found) > _MOST_FOUND:
                        yield from self._pause(emitted)
                        elsewhere = store.elsewhere
            store.latest = slot
            if context.clock() > context.deadline:
                yield from self._pause(emitted)
        yield from self._pause(emitted)

    def _side_to_park(self, part: Partition) -> bool | None:
        """Whether it is of the left side, if it is to be parked."""
        records: Any = part.records
        is_lazy = isinstance(records, LazyRecords) and bool(records.source or type(records) is ColumnRecords)
        is_large = is_lazy and len(records) >= _FEWEST_PARKED
        # A few small parts among large ones must not cause all of those to be filed.
        if not (is_large or (records and self._small_to_park and not any(part.paths))):
            return None
        sources = records.column("source") if is_lazy else [record["source"] for record in records]
        if sources.count(sources[0]) < len(sources):
            return None
        self._small_to_park += len(records) // _FEWEST_PARKED if is_large else -1
        return bool(sources[0] == self._join.left.name)

    def _park(
        self, part: Partition, is_left: bool, data: bytes, turn: int, emitted: Emitted
    ) -> Iterator[None]:
        store, found = self._records, self._found
        # Where a key first came matters only to records without a partner.
        firsts = dict.fromkeys(part.keys, 0)
        if self._emits_lone:
            firsts.update(zip(reversed(part.keys), reversed(part.positions), strict=True))
        entries = store.look_up(firsts)
        if any(entry[_PARKED] is (not is_left) for entry in filter(None, entries)):
            yield from self._file_parked()
            entries = store.look_up(firsts)
        partners = {}
        for (key, position), entry in zip(firsts.items(), entries, strict=True):
            if entry is None:
                store[key] = [None, None, is_left, turn, position, (), key][: None if self._emits_lone else 3]
                continue
            entry[_PARKED] = is_left
            if entry[is_left]:
                partners[key] = _listed(entry[is_left])
        self._parked.append((turn, part.positions[0], data))
        pick = Picker(list(compress(count(), map(partners.__contains__, part.keys))))
        for position, key, record in zip(
            pick(part.positions), pick(part.keys), pick(part.records), strict=True
        ):
            for other in partners[key]:
                found += (position, (), key, record, other) if is_left else (position, (), key, other, record)
                if len(found) > _MOST_FOUND:
                    yield from self._pause(emitted)
        yield from self._pause(emitted)

    def _write_parked(self) -> None:
        self._batches.push(self._parked)
        self._parked = []

    def _file_parked(self) -> Iterator[None]:
        context, store, left = self._context, self._records, self._join.left.name
        self._small_to_park = 0
        self._write_parked()
        while self._batches.first < math.inf:
            _, data, groups = self._batches.pop()
            part = Partition.opened(data)
            rows = zip(part.keys, part.records, strict=True)
            store.prefetch(part.keys)
            for key, record in compress(rows, are_in(part.keys, groups)) if groups else rows:
                entry = store[key]
                own = entry[is_right := record["source"] != left]
                entry[is_right] = record if own is None else _with(own, record)
                entry[_PARKED] = None
            if context.clock() > context.deadline:
                yield

    def _pause(self, emitted: Emitted) -> Iterator[None]:
        """Emit the pairs that have been found, and yield if the time is up."""
        positions, paths, keys, lefts, rights = (self._found[n::5] for n in range(5))
        self._found.clear()
        emitted.ranks += zip(positions) if self._emits_lone else positions
        emitted.paths += paths
        emitted.records += self._join.pairs(keys, lefts, rights)
        if self._context.clock() > self._context.deadline:
            yield

    def _emit_lone(self, position: int, is_partial: bool, emitted: Emitted) -> Iterator[None]:
        context = self._context
        for batch in self._records.drain(self._lone):
            for turn, first, path, key, lefts, rights in batch:
                for record in _listed(lefts or rights):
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
            (turn, position, path, key, lefts, rights)
            for _, (lefts, rights, _, turn, position, path, key) in items
            if (left.alone and not rights) or (right.alone and not lefts)
        ]


def _with(side: Record | list[Record], record: Record) -> list[Record]:
    if not isinstance(side, list):
        return [side, record]
    side.append(record)
    return side


def _listed(side: Record | list[Record]) -> list[Record]:
    return side if isinstance(side, list) else [side]
