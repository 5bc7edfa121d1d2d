"""Session windows. A session ends a gap after its last record."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import itemgetter
from typing import Any

from snet.engine.keyed import Lane
from snet.engine.machine import Context
from snet.engine.marks import Marks
from snet.engine.namespace import Namespace
from snet.model.errors import ProgramError
from snet.model.patterns import Record
from snet.state.aggregates import Aggregate, AggregatesChange, in_any_order
from snet.state.piled_lane import Held, PiledLane
from snet.state.shapes import Session
from snet.state.timed import Row
from snet.state.timed_lane import Timer
from snet.state.windowing import Window

_END, _OPENED, _TOTALS = range(3)


class SessionWindow(Window):
    def __init__(self, shape: Session, *window: Any) -> None:
        super().__init__(shape.gap, *window)
        for name, aggregate in self.aggregates.named.items():
            if aggregate.merge is None:
                raise ProgramError(
                    f"{self.title} needs merge= in the aggregate {name!r}: "
                    "a record that comes out of order can join two sessions into one"
                )

    def _own_form(self, aggregate: Aggregate) -> Aggregate:
        # Subtotals of one session overlap in time, so they have no order.
        return in_any_order(super()._own_form(aggregate))

    @property
    def combines(self) -> bool:
        # Under a watermark that moves, whether a record is late depends on its key's sessions.
        return self.is_orderless and self.rules.lateness is None

    @property
    def takes_columns(self) -> bool:
        return self.is_orderless and not self.rules.by_arrival

    def finding(self, namespace: Namespace) -> tuple[list[str], list[str], list[str]]:
        finding = [
            "totals, start = table.get(slot), time",
            "if totals is not None and not totals[-2] - gap < time < totals[-1] + gap: totals = None",
        ]
        after = ["if time > totals[-1]: totals[-1] = time", "elif time < totals[-2]: totals[-2] = time"]
        return [f"table, gap = {{}}, {namespace.bind(self.duration)}"], finding, after

    def lane(self, context: Context) -> Lane:
        return _SessionLane(self, context)


class _SessionLane(PiledLane):
    """`sessions` has for each slot a count of closed sessions, and then their starts and the sessions.

    Those two lists are in the order of time. Closed sessions go in bulk, but the last stays for another gap,
    in which a record might still have belonged to it. A session is its end, the number of its first record,
    and its totals.
    """

    def __init__(self, window: SessionWindow, context: Context) -> None:
        super().__init__(window, context)
        self.sessions = self.by_slot = context.store("sessions")
        # When to forget a slot that has only closed sessions.
        self.sweeps = context.timers("sweeps")
        # The starts of open sessions, and stale ones, if a later step has to hear of the earliest.
        self.starts = context.timers("starts")
        self._remembers_closed = window.rules.lateness is not None

    def change_aggregates(self, change: AggregatesChange) -> None:
        def changed(entry: list[Any]) -> list[Any]:
            for session in entry[2][entry[0] :]:
                session[_TOTALS] = change.totals(session[_TOTALS])
            return entry

        super().change_aggregates(change)
        self.sessions.rewrite(changed)

    def may_pile(self, marks: Marks) -> bool:
        return super().may_pile(marks) and self._window.combines and marks.after == -math.inf

    def span_of(self, time: int, latest: int) -> tuple[int, int]:
        return time, latest + self._size

    def give_up(self) -> Iterator[Held]:
        deque(self.starts.drain(), 0)
        # Only its timer has the slot as a session's first record spelt it.
        for due, opened, slot, _ in self.timers.drain():
            _, starts, sessions = self.sessions[slot] or (0, [], [])
            if (index := bisect_left(starts, due) - 1) >= 0 and sessions[index][_OPENED] == opened:
                start, (end, _, totals) = starts.pop(index), sessions.pop(index)
                if not starts:
                    del self.sessions[slot]
                yield slot, totals, start, end, opened

    def accept(self, row: Row, mark: float) -> Sequence[Record] | None:
        time, number, slot, path, data, extra = row
        is_subtotal = type(data) is list
        end = (extra[1] if is_subtotal else time) + self._size
        if data is None:
            data = self.values_of(row) if self._window.aggregates.columns else ()
        entry: list[Any] = self.sessions[slot] or [0, [], []]
        closed, starts, sessions = entry
        first = bisect_right(starts, time, closed)
        if first > closed and time < (session := sessions[first - 1])[_END]:
            is_apart_from_next = first == len(starts) or end <= starts[first]
            if is_apart_from_next and not is_subtotal and number > session[_OPENED]:
                self._add(session[_TOTALS], data)
                if end > session[_END]:
                    session[_END] = end
                return ()
            first -= 1
        elif end <= mark or (closed and time < sessions[closed - 1][_END] <= mark):
            return None
        stop = bisect_left(starts, end, first)
        joined = sorted(sessions[first:stop], key=itemgetter(_OPENED))
        if len(joined) == 1 and not is_subtotal:
            totals = self._add(joined[0][_TOTALS], data)
        else:
            # Added apart, so that a record which fails joins no sessions.
            totals = data if is_subtotal else self._add(self._start(), data)
            if joined:
                totals = reduce(self._window.aggregates.merge, [*map(itemgetter(_TOTALS), joined), totals])
        start, opened = time, number
        if joined:
            start, end = min(time, starts[first]), max(end, sessions[stop - 1][_END])
            opened = min(number, joined[0][_OPENED])
        if opened == number:
            self.timers.push((end, number, slot, path))
        if self._window.is_followed and not (joined and start == starts[first]):
            self.starts.push((start, number, slot))
        starts[first:stop], sessions[first:stop] = [start], [[end, opened, totals]]
        self.sessions[slot] = entry
        return ()

    def close(self, timer: Timer) -> Record | None:
        end, opened, slot, path = timer
        entry = self.sessions[slot]
        closed, starts, sessions = entry or (0, [], [])
        index = bisect_left(starts, end, closed) - 1
        if index < closed or (session := sessions[index])[_OPENED] != opened:
            return None  # It has become part of another.
        if session[_END] > end:
            # It has grown. Moving its timer only now saves doing so for each record.
            self.timers.push((session[_END], opened, slot, path))
            return None
        start, totals = starts[index], session.pop()
        entry[0] = closed = index + 1
        if closed == len(starts) and not self._remembers_closed:
            del self.sessions[slot]
        elif closed == len(starts):
            self.sweeps.push((end + self._size, opened, slot))
        if 4 * index > len(starts):
            del starts[:index], sessions[:index]
            entry[0] = 1
        return self.result(slot, path, start, end, totals)

    def tidy(self, mark: float) -> None:
        for time, _, slot in self.sweeps.pop_due(mark):
            entry = self.sessions[slot]
            if entry and entry[0] == len(entry[1]) and entry[2][-1][_END] + self._size <= time:
                del self.sessions[slot]

    def held_back(self, mark: float) -> tuple[float, float]:
        earliest = math.inf
        for item in self.starts.pop_due(mark):
            start, _, slot = item
            closed, starts, _ = self.sessions[slot] or (0, [], [])
            if (index := bisect_left(starts, start, closed)) < len(starts) and starts[index] == start:
                self.starts.push(item)
                earliest = start
                break
        return min(earliest, mark - self._size), mark
