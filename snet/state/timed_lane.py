"""The lane of a timed operator: things open at records, and end when the watermark passes them."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from snet.engine.codegen import Path
from snet.engine.keyed import Emitted, Lane, Moment, Rank, in_strides
from snet.engine.machine import Context
from snet.engine.marks import AFTER_ALL, Marks
from snet.model.errors import Refusal, blame, brief
from snet.model.keys import key_fields
from snet.model.patterns import Record
from snet.model.warning import warn
from snet.state.timed import PARTIAL, PackedPart, Row, Timed, TimedPart
from snet.state.times import in_words

if TYPE_CHECKING:
    from snet.engine.storage.store import Store
    from snet.state.sorting.blocks import Run
    from snet.state.sorting.matching import Matcher

# When it falls due, the number of the record that opened the thing, its slot and its path, and then anything.
Timer = tuple[Any, ...]

_ROWS_AT_ONCE, _FEWEST_TO_TIDY = 512, 64
# Later than any time.
_NEVER = 1 << 64


class TimedLane(Lane):
    """A subclass pushes a timer for each thing that it opens, and hears of it again when its end has come.

    The lane of an operator that `sorts` first keeps its rows in a queue by time, which lies on disk once it
    is large. So whatever the input's order, the subclass sees a sorted one, and its own state stays small.
    """

    # For a subclass that has more to close than its timers show.
    looks_at_every_mark = False
    # The subclass's store that has an entry for each slot.
    by_slot: Store

    def __init__(self, operator: Timed, context: Context) -> None:
        self.context = context
        self.timers = context.timers("ends")
        # How the times in results are written.
        self.form = "number"
        self._operator = operator
        self.unsorted = context.timers("unsorted")
        self._batches = context.storage.batches
        self._has_warned = False
        # For the batch at hand: where the watermark moves, where results go, and from when they are partial.
        self._marks = Marks(-math.inf, 0, self.form)
        self._emitted = Emitted()
        self._stopped_at = math.inf

    def accept(self, row: Row, mark: float) -> Iterable[Record] | None:
        """Take a row, and return what it gives at once, or None if it is late.

        Many outputs should come as an iterator, so that they can leave while more are made.
        """
        raise NotImplementedError

    def close(self, timer: Timer) -> Record | None:
        raise NotImplementedError

    @property
    def borrows_records(self) -> bool:
        """Whether `accept_sorted` is done with each record before it draws the next."""
        return False

    def matcher(self) -> Matcher | None:
        """What gives the same results in columns, for rows that all come at the end."""
        return None

    def tidy(self, mark: float) -> None:
        """Free what can no longer matter."""

    def held_back(self, mark: float) -> tuple[float, float]:
        """The earliest `start`, and the earliest `end`, that a result can still have."""
        return mark, mark

    def late_before(self, mark: float) -> float:
        """No row from this time on is late."""
        return mark

    def allowance(self) -> str:
        """In words, how long a record may take."""
        return f"lateness is {in_words(self._operator.rules.lateness or 0)}"

    def consume(self, part: Any, moment: Moment, emitted: Emitted) -> Iterator[None]:
        assert moment.marks
        self._marks, self._emitted = marks, _ = moment.marks, emitted
        self.form, mark = marks.form, marks.after
        if moment.ends:
            self._marks = Marks(marks.before, 0, "", [*marks.positions, AFTER_ALL], [*marks.values, _NEVER])
            self._stopped_at = mark if moment.stopped else math.inf
        if not self._operator.sorts and self._first_unsorted < math.inf:
            # An earlier run was sorting.
            yield from self._take_sorted(math.inf, closes=False)
        if type(part) is PackedPart and marks.after == -math.inf:
            self._batches.push((time, marks.seen + index, data) for time, index, data in part.blocks)
            for loose in part.loose:
                self.unsorted.extend(loose.rows(marks.seen))
        elif part is not None:
            part = part.opened() if type(part) is PackedPart else part
            yield from self._take(part, marks)
        yield from self._advance(math.inf if moment.ends else mark)
        if not moment.ends:
            self.tidy(mark)
        self.due = min(self.timers.first, self._first_unsorted + 1)
        if self._operator.is_followed:
            self.holds = self.held_back(mark)

    def prefetch(self, slots: Sequence[Any]) -> None:
        """Hear which slots the next rows have."""
        self.by_slot.prefetch(slots)
        self.by_slot.latest = slots[-1]

    def key_of(self, slot: Any, path: Path) -> Record:
        return key_fields(self._operator.key, slot[1] if path else slot)

    @property
    def _first_unsorted(self) -> float:
        return min(self._batches.first, self.unsorted.first)

    def _take(self, part: TimedPart, marks: Marks) -> Iterator[None]:
        operator, context, clock = self._operator, self.context, self.context.clock
        if operator.sorts and marks.after == -math.inf:
            self.unsorted.extend(part.rows(marks.seen))
            return
        if operator.rules.by_arrival:
            part.times = [int(marks.at(part.positions[0]))] * len(part.indices)
        elif part.originals and self._is_behind(part, marks):
            part = operator.with_records(part)
        self.prefetch(part.slots)
        accept, add, sorts = self.accept, self._emitted.add, operator.sorts
        mark, next_step = marks.before, -1
        is_poison, rows = context.is_poison, zip(part.positions, part.rows(marks.seen), strict=True)
        for stride in in_strides(rows, len(part.positions), clock):
            for position, row in stride:
                if position >= next_step:
                    step = bisect_right(marks.positions, position)
                    mark = marks.values[step - 1] if step else marks.before
                    next_step = marks.positions[step] if step < len(marks.positions) else AFTER_ALL
                    if self.timers.first <= mark or sorts or self.looks_at_every_mark:
                        yield from self._advance(mark)
                if sorts and row[0] >= mark:
                    self.unsorted.push(row)
                    continue
                if is_poison and (yield from is_poison(self._record_of(row))):
                    continue
                try:
                    outputs = accept(row, mark)
                    if outputs is None:
                        outputs = self._late(row, mark)
                except (Exception, SystemExit) as error:
                    self._fail(row, error)
                    continue
                if type(outputs) is list and len(outputs) == 1:
                    add((position, 1), row[3], outputs[0])
                elif outputs:
                    yield from self._emit_many((position, 1), row, outputs)
            if clock() > context.deadline:
                yield

    def _is_behind(self, part: TimedPart, marks: Marks) -> bool:
        bar = self.late_before(marks.after)
        return min(part.times) < bar and any(
            time < bar and time < marks.at(position)
            for time, position in zip(part.times, part.positions, strict=True)
        )

    def _advance(self, mark: float) -> Iterator[None]:
        if self._first_unsorted < mark:
            yield from self._take_sorted(mark, closes=True)
        yield from self._close_until(mark)

    def _take_sorted(self, mark: float, *, closes: bool) -> Iterator[None]:
        """Take the rows from before `mark`. As none is earlier than the next, that is their watermark."""
        context, queue = self.context, self.unsorted
        if self._batches.first >= mark:
            for rows in _in_lists(queue.drain() if mark == math.inf else queue.pop_due(mark - 1)):
                yield from self._take_run(iter(rows), [row[2] for row in rows], rows[-1][0], closes=closes)
            return
        from snet.state.sorting.merging import in_order

        runs = in_order(context.storage, queue, mark, lends=closes and self.borrows_records)
        is_all = self._marks.values == [_NEVER] and self._marks.before == -math.inf
        # An earlier run may have accepted rows.
        if closes and is_all and not (self.timers or any(context.storage.stores.values())):
            runs = yield from self._match(runs)
        for run in runs:
            if run:
                yield from self._take_run(run.rows(), run.listed_slots(), int(run.times[-1]), closes=closes)
            if context.clock() > context.deadline:
                yield

    def _match(self, runs: Iterator[Run | None]) -> Generator[None, None, Iterator[Run | None]]:
        """Take runs in columns for as long as that can be done. Gives those that are left."""
        if self._stopped_at < math.inf or (matcher := self.matcher()) is None:
            return runs
        for run in runs:
            if run and (run.paths or matcher.is_full):
                yield from self._emit_shares(matcher.flush())
                # All that these give, and all that closes up to the last of them, has been emitted.
                for kept in matcher.kept:
                    for row in kept.rows():
                        self.accept(row, row[0])
                deque(self.timers.pop_due(matcher.reached), 0)
                return chain([run], runs)
            yield from self._emit_shares(matcher.add(run) if run else ())
        yield from self._emit_shares(matcher.flush(is_last=True))
        return runs

    def _emit_shares(self, shares: Iterable[Emitted]) -> Iterator[None]:
        for share in chain(shares, [None]):
            if share:
                self._emitted.add_table(share)
            if self.context.clock() > self.context.deadline:
                yield

    def _take_run(
        self, rows: Iterator[Row], slots: Sequence[Any], last: int, *, closes: bool
    ) -> Iterator[None]:
        self.prefetch(slots)
        yield from self.accept_sorted(rows, len(slots), closes=closes)
        if closes and len(slots) >= _FEWEST_TO_TIDY:
            self.tidy(last)

    def accept_sorted(self, rows: Iterator[Row], count: int, *, closes: bool) -> Iterator[None]:
        """Take so many rows in the order of time. If it `closes`, also the timers in between."""
        context, clock, is_poison = self.context, self.context.clock, self.context.is_poison
        accept, emitted, (pushed, read) = self.accept, self._emitted, self.timers.fronts
        ranks, paths, records, before = emitted.ranks, emitted.paths, emitted.records, self._marks.before
        # Rows before `stop` were all passed by the watermark at one position.
        position, stop = -1, -math.inf if closes else math.inf
        for stride in in_strides(rows, count, clock):
            for row in stride:
                time = row[0]
                if time >= stop:
                    position, stop = self._passing(time)
                if closes and ((pushed and pushed[0][0] <= time) or (read and read[-1][0] <= time)):
                    yield from self._close_until(time)
                if is_poison and (yield from is_poison(self._record_of(row))):
                    continue
                try:
                    outputs = accept(row, time if closes else before)
                except (Exception, SystemExit) as error:
                    self._fail(row, error)
                    continue
                if not outputs:
                    continue
                if type(outputs) is list and len(outputs) == 1:
                    ranks.append((position, 0, time, 1, row[1]))
                    paths.append(row[3])
                    records.append(outputs[0])
                else:
                    yield from self._emit_many((position, 0, time, 1, row[1]), row, outputs)
            if clock() > context.deadline:
                yield

    def _passing(self, time: int) -> tuple[int, float]:
        """Where in the batch the watermark passed this time, and how far it got there."""
        position = self._position_of(time + 1)
        return position, self._marks.at(position)

    def _emit_many(self, rank: Rank, row: Row, outputs: Iterable[Record]) -> Iterator[None]:
        context, remaining = self.context, iter(outputs)
        while True:
            try:
                output = next(remaining, None)
            except (Exception, SystemExit) as error:
                self._fail(row, error)
                return
            if output is None:
                return
            self._emitted.add(rank, row[3], output)
            if context.clock() > context.deadline:
                yield

    def _close_until(self, mark: float) -> Iterator[None]:
        context, clock, close = self.context, self.context.clock, self.close
        for timer in self.timers.pop_due(mark):
            if (result := close(timer)) is not None:
                self._emit_closed(timer, result)
            if clock() > context.deadline:
                yield

    def _emit_closed(self, timer: Timer, result: Record) -> None:
        end = timer[0]
        if end > self._stopped_at:
            result[PARTIAL] = True
        # It belongs with the record that ended it, which may have gone to another lane.
        self._emitted.add((self._position_of(end), 0, end, 0, timer[1]), timer[3], result)

    def _position_of(self, time: int) -> int:
        """Where in the batch the watermark reached this time."""
        marks = self._marks
        return -1 if time <= marks.before else marks.positions[bisect_left(marks.values, time)]

    def _late(self, row: Row, mark: float) -> Sequence[Record]:
        operator, record = self._operator, self._record_of(row)
        allowed = operator.rules.lateness or 0
        latest = row[5][1] if type(row[4]) is list else row[0]
        cause = (
            f"got a late record: it is at least {in_words(int(mark) + allowed - latest)} older than records "
            f"that came before it, and {self.allowance()}."
        )
        self.context.late += row[5][0] if type(row[4]) is list else 1
        if operator.late in (None, "raise"):
            raise Refusal(
                f"{cause} Allow more with lateness=, set such records aside with errors=, pass them on with "
                "late='emit', or leave them out with late='count'."
            )
        if not self._has_warned:
            self._has_warned = True
            fate = "passed on" if operator.late == "emit" else "left out"
            warn(f"{operator.title} has got a late record. Such records are counted, and {fate}.")
        return [record | {"late": True}] if operator.late == "emit" else ()

    def _record_of(self, row: Row) -> Any:
        """Rows have no records where none can be late, but an earlier run may have closed windows."""
        time, _, slot, path, data, extra = row
        if type(extra) is dict:
            return extra
        count = extra[0] if type(data) is list else 1
        written = self._operator.scale.write(time, self.form)
        return self.key_of(slot, path) | {"time": written, "records": count}

    def _fail(self, row: Row, error: BaseException) -> None:
        operator = self._operator
        if type(row[5]) is dict:
            self.context.reject(operator.failure(row[5], error))
        elif isinstance(error, Refusal) or type(row[4]) is not list:
            self.context.reject(blame(operator.title, operator.name, self._record_of(row), error))
        else:
            # No single record is to blame, so none can be set aside.
            title = f"{operator.title}, merging its totals for {brief(self._record_of(row))},"
            raise blame(title, operator.name, None, error)


def _in_lists(rows: Iterator[Row]) -> Iterator[list[Row]]:
    return iter(lambda: list(islice(rows, _ROWS_AT_ONCE)), [])
