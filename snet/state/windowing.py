"""What windows of every shape in time share: their aggregates, subtotals and results."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any

from snet.engine.codegen import Path
from snet.engine.keyed import Partition, members_by_lane
from snet.engine.machine import Context
from snet.engine.namespace import Namespace, indented
from snet.model.errors import Refusal
from snet.model.keys import key_function, key_outputs, lanes_of
from snet.model.labels import Labels
from snet.model.net import Key
from snet.model.patterns import Record
from snet.state.aggregates import Aggregate, Aggregates, AggregatesChange, Totals
from snet.state.sums import exact
from snet.state.timed import PARTIAL, Row, Timed, TimedPart, TimedParts, Timing
from snet.state.timed_lane import TimedLane
from snet.state.timeline import Timeline

if TYPE_CHECKING:
    from snet.columns.table import Table

# The aggregates whose totals do not depend on the order of their records.
ORDERLESS = frozenset(
    {
        "count",
        "sum",
        "mean",
        "min",
        "max",
        "std",
        "distinct",
        "quantile",
        "approximate distinct",
        "approximate quantile",
    }
)

# Totals, and then the index of their first record, their count of records, and their start and latest time.
Subtotal = list[Any]


class Window(Timed):
    kind = "window"
    # Whether its job sets bad records aside.
    sets_aside = False

    def __init__(
        self, size: int, key: Key | None, aggregates: Mapping[str, Aggregate], name: str, timing: Timing
    ) -> None:
        self.key = key
        self.name = name
        super().__init__(timing, size)
        taken = [*key_outputs(key), "start", "end", PARTIAL, *(["late"] if self.late == "emit" else [])]
        named = {name: self._own_form(a) if isinstance(a, Aggregate) else a for name, a in aggregates.items()}
        self.aggregates = Aggregates(named, "snet.window", taken)
        self.is_orderless = all(a.kind in ORDERLESS for a in named.values())
        # On the core that this copy is on.
        self._totalling: Callable[..., None] | None = None

    def _own_form(self, aggregate: Aggregate) -> Aggregate:
        if aggregate.in_time is None or self.time is None:
            return exact(aggregate)
        read, time_of = self.scale.read, key_function(self.time)
        return aggregate.in_time(lambda record: read(time_of(record)))

    @property
    def combines(self) -> bool:
        """Whether a core totals each batch by itself, and sends on only the subtotals."""
        return self.is_orderless

    def needs(self, record: Record) -> Iterable[str]:
        return (*super().needs(record), *self.aggregates.labels)

    def needed_labels(self, later: Labels) -> Labels:
        own = self.aggregates.needed_labels(self.key, self.time) | Labels.of("source")
        return own | later if self.late == "emit" else own

    def settings(self) -> object:
        return super().settings(), self.aggregates.settings()

    def written(self, time: int, form: str) -> Any:
        """A bound as results have it."""
        return self.scale.write(time, form)

    def read(self, batch: Partition) -> None:
        self.aggregates.read(self, batch, keep_records=self.sorts)

    @property
    def takes_columns(self) -> bool:
        """Whether `snet.state.columnar` can total its batches."""
        return self.combines

    @property
    def takes_tables(self) -> bool:
        """Whether it can also do without their records."""
        return self.takes_columns and not self.shows_late_records(sets_aside=self.sets_aside)

    @property
    def wants_tables(self) -> bool:
        return self.takes_tables and self.gate.is_ready and not self.gate.is_resting

    def shows_late_records(self, *, sets_aside: bool) -> bool:
        """An error that ends the job can do with a late record's key and time."""
        return self.may_need_records and (sets_aside or self.late == "emit")

    def labels_beside_lines(self) -> Labels:
        """Those that a `TableWithLines` must have."""
        return self.aggregates.needed_labels(self.key, self.time, has_lines=True) | Labels.of("source")

    def scatter_table(self, table: Table, lanes: int) -> TimedParts | None:
        """None if the table has to be taken record by record."""
        return self._in_columns(table, len(table), lanes, with_originals=False) if self.wants_tables else None

    def scatter(self, batch: Partition, lanes: int, context: Context, *, to_all: bool) -> TimedParts:
        if self.takes_columns and not any(batch.paths):
            shows = self.shows_late_records(sets_aside=context.rejected is not None)
            if parts := self._in_columns(batch, len(batch.records), lanes, with_originals=shows):
                parts |= {lane: None for lane in range(lanes) if to_all and lane not in parts}
                return parts
        return super().scatter(batch, lanes, context, to_all=to_all)

    def _in_columns(self, batch: Any, count: int, lanes: int, *, with_originals: bool) -> TimedParts | None:
        def total() -> TimedParts:
            from snet.state.columnar.windows import spans_of

            return spans_of(self).scatter(batch, lanes, with_originals=with_originals)

        return self.gate.attempt(count, total, lanes=lanes)

    def finding(self, namespace: Namespace) -> tuple[list[str], list[str], list[str]]:
        """Lines for the loop that totals a batch, where `slot` and `time` are those of a record.

        The first run before the loop. The second set `totals` to the record's subtotal, or else to None, and
        `start` for a new one, which is then filed in `table` by slot. The third follow the record's adding.
        """
        raise NotImplementedError

    def _compile_totalling(self) -> Callable[..., None]:
        namespace, aggregates = Namespace(), self.aggregates
        before, finding, after = self.finding(namespace)
        adding = aggregates.statements(namespace)
        starts = (
            "0" if a.start is int else f"{namespace.bind(a.start)}()" for a in aggregates.named.values()
        )
        values = "".join(f", value{n}" for n in range(len(aggregates.columns)))
        body = [
            *finding,
            "try:",
            "    if totals is None:",
            f"        totals = [{', '.join(starts)}, index, 1, start, time]",
            *indented(adding, 2),
            # Only now, since a record that fails must leave nothing behind.
            "        table[slot] = totals",
            "        found.append(totals)",
            "    else:",
            *indented([*adding, "totals[-3] += 1", *after], 2),
            "except (Exception, SystemExit) as error: refuse(index, error)",
        ]
        loop = [*before, f"for index, slot, time{values} in rows:", *indented(body)]
        return namespace.define("total", "rows, found, refuse", loop)

    def _subtotals(
        self, batch: Partition, read: Partition, times: list[int], timeline: Timeline, context: Context
    ) -> list[Subtotal]:
        """In the order of their first records."""

        def refuse(index: int, error: BaseException) -> None:
            context.reject(self.failure(batch.records[index], error))

        self._totalling = self._totalling or self._compile_totalling()
        # Records are not totalled across a place where the watermark may move, as one could be late there.
        steps = {step for source in timeline.sources for step in (source.first_position, *source.positions)}
        cuts = [0, *sorted(bisect_left(batch.positions, step) for step in steps), len(times)]
        rows = zip(range(len(times)), batch.slots(), times, *read.values, strict=True)
        found: list[Subtotal] = []
        for begin, stop in pairwise(cuts):
            self._totalling(islice(rows, stop - begin), found, refuse)
        return found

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
        if context.rejected is not None and self.aggregates.may_not_fit(read.values):
            # A subtotal that failed to merge in the lane would have no record to set aside.
            return super().parts_of(batch, times, timeline, lanes, context)
        found = self._subtotals(batch, read, times, timeline, context)
        if not found:
            return {}
        *totals, indices, counts, starts, latest = zip(*found, strict=True)
        positions = indices if len(times) == batch.size else [batch.positions[n] for n in indices]
        own, paths = [slots[n] for n in indices], [batch.paths[n] for n in indices if slots is not batch.keys]
        whole = TimedPart(indices, positions, starts, own, paths, totals, counts=counts, latest=latest)
        parts = {lane: whole.take(chosen) for lane, chosen in _by_lane(own, homes, lanes).items()}
        if self.may_need_records:
            self.attach_originals(parts, batch, _by_lane(slots, homes, lanes))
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
        # A new aggregate may read a label that records did not have then.
        record = row[5] | {label: None for label in self._window.aggregates.labels if label not in row[5]}
        self._window.aggregates.read(self._window, batch := Partition(1, records=[record]))
        return tuple(column[0] for column in batch.values)

    def result(self, slot: Any, path: Path, start: int, end: int, totals: Totals) -> Record | None:
        window = self._window
        # Fixed windows close for many keys at once, with the same bounds.
        known_start, known_end, bounds = self._bounds
        if start != known_start or end != known_end:
            write = window.written
            bounds = {"start": write(start, self.form), "end": write(end, self.form)}
            self._bounds = start, end, bounds
        return window.aggregates.finish(window, self.key_of(slot, path) | bounds, totals, self.context)
