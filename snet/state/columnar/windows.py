"""Windows in columns: totals a batch on its core, finds what is late, and closes many windows at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from snet.columns.table import Table, values_of
from snet.engine.keyed import Partition
from snet.engine.marks import Marks
from snet.engine.storage.storage import Storage
from snet.model.keys import GROUPS
from snet.state.columnar.batch import Batch
from snet.state.columnar.groups import Groups, order_by
from snet.state.columnar.partials import END, GROUP, NUMBER, POSITION, RECORDS, START, TIME, Partials
from snet.state.columnar.pile import Pile
from snet.state.columnar.results import Results, by_number, in_slices
from snet.state.columnar.times import source_times, times_of
from snet.state.columnar.vectors import Array, Vector, objects, runs, vector_of
from snet.state.timed import PARTIAL, TimedPart, TimedParts
from snet.state.timeline import Timeline
from snet.state.times import SECOND, form_of

if TYPE_CHECKING:
    from snet.state.fixed_windows import FixedWindow
    from snet.state.piled_lane import Held
    from snet.state.windowing import Window

_EARLIEST, _LATEST = -(1 << 63), (1 << 63) - 1
# Overlapping windows are closed so few at a time that copies of their panes take about this much.
_COPIED_BYTES = 8_000_000


@dataclass(slots=True)
class TablePart:
    """One lane's share of a batch. Its rows' numbers count the step's records in the batch."""

    rows: Partials
    # As in a `TimedPart`.
    originals: Any = None


def spans_of(window: Window) -> Spans:
    return _Panes(window) if hasattr(window, "pane_of") else _Sessions(window)  # type: ignore[arg-type]


