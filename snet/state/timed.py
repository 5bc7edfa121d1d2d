"""What windows, joins and state with a time to live share: things open at records and end at a watermark."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop
from itertools import chain
from operator import attrgetter
from typing import Any, Generic, Literal, TypeVar

from snet.engine.codegen import Path
from snet.engine.keyed import Emitted, Lane, Moment, Operator, Partition, Rank, Row
from snet.engine.machine import Context
from snet.model.errors import ProgramError, Refusal
from snet.model.keys import key_function, key_labels
from snet.model.patterns import Record
from snet.model.units import Duration
from snet.state.lane_watermark import ArrivalWatermark, EventWatermark, Timeline
from snet.state.times import ARRIVAL, SECOND, Scale, Time, span

T = TypeVar("T")

Late = Literal["count", "emit", "raise"]
Outputs = Sequence[tuple[Path, Record]]

# A jump in time of this many window sizes is not trusted until the next record confirms it.
_JUMP_SIZES = 100


@dataclass(frozen=True)
class Timing:
    """How an operator tells the time, in the words of its user."""

    time: Time | None
    time_unit: str
    lateness: Duration
    late: Late
    idle: Duration | None
    max_jump: Duration | None
    sources: Sequence[str] | None


class Timed(Operator):
    """An operator with a watermark. `duration` is how long the things that it opens last, in microseconds."""

    def __init__(self, timing: Timing, duration: int) -> None:
        if not (timing.time is ARRIVAL or isinstance(timing.time, str) or callable(timing.time)):
            raise ProgramError(
                f"{self.title} needs time=: the label of each record's time, a function of the record, "
                f"or snet.ARRIVAL, not {timing.time!r}"
            )
        if timing.late not in ("count", "emit", "raise"):
            raise ProgramError(f"late must be 'count', 'emit' or 'raise', not {timing.late!r}")
        self.time = None if timing.time is ARRIVAL else timing.time
        self.scale = Scale(timing.time_unit if self.time else "s")
        self._time_unit = timing.time_unit
        self.late = timing.late
        self.duration = duration
        self._sources = [timing.sources] if isinstance(timing.sources, str) else timing.sources
        self._lateness = _span_or_never(timing.lateness, "lateness")
        self._idle = None if timing.idle is None else span(timing.idle, "idle", zero=True) / SECOND
        jump = timing.max_jump
        self._max_jump = _JUMP_SIZES * duration if jump is None else _span_or_never(jump, "max_jump")

    def settings(self) -> object:
        return self.duration, key_labels(self.time), self._time_unit

    def horizon(self, time: int) -> int:
        """The watermark at which all that a record of this time can have opened has ended."""
        return time + self.duration

    def watermark(self, context: Context) -> EventWatermark | ArrivalWatermark:
        if self.time is None:
            return ArrivalWatermark()
        idle = self._idle if context.live else None
        return EventWatermark(self.sources(context), self._lateness, self._max_jump, idle, self.horizon)

    def sources(self, context: Context) -> Sequence[str]:
        return context.sources if self._sources is None else self._sources

    def needs(self, record: Record) -> Iterable[str]:
        return (*super().needs(record), *key_labels(self.time))

    def rank(self, position: int) -> Rank:
        # After whatever the record at this position has closed.
        return (position, 1)

    def scatter(self, batch: Partition, lanes: int, context: Context, *, to_all: bool) -> dict[int, Any]:
        if not batch.records and not to_all:
            return {}
        members = self.members(batch, lanes, to_all=True)
        timeline = self._timeline(batch, self.sources(context))
        self.read(batch)
        return {lane: (timeline, indices, batch.take(indices)) for lane, indices in members.items()}

    def _timeline(self, batch: Partition, sources: Sequence[str]) -> Timeline:
        records = batch.records
        timeline = Timeline(range(batch.size) if len(records) == batch.size else batch.positions, [])
        if self.time is None or not records:
            return timeline
        values = self.each(key_function(self.time), records)
        timeline.times = self.scale.read_plain(values) or self.each(self.scale.read, records, values)
        timeline.sample = values[0]
        if len(sources) > 1:
            names = [record.get("source") for record in records]
            for source in sources:
                # A record that has lost its source's name might be from any.
                others = [other for other in sources if other != source]
                timeline.masks.append(bytes([name not in others for name in names]))
        return timeline


def _span_or_never(value: Duration, what: str) -> float:
    return math.inf if value == math.inf else span(value, what, zero=True)


class TimedLane(Lane, Generic[T]):
    """A subclass pushes each thing that it opens onto `due`, and hears of it again when its end has come."""

    remembers: tuple[str, ...] = ("store.entries", "due", "sample", "_seen")

    def __init__(self, operator: Timed, context: Context) -> None:
        self.context = context
        self.store = context.store(operator.title)
        # A heap of (end, number of the record that opened the thing, the thing).
        self.due: list[tuple[int, int, T]] = []
        # The first time that the operator read. Times in its results take the same form.
        self.sample: Any = None
        self._operator = operator
        self._watermark = operator.watermark(context)
        self._seen = 0

    def save(self) -> dict[str, Any]:
        names = [f"_watermark.{name}" for name in self._watermark.remembers]
        return super().save() | {name: attrgetter(name)(self) for name in names}

    def accept(self, number: int, time: int, mark: float, row: Row) -> Outputs | None:
        """Take the operator's record `number`, and return what it gives at once, or None if it is late."""
        raise NotImplementedError

    def close(self, end: int, opened: int, thing: T) -> Outputs:
        raise NotImplementedError

    def tidy(self, mark: float) -> None:
        """After each batch: free what can no longer matter."""

    def reopen(self, mark: float) -> None:
        """Hear that the watermark has gone back, because a wrong date had moved it."""

    def consume(
        self, part: tuple[Timeline, list[int], Partition], moment: Moment, emitted: Emitted
    ) -> Iterator[None]:
        timeline, indices, own = part
        context, clock, due = self.context, self.context.clock, self.due
        accept, close, seen, before = self.accept, self.close, self._seen, self._watermark.mark
        times, marks = self._watermark.advance(timeline, moment)
        self._seen += len(times)
        if self.sample is None:
            self.sample = timeline.sample
        # One more step, with no record, closes what silence or the end of the input has made due.
        marks.append(math.inf if moment.ends else self._watermark.mark)
        positions = [*timeline.positions, own.size]
        if marks[0] < before:
            self.reopen(marks[0])
        for index, row in chain(zip(indices, own.rows(), strict=True), [(len(times), None)]):
            mark = marks[index]
            while due and due[0][0] <= mark:
                end, opened, thing = heappop(due)
                for path, result in close(end, opened, thing):
                    # It belongs with the record that ended it, which may have gone to another lane.
                    emitted.add((positions[bisect_left(marks, end)], 0, end, opened), path, result)
                if clock() > context.deadline:
                    yield
            if row is None:
                break
            try:
                outputs = accept(seen + index, times[index], mark, row)
                if outputs is None:
                    outputs = self._late(row)
            except (Exception, SystemExit) as error:
                context.reject(self._operator.failure(row[-1], error))
                continue
            for path, result in outputs:
                emitted.add((positions[index], 1), path, result)
            if clock() > context.deadline:
                yield
        self.tidy(marks[-1])
        self.alarm = self._watermark.alarm(due[0][0], moment.arrived) if due else None

    def _late(self, row: Row) -> Outputs:
        _, path, _, _, record = row
        if self._operator.late == "raise":
            raise Refusal("got a late record. Allow more lateness=, or take such records with late='emit'.")
        self.context.late += 1
        return [(path, record | {"late": True})] if self._operator.late == "emit" else ()
