"""What windows, joins and state with a time to live share: their options, and how a batch reaches lanes."""

from __future__ import annotations

import contextlib
import copy
import math
import pickle
import sys
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Self

from msgspec.structs import replace as replace_rules

from snet.engine.codegen import Path
from snet.engine.keyed import Operator, Partition, Rank, by_lane, members_by_lane
from snet.engine.lazy_records import LazyRecords, Picker
from snet.engine.machine import Context
from snet.engine.storage.batches import Batch
from snet.model.errors import ProgramError, Refusal
from snet.model.keys import key_function, key_labels, lanes_of
from snet.model.labels import Labels, labels_read
from snet.model.patterns import Record
from snet.model.units import Duration
from snet.state.column_gate import ColumnGate
from snet.state.partitions import Input
from snet.state.timeline import Rules, Timeline, source_times
from snet.state.times import ARRIVAL, LONGEST_SECONDS, SECOND, Scale, Time, form_of, span

Late = Literal["count", "emit", "raise"]
# A record as a lane takes it: its time, number, slot and path, what was read from it, and the record itself
# if that was sent. A subtotal has a list of totals instead, and then its count of records and latest time.
Row = tuple[int, int, Hashable, Path, Any, Any]

# Set in a result that a stop has brought out before its time.
PARTIAL = "partial"

# Live records may by default be out of order by a tenth of a window, gap or span, within these bounds.
_LEAST_ALLOWANCE, _MOST_ALLOWANCE = SECOND, 10 * SECOND
# So many times are worth reading with NumPy.
_FEWEST_IN_BULK = 256
# Importing NumPy takes as long as it saves on so many times that are text.
_TEXTS_BEFORE_IMPORT = 400_000


@dataclass(frozen=True)
class Timing:
    """How an operator tells the time, in the words of its user."""

    time: Time | None
    time_unit: str | None
    lateness: Duration | None
    late: Late | None
    idle: Duration | None
    max_jump: Duration | None
    sources: Sequence[str] | None


@dataclass(slots=True)
class TimedPart:
    """One lane's share of a batch, as the columns of its rows. `indices` count this step's records."""

    indices: Sequence[int]
    positions: Sequence[int]
    times: Sequence[int]
    slots: Sequence[Hashable]
    # Empty outside a split.
    paths: Sequence[Path]
    # What was read from the records, or else each aggregate's subtotals.
    values: Sequence[Sequence[Any]] = ()
    records: Sequence[Record] = ()
    # Only for subtotals: how many records each is of, and their latest time.
    counts: Sequence[int] = ()
    latest: Sequence[int] = ()
    # The records, where the rows do without them. They are unpickled only if one may be late.
    originals: bytes | list[list[Any]] | None = None

    def rows(self, seen: int) -> Iterator[Row]:
        data: Iterable[Any] = zip(*self.values, strict=True) if self.values else repeat(None)
        extras: Iterable[Any] = self.records or repeat(None)
        if self.counts:
            data, extras = map(list, data), zip(self.counts, self.latest, strict=True)
        numbers, paths = map(seen.__add__, self.indices), self.paths or repeat(())
        return zip(self.times, numbers, self.slots, paths, data, extras, strict=False)

    def take(self, chosen: list[int]) -> TimedPart:
        if len(chosen) == len(self.indices):
            return self
        pick = Picker(chosen)
        indices = pick(self.indices)
        positions = indices if self.positions is self.indices else pick(self.positions)
        times, slots, paths = map(pick, (self.times, self.slots, self.paths))
        rest = map(pick, (self.records, self.counts, self.latest))
        return TimedPart(indices, positions, times, slots, paths, list(map(pick, self.values)), *rest)

    def by_lane(self, lanes: int) -> dict[int, TimedPart]:
        members = members_by_lane(lanes_of(self.slots, lanes), lanes, to_all=False)
        return {lane: self.take(chosen) for lane, chosen in members.items()}


