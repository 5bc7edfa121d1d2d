"""What windows of every shape in time share: their aggregates, subtotals and results."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from snet.engine.codegen import Path
from snet.engine.keyed import Partition, members_by_lane
from snet.engine.machine import Context
from snet.model.errors import BoxError, Refusal
from snet.model.keys import key_outputs, lanes_of
from snet.model.net import Key
from snet.model.patterns import Record
from snet.state.aggregates import Aggregate, Aggregates, AggregatesChange, Totals
from snet.state.sums import exact
from snet.state.timed import PARTIAL, Row, Timed, TimedPart, Timing
from snet.state.timed_lane import TimedLane
from snet.state.timeline import Timeline

# The aggregates whose totals do not depend on the order of their records.
ORDERLESS = frozenset({"count", "sum", "mean", "min", "max"})

# The index of its first record, its totals, its count of records, and their earliest and latest time.
Subtotal = list[Any]


class Window(Timed):
    kind = "window"

    def __init__(
        self, size: int, key: Key | None, aggregates: Mapping[str, Aggregate], name: str, timing: Timing
    ) -> None:
        self.key = key
        self.name = name
        super().__init__(timing, size)
        taken = [*key_outputs(key), "start", "end", PARTIAL, *(["late"] if self.late == "emit" else [])]
        named = {name: exact(a) if isinstance(a, Aggregate) else a for name, a in aggregates.items()}
        self.aggregates = Aggregates(named, "snet.window", taken)
        self.is_orderless = all(a.kind in ORDERLESS for a in named.values())

    @property
    def combines(self) -> bool:
        """Whether a core totals each batch by itself, and sends on only the subtotals."""
        return self.is_orderless

    def needs(self, record: Record) -> Iterable[str]:
        return (*super().needs(record), *self.aggregates.labels)

    def settings(self) -> object:
        return super().settings(), self.aggregates.settings()

    def read(self, batch: Partition) -> None:
        self.aggregates.read(self, batch, keep_records=self.sorts)

    def subtotals(
        self, batch: Partition, times: list[int], timeline: Timeline, rows: Iterable[Any], context: Context
    ) -> list[Subtotal]:
        """The batch's subtotals in the order of their first records. `rows` has the values of each record."""
        raise NotImplementedError

    def parts_of(
        self, batch: Partition, times: list[int], timeline: Timeline, lanes: int, context: Context
    ) -> dict[int, TimedPart]:
        if not self.combines:
            return super().parts_of(batch, times, timeline, lanes, context)
        batch.keys = self.keys_of(batch.records)
        slots = batch.slots()
        try:
            distinct = list(set(slots))
            homes = dict(zip(distinct, lanes_of(distinct, lanes), strict=True))
        except (TypeError, Refusal):
            self.members(batch, lanes, to_all=False)  # Blames the right record.
            raise
        self.aggregates.read(self, read := replace(batch, values=[]))
        values = zip(*read.values, strict=True) if read.values else [()] * len(times)
        found = self.subtotals(batch, times, timeline, values, context)
        if not found:
            return {}
        indices, totals, counts, firsts, lasts = zip(*found, strict=True)
        positions, own, paths = ([c[n] for n in indices] for c in (batch.positions, slots, batch.paths))
        extras = list(zip(counts, lasts, strict=True))
        whole = TimedPart(indices, positions, firsts, own, paths, totals, extras)
        parts = {lane: whole.take(chosen) for lane, chosen in _by_lane(own, homes, lanes).items()}
        if self.may_need_records:
            members = _by_lane(slots, homes, lanes)
            self.attach_originals(parts, batch, {lane: members[lane] for lane in parts})
        return parts


def _by_lane(slots: Sequence[Any], homes: dict[Hashable, int], lanes: int) -> dict[int, list[int]]:
    return members_by_lane(list(map(homes.__getitem__, slots)), lanes, to_all=False)


class WindowLane(TimedLane):
    def __init__(self, window: Window, context: Context) -> None:
        super().__init__(window, context)
        self._window = window
        self._size = window.duration
        self._add = window.aggregates.compile()
        self._start = window.aggregates.start
        self._bounds: tuple[int, int, Record] = (0, 0, {})

    def change_aggregates(self, change: AggregatesChange) -> None:
        def changed(row: Row) -> Row:
            return (*row[:4], change.totals(row[4]) if type(row[4]) is list else None, row[5])

        self.unsorted.rewrite(changed)

    def values_of(self, row: Row) -> tuple[Any, ...]:
        """For a row that was kept by a run with other aggregates, and so has only its record."""
        self._window.aggregates.read(self._window, batch := Partition(1, records=[row[5]]))
        return tuple(column[0] for column in batch.values)

    def result(self, slot: Any, path: Path, start: int, end: int, totals: Totals) -> Record | None:
        window = self._window
        # Fixed windows close for many keys at once, with the same bounds.
        known_start, known_end, bounds = self._bounds
        if start != known_start or end != known_end:
            write = window.scale.write
            bounds = {"start": write(start, self.form), "end": write(end, self.form)}
            self._bounds = start, end, bounds
        try:
            return window.aggregates.finish(window, self.key_of(slot, path) | bounds, totals)
        except BoxError as error:
            self.context.reject(error)
            return None