class Spans:
    """What depends on the shape of a window. A row's span is its `START` and `END`."""

    def __init__(self, window: Window) -> None:
        self._window = window

    def scatter(self, given: Table | Partition, lanes: int, *, with_originals: bool) -> TimedParts:
        """Any exception means that the batch has to be taken record by record."""
        window = self._window
        batch = Batch(given if isinstance(given, Table) else given.records)
        positions = np.arange(len(batch))
        if isinstance(given, Partition) and len(batch) < given.size:
            positions = np.array(given.positions)
        times, form = np.zeros(len(batch), np.int64), "number"
        if window.time is not None:
            written = batch.column(window.time)
            times, form = times_of(window.scale, written), form_of(values_of(written[:1])[0])
        timeline = self._timeline(batch, positions, times, form)
        records = batch.rows(window, None if window.time is None else times)
        rows, groups = self._subtotals(records, times, positions, timeline)
        firsts = rows.columns[NUMBER]
        rows = rows.with_columns(
            **{POSITION: positions[firsts], TIME: times[firsts], RECORDS: groups.sizes()}
        )
        rows = rows.with_key_groups(window)
        parts: Any = TimedParts({lane: TablePart(own) for lane, own in rows.by_lane(lanes).items()})  # type: ignore[misc]
        parts.timeline = timeline
        if with_originals:
            assert isinstance(given, Partition)
            homes = (rows.columns[GROUP].astype(np.intp) * lanes // GROUPS)[groups.codes]
            window.attach_originals(
                parts, given, {lane: np.flatnonzero(homes == lane).tolist() for lane in parts}
            )
        return parts

    def pile(self, storage: Storage) -> Pile:
        raise NotImplementedError

    def by_lateness(self, part: TablePart, marks: Marks) -> tuple[Partials, TimedPart | None]:
        """The rows for the pile, and those that are late."""
        return _for_pile(part.rows, marks), None

    def as_rows(self, part: TablePart, marks: Marks) -> TimedPart:
        """For a lane that keeps no pile."""
        return self._timed(part.rows, part.originals)

    def closed(self, pile: Pile, mark: float) -> Iterator[Partials]:
        """Take out the windows that end by `mark`, in order. An empty table lets the lane pause."""
        raise NotImplementedError

    def results(self, rows: Partials, marks: Marks, form: str, stopped_at: float) -> list[Results]:
        starts, ends = (self._written(rows.columns[name], form) for name in (START, END))
        columns, ends = rows.finished(self._window, start=starts, end=ends), rows.columns[END]
        # Each belongs with the record that ended it, which may have gone to another lane.
        positions = np.array([-1, *marks.positions])[_values(marks).searchsorted(ends)]
        results = Results((positions, 0, ends, 0, rows.columns[NUMBER]), columns, len(rows))
        complete = int(ends.searchsorted(_clipped(stopped_at), "right"))
        partial = results[complete:]
        partial.columns[PARTIAL] = np.ones(partial.count, np.bool_)
        return [each for each in (results[:complete], partial) if each.count]

    def table(self, held: Sequence[Held]) -> Partials:
        slots, totals, starts, ends, numbers = zip(*held, strict=True)
        return Partials.of(self._window, slots, totals, **{NUMBER: numbers, START: starts, END: ends})

    def held(self, rows: Partials, *, in_order: bool = False) -> Iterator[Held]:
        """The reverse of `table`. `in_order` is that in which a lane would have taken them."""
        rows = rows.sorted(START, NUMBER) if in_order else rows
        totals = map(list, zip(*rows.listed(self._window), strict=True))
        columns = (rows.columns[name].tolist() for name in (START, END, NUMBER))
        return zip(rows.slots(self._window), totals, *columns, strict=True)

    def _subtotals(
        self, records: Partials, times: Array, positions: Array, timeline: Timeline
    ) -> tuple[Partials, Groups]:
        """With the subtotal that each record is in."""
        raise NotImplementedError

    def _latest(self, rows: Partials) -> Array:
        return rows.columns[TIME]

    def _timed(self, rows: Partials, originals: Any = None) -> TimedPart:
        rows = rows.sorted(NUMBER)
        indices, positions, starts, counts = (
            rows.columns[n].tolist() for n in (NUMBER, POSITION, START, RECORDS)
        )
        slots, totals, latest = (
            rows.slots(self._window),
            rows.listed(self._window),
            self._latest(rows).tolist(),
        )
        return TimedPart(indices, positions, starts, slots, (), totals, (), counts, latest, originals)

    def _timeline(self, batch: Batch, positions: Array, times: Array, form: str) -> Timeline:
        rules, timeline = self._window.rules, Timeline(len(times), int(positions[0]), form)
        if rules.lateness is None or rules.by_arrival:
            return timeline
        if len(rules.sources) == 1:
            timeline.sources.append(source_times(rules, rules.sources[0], positions, times))
            return timeline
        names = objects(batch.sources())
        are_from = [names == source for source in rules.sources]
        # A record that has lost its source's name might be from any.
        is_from_any = ~np.any(are_from, axis=0)
        for source, is_from in zip(rules.sources, are_from, strict=True):
            if len(rows := np.flatnonzero(is_from | is_from_any)):
                timeline.sources.append(source_times(rules, source, positions[rows], times[rows]))
        return timeline

    def _written(self, times: Array, form: str) -> Vector:
        window = self._window
        if form == "number" and (unit := SECOND // window.scale.per_second) and not (times % unit).any():
            return times // unit
        return _mapped(lambda time: window.written(time, form), times, vector_of)


class _Panes(Spans):
    """A row is for one pane, and waits for the next window that has that pane in it."""

    _window: FixedWindow

    def __init__(self, window: FixedWindow) -> None:
        super().__init__(window)
        self._slides = window.every < window.duration
        # No two bounds are closer than this, so dividing by it gives small codes.
        self._unit = math.gcd(window.every, SECOND if window.calendar else window.duration)

    def pile(self, storage: Storage) -> Pile:
        return Pile(self._window, storage, END, self._merged)

    def by_lateness(self, part: TablePart, marks: Marks) -> tuple[Partials, TimedPart | None]:
        rows, window = part.rows, self._window
        if window.rules.by_arrival:
            start, end = window.span_of(int(marks.at(rows.columns[POSITION].min())))
            rows = rows.with_columns(**{START: np.full(len(rows), start), END: np.full(len(rows), end)})
        is_late = rows.columns[END] <= _marks_at(marks, rows.columns[POSITION])
        if not is_late.any():
            return _for_pile(rows, marks), None
        late = self._timed(rows.where(is_late), part.originals)
        if late.originals:
            late = window.with_records(late)
            ends = self._first_ends(self._starts(np.array(late.times)))
            late = late.take(np.flatnonzero(ends <= _marks_at(marks, np.array(late.positions))).tolist())
        return _for_pile(rows.where(~is_late), marks), late

    def closed(self, pile: Pile, mark: float) -> Iterator[Partials]:
        while (end := pile.first) <= mark and pile:
            rows = pile.pop(mark)
            if pile.first > end:
                yield from in_slices(self._close(pile, rows, min(mark, pile.first - 1)).sorted(END, NUMBER))
            else:
                # The window is too large to be closed at once.
                pieces = (self._close(pile, piece, end) for piece in chain([rows], pile.pop_all(end)))
                yield from by_number(self._window, pieces, pile.budget)

    def _subtotals(
        self, records: Partials, times: Array, positions: Array, timeline: Timeline
    ) -> tuple[Partials, Groups]:
        starts = self._starts(times)
        codes = [starts // self._unit]
        # Records are not totalled across a place where the watermark may move, as one could be late there.
        if steps := {step for each in timeline.sources for step in (each.first_position, *each.positions)}:
            cuts = positions.searchsorted(sorted(steps))
            codes.insert(0, np.repeat(np.arange(len(cuts) + 1), np.diff([0, *cuts.tolist(), len(times)])))
        rows = records.reduced(self._window, groups := records.groups(*codes))
        starts = starts[rows.columns[NUMBER]]
        return rows.with_columns(**{START: starts, END: self._first_ends(starts)}), groups

    def _merged(self, rows: Partials) -> Partials:
        codes = (rows.columns[name] // self._unit for name in (START, END)[: 1 + self._slides])
        return rows.merged(self._window, rows.groups(*codes))

    def _close(self, pile: Pile, rows: Partials, through: float) -> Partials:
        """Some or all of their windows that end by `through`. Panes that are needed again go back."""
        if not self._slides:
            return self._merged(rows)
        window, firsts = self._window, rows.columns[END]
        lasts = self._last_ends(rows.columns[START])
        earliest, through = int(firsts.min()), int(min(through, lasts.max()))
        if window.calendar:
            ends = np.unique(
                [end for start in np.unique(rows.columns[START]).tolist() for end in window.ends_of(start)]
            )
            number_of: Callable[[Any], Any] = lambda times: ends.searchsorted(times, "right") - 1  # noqa: E731
        else:
            number_of = lambda times: (times - earliest) // window.every  # noqa: E731
        numbers, most = number_of(firsts), max(_COPIED_BYTES * len(rows) // rows.bytes, len(rows))
        while (counts := np.maximum(number_of(np.minimum(lasts, through)) + 1 - numbers, 0)).sum() > most:
            through = (earliest + through) // 2
        later = np.maximum(firsts, window.end_after(through))
        pile.add(rows.with_columns(**{END: later}).where(lasts > through))
        copies, numbers = np.repeat(np.arange(len(rows)), counts), runs(numbers, counts)
        # Keys are numbered before they are copied, since that is what takes the time.
        groups = Groups.of([numbers, rows.groups().codes[copies]], len(copies))
        own_ends = ends[numbers] if window.calendar else earliest + numbers * window.every
        rows = rows[copies].with_columns(**{END: own_ends}).merged(window, groups)
        return rows.with_columns(**{START: self._window_starts(rows.columns[END])})

    def _starts(self, times: Array) -> Array:
        """Of their panes."""
        window, every = self._window, self._window.every
        if window.calendar is None:
            past, cut = (times - window.origin) % every, window.duration % every
            return times - (np.where(past >= cut, past - cut, past) if cut else past)
        starts = []
        for near in _distinct(times // every)[0]:
            end = near * every
            while end < (near + 1) * every:
                start, end = window.pane_of(end)
                starts.append(start)
        bounds = np.array(starts, np.int64)
        return bounds[bounds.searchsorted(times, "right") - 1]

    def _first_ends(self, starts: Array) -> Array:
        window = self._window
        if window.calendar:
            return _mapped(window.end_after, starts, np.array)
        return starts + window.every - (starts - window.origin - window.duration) % window.every

    def _last_ends(self, starts: Array) -> Array:
        window = self._window
        if window.calendar:
            return _mapped(window.calendar.last_end, starts, np.array)
        return starts - (starts - window.origin) % window.every + window.duration

    def _window_starts(self, ends: Array) -> Array:
        calendar = self._window.calendar
        return _mapped(calendar.start_of, ends, np.array) if calendar else ends - self._window.duration


class _Sessions(Spans):
    """Only an input that ends has its sessions closed in columns. Under a watermark, whether a record is
    late depends on its key's sessions, so the lane gets a row for each and merges those that cannot be."""

    def pile(self, storage: Storage) -> Pile:
        return Pile(self._window, storage, START, self._merged)

    def as_rows(self, part: TablePart, marks: Marks) -> TimedPart:
        rows, window = part.rows, self._window
        if window.rules.lateness is None:
            return super().as_rows(part, marks)
        keys = rows.groups()
        is_behind = rows.columns[START] < _marks_at(marks, rows.columns[POSITION])
        if is_behind.any():
            if part.originals:
                return window.with_records(TimedPart((), (), (), (), (), originals=part.originals))
            is_alone = keys.add(is_behind)[keys.codes] > 0
            keys = Groups.of([np.where(is_alone, keys.size + np.arange(len(rows)), keys.codes)], len(rows))
        return self._timed(rows.reduced(window, _sessions(rows, keys)))

    def closed(self, pile: Pile, mark: float) -> Iterator[Partials]:
        kept: list[Partials] = []
        while pile:
            # At least as much again as is kept, so that no session is merged very often.
            rows = pile.pop(at_least_bytes=sum(each.bytes for each in kept))
            rows = self._merged(Partials.joined(self._window, [*kept, rows]))
            is_closed = rows.columns[END] <= _clipped(pile.first)
            kept = [rows.where(~is_closed)]
            yield from in_slices(rows.where(is_closed).sorted(END, NUMBER))

    def _subtotals(
        self, records: Partials, times: Array, positions: Array, timeline: Timeline
    ) -> tuple[Partials, Groups]:
        window = self._window
        records = records.with_columns(**{START: times, END: times + window.duration})
        if window.rules.lateness is not None:
            return records, Groups(records.columns[NUMBER], len(records))
        return records.reduced(window, groups := _sessions(records, records.groups())), groups

    def _merged(self, rows: Partials) -> Partials:
        return rows.merged(self._window, _sessions(rows, rows.groups()))

    def _latest(self, rows: Partials) -> Array:
        return rows.columns[END] - self._window.duration


def _sessions(rows: Partials, keys: Groups) -> Groups:
    """The rows of a key whose spans overlap."""
    starts, ends = rows.columns[START], rows.columns[END]
    order = keys.order() if (starts[1:] >= starts[:-1]).all() else order_by(keys.codes, starts)
    codes, starts, ends = keys.codes[order], starts[order], ends[order]
    is_other_key = codes[1:] != codes[:-1]
    if not (is_other_key | (ends[1:] >= ends[:-1])).all():
        # Sorted by themselves, a key's ends still show where none of its spans is open.
        ends = ends[order_by(codes, ends)]
    numbers = np.zeros(len(order), np.intp)
    numbers[order[1:]] = (is_other_key | (starts[1:] >= ends[:-1])).cumsum()
    return Groups(numbers, int(numbers[order[-1]]) + 1)


def _for_pile(rows: Partials, marks: Marks) -> Partials:
    return rows.with_only(GROUP, START, END).with_columns(**{NUMBER: rows.columns[NUMBER] + marks.seen})


def _clipped(time: float) -> int:
    return int(min(max(time, _EARLIEST), _LATEST))


def _values(marks: Marks) -> Array:
    return np.array(list(map(_clipped, (marks.before, *marks.values))))


def _marks_at(marks: Marks, positions: Array) -> Array:
    return _values(marks)[np.array(marks.positions, np.int64).searchsorted(positions, "right")]


def _distinct(values: Array) -> tuple[list[int], Array]:
    """In rising order, and the place of each value among them."""
    groups = Groups.of([values], len(values))
    return values[groups.firsts()].tolist(), groups.codes


def _mapped(function: Callable[[int], Any], values: Array, vector: Callable[[list[Any]], Any]) -> Any:
    """The function is called once for each distinct value."""
    distinct, places = _distinct(values)
    return vector(list(map(function, distinct)))[places]