class PackedPart(NamedTuple):
    """A part that must wait for the end of the input. Its lane stores its blocks without opening them."""

    # As `snet.state.sorting.blocks` makes them.
    blocks: list[Batch]
    # The slices that were not packed.
    loose: list[TimedPart]
    # Of each of the step's records in the batch, unless all are the step's.
    positions: Sequence[int] = ()

    def opened(self) -> TimedPart:
        from snet.state.sorting.blocks import rows_in

        rows = sorted(chain(rows_in(self.blocks), *(part.rows(0) for part in self.loose)), key=itemgetter(1))
        times, indices, slots, paths, _, records = zip(*rows, strict=True)
        positions = [self.positions[index] for index in indices] if self.positions else indices
        return TimedPart(indices, positions, times, slots, paths, records=records)


class TimedParts(dict[int, TimedPart | PackedPart | None]):
    """By lane. A lane that gets None hears only of the watermark."""

    timeline: Timeline | None = None


class Timed(Operator):
    """An operator with a watermark. `duration` is how long the things that it opens last, in microseconds."""

    # Whether its results may be dated before its watermark, so that later steps have to hear what it holds.
    holds_results = True
    # By all steps in this process.
    _texts_read = 0

    def __init__(self, timing: Timing, duration: int) -> None:
        if not (timing.time is ARRIVAL or isinstance(timing.time, str) or callable(timing.time)):
            raise ProgramError(
                f"{self.title} needs time=: the label of each record's time, a function of the record, "
                f"or snet.ARRIVAL, not {timing.time!r}"
            )
        if timing.late not in (None, "count", "emit", "raise"):
            raise ProgramError(f"late must be 'count', 'emit' or 'raise', not {timing.late!r}")
        self.time = None if timing.time is ARRIVAL else timing.time
        self.scale = Scale(timing.time_unit if self.time else None)
        self.late = timing.late
        self.duration = duration
        self.time_unit = timing.time_unit or "s"
        self._sources = (timing.sources,) if isinstance(timing.sources, str) else timing.sources
        self._lateness = _span_or_never(timing.lateness, "lateness")
        self._idle = None if timing.idle is None else span(timing.idle, "idle", zero=True) / SECOND
        self._max_jump = _span_or_never(timing.max_jump, "max_jump")
        # The next three depend on the job: see `in_job`.
        self.rules = Rules()
        # Whether its lanes keep records until the watermark passes them, and then take them in order of time.
        self.sorts = False
        self.is_followed = False
        # On the core that this copy is on.
        self.gate = ColumnGate()

    @property
    def has_default_lateness(self) -> bool:
        return self.time is not None and self._lateness is None and self.late is None

    def settings(self) -> object:
        return self.duration, key_labels(self.time), self.time_unit

    def grid(self) -> tuple[int, int, int]:
        """The `grain`, `phase` and `span` of its rules: fine enough that whole seconds are never rounded."""
        grain = min(10 ** max(len(str(self.duration)) - 3, 0), SECOND)
        return grain, 0, self.duration + grain - 1

    def in_job(
        self, input: Input, stage: int, follows: tuple[int, ...], *, is_after_timed: bool, is_direct: bool
    ) -> Self:
        """A copy that has the rules for this input.

        It takes results of the stages `follows`, and if it `is_direct` also records that have passed none.
        """
        bound = copy.copy(self)
        sources = tuple(self._sources or input.sources or [""])
        rules = Rules(None, *self.grid(), sources=sources, merged=input.sources, is_live=input.is_live)
        is_replay = not (input.is_live or input.is_paced)
        if self.time is None:
            bound.rules = replace_rules(rules, lateness=0, by_arrival=True)
        elif is_replay and (self.has_default_lateness or is_after_timed):
            # An earlier step has decided what is late, so nothing that it lets through is.
            bound.rules, bound.sorts = rules, True
        elif self._lateness == math.inf:
            bound.rules = rules
        else:
            bound.sorts = self.has_default_lateness and not input.is_live
            reads_times = is_direct or bool(self._lateness)
            disorder = None if follows else dict(input.disorder).get(stage)
            lateness = self._lateness or 0
            if self.has_default_lateness and reads_times:
                allowance = min(max(self.duration // 10, _LEAST_ALLOWANCE), _MOST_ALLOWANCE)
                lateness = max(allowance, disorder or 0)
            # Whoever says what becomes of late records has a window closed by the first record past it.
            max_jump = (2 * self.duration if self.late else 0) if self._max_jump is None else self._max_jump
            bound.rules = replace_rules(
                rules,
                lateness=int(lateness),
                max_jump=None if max_jump == math.inf else int(max_jump),
                idle=self._idle if input.is_live else None,
                sources=sources if disorder is None else ("",),
                has_partitions=disorder is None,
                follows=follows,
                reads_times=reads_times,
                follows_ends=self.time == "end",
                starts=input.starts if stage == 1 else (),
            )
        return bound

    def needs(self, record: Record) -> Iterable[str]:
        return (*super().needs(record), *key_labels(self.time))

    def own_labels(self, later: Labels) -> Labels:
        """Those that it needs, whatever it does with a record that is in time."""
        return self.scattering_labels() | later if self.late == "emit" else self.scattering_labels()

    def scattering_labels(self) -> Labels:
        return labels_read(self.key) | labels_read(self.time) | Labels.of("source")

    def rank(self, position: int) -> Rank:
        # After whatever the record at this position has closed.
        return (position, 1)

    def time_of(self, record: Record) -> int:
        return self.scale.read(key_function(self.time)(record))

    def scatter(self, batch: Partition, lanes: int, context: Context, *, to_all: bool) -> TimedParts:
        parts = TimedParts()
        if to_all:
            parts |= dict.fromkeys(range(lanes))
        if not batch.records:
            return parts
        if self._packs and self.gate.attempt(
            len(batch.records), lambda: self._pack(batch, lanes, parts), lanes=lanes
        ):
            return parts
        times, form = self._times(batch.records)
        parts.timeline = self._timeline(batch, times, form)
        parts |= self.parts_of(batch, times, parts.timeline, lanes, context)
        return parts

    def slice_size(self, lanes: int) -> int:
        return super().slice_size(lanes) if self._packs else sys.maxsize

    def scatter_slice(self, batch: Partition, lanes: int, context: Context) -> TimedParts:
        return self.scatter(batch, lanes, context, to_all=False)

    def parts_of_slices(self, slices: list[Any]) -> TimedParts:
        if len(slices) == 1:
            return slices[0]  # type: ignore[no-any-return]
        parts, timelines = TimedParts(), [each.timeline for each in slices]
        for lane, own in by_lane(slices).items():
            blocks = [block for part in own if type(part) is PackedPart for block in part.blocks]
            parts[lane] = PackedPart(blocks, [part for part in own if type(part) is TimedPart])
        latest = max(each.latest for each in timelines) if self.rules.has_timers else None
        parts.timeline = replace_rules(
            timelines[0], count=sum(each.count for each in timelines), latest=latest
        )
        return parts

    @property
    def _packs(self) -> bool:
        return self.takes_lazy_records and self.sorts and self.rules.lateness is None

    def _pack(self, batch: Partition, lanes: int, parts: TimedParts) -> bool:
        from snet.state.columnar.times import times_of
        from snet.state.sorting.blocks import blocks_of

        times = times_of(self.scale, written := self.written_times(batch.records))
        blocks = blocks_of(replace(batch, keys=self.keys_of(batch.records)), times, lanes)
        parts.timeline = Timeline(len(times), batch.positions[0], form_of(written[0]))
        parts.timeline.latest = int(times.max()) if self.rules.has_timers else None
        positions = () if batch.before + len(times) == batch.size else batch.positions
        parts |= {lane: PackedPart(own, [], positions) for lane, own in blocks.items()}
        return True

    def parts_of(
        self, batch: Partition, times: list[int], timeline: Timeline, lanes: int, context: Context
    ) -> dict[int, TimedPart]:
        """The part of each lane that has records in the batch."""
        members = self.members(batch, lanes, to_all=False)
        indices = batch.positions if batch.before + len(times) == batch.size else range(len(times))
        whole = self._by_record(replace(batch), indices, times)
        parts = {lane: whole.take(chosen) for lane, chosen in members.items()}
        if not whole.records:
            self.attach_originals(parts, batch, members)
        return parts

    @property
    def may_need_records(self) -> bool:
        return self.late != "count" and self.rules.lateness is not None and not self.rules.by_arrival

    def attach_originals(
        self, parts: dict[int, TimedPart], batch: Partition, members: dict[int, list[int]]
    ) -> None:
        if not self.may_need_records:
            return
        positions = batch.positions if len(batch.positions) < batch.size else []
        paths = batch.paths if any(batch.paths) else []
        for lane, part in parts.items():
            chosen = members[lane]
            columns = (
                [each[n] for n in chosen] if each else [] for each in (positions, paths, batch.records)
            )
            originals: list[Any] = [chosen, *columns]
            part.originals = originals
            # What plain pickle cannot take travels as it is, and so does any error about it.
            with contextlib.suppress(Exception):
                part.originals = pickle.dumps(originals, pickle.HIGHEST_PROTOCOL)

    def with_records(self, part: TimedPart) -> TimedPart:
        """The same part with a row for each of its original records."""
        assert part.originals
        originals = pickle.loads(part.originals) if isinstance(part.originals, bytes) else part.originals
        indices, positions, paths, records = originals
        own = Partition(0, positions or indices, paths, self.keys_of(records), records)
        part = self._by_record(own, indices, self._times(records)[0])
        part.records = records
        return part

    def _by_record(self, batch: Partition, indices: Sequence[int], times: list[int]) -> TimedPart:
        self.read(batch)
        paths = batch.paths if any(batch.paths) else ()
        return TimedPart(indices, batch.positions, times, batch.slots(), paths, batch.values, batch.records)

    def written_times(self, records: list[Record]) -> list[Any]:
        return self.values_of(self.time, records)

    def _times(self, records: list[Record]) -> tuple[list[int], str]:
        """Times of arrival are left to the lanes."""
        if self.time is None:
            return [0] * len(records), "number"
        values = self.written_times(records)
        times = self._in_bulk(values) or self.each(self.scale.read, records, values)
        return times, form_of(values[0])

    def _in_bulk(self, values: list[Any]) -> list[int] | None:
        if type(values[0]) is str and len(values) >= _FEWEST_IN_BULK:
            Timed._texts_read += len(values)
            if Timed._texts_read > _TEXTS_BEFORE_IMPORT or "numpy" in sys.modules:
                from snet.state.columnar.times import times_of

                with contextlib.suppress(Refusal):
                    return times_of(self.scale, values).tolist()  # type: ignore[no-any-return]
        return self.scale.read_plain(values)

    def _timeline(self, batch: Partition, times: list[int], form: str) -> Timeline:
        rules, positions = self.rules, batch.positions
        timeline = Timeline(len(times), positions[0], form, latest=max(times) if rules.has_timers else None)
        if rules.lateness is None or rules.by_arrival:
            return timeline
        if len(rules.sources) == 1:
            timeline.sources.append(source_times(rules, rules.sources[0], positions, times))
            return timeline
        if isinstance(batch.records, LazyRecords):
            names = batch.records.values(lambda record: record.get("source"))
        else:
            names = [record.get("source") for record in batch.records]
        for source in rules.sources:
            # A record that has lost its source's name might be from any.
            others = [other for other in rules.sources if other != source]
            mask = [name not in others for name in names]
            if own := list(compress(times, mask)):
                timeline.sources.append(source_times(rules, source, list(compress(positions, mask)), own))
        return timeline


def _span_or_never(value: Duration | None, what: str) -> float | None:
    if isinstance(value, int | float) and value > LONGEST_SECONDS:
        return math.inf
    return None if value is None else span(value, what, zero=True)
