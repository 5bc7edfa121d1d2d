"""Tumbling and sliding windows.

The starts and ends of the windows cut time into panes. With built-in aggregates a record is added to its
pane alone, and a window merges its panes when it closes. Otherwise it is added to each of its windows.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Self

from snet.engine.codegen import Path
from snet.engine.keyed import Lane
from snet.engine.machine import Context
from snet.engine.marks import Marks
from snet.engine.namespace import Namespace
from snet.model.errors import ProgramError, Refusal, blame
from snet.model.patterns import Record
from snet.state.aggregates import Aggregate, AggregatesChange, Totals
from snet.state.calendars import Calendar
from snet.state.piled_lane import Held, PiledLane
from snet.state.shapes import Fixed
from snet.state.timed import Row, TimedPart
from snet.state.timed_lane import Timer
from snet.state.windowing import ORDERLESS, Window


class FixedWindow(Window):
    # Says where the bounds are, if they are not evenly spaced.
    calendar: Calendar | None = None

    def __init__(self, shape: Fixed, *window: Any) -> None:
        super().__init__(shape.size, *window)
        self.every = shape.every
        try:
            self.origin = self.scale.read(0 if shape.origin is None else shape.origin)
        except Refusal as refusal:
            raise ProgramError(f"the origin of {self.title}: {refusal}") from None

    def settings(self) -> object:
        return super().settings(), self.every, self.origin

    @property
    def combines(self) -> bool:
        """Records of one time lie in one pane, whose subtotals come in order. So ties stay as they were."""
        return all(map(_merges_in_panes, self.aggregates.named.values()))

    def grid(self) -> tuple[int, int, int]:
        return self.every, (self.origin + self.duration) % self.every, self.duration

    def in_job(self, *arguments: Any, **named: Any) -> Self:
        bound = super().in_job(*arguments, **named)
        # Totals need no sorting to be right. Sorting subtotals only keeps them out of memory until needed.
        bound.sorts &= bound.combines and bound.rules.lateness is None
        return bound

    def parts_of(self, *arguments: Any) -> dict[int, TimedPart]:
        parts = super().parts_of(*arguments)
        for part in parts.values() if self.sorts else ():
            if not part.counts:
                # As subtotals are dated, so that sorting leaves a pane's rows in the order they came.
                part.times = [self.pane_of(time)[0] for time in part.times]
        return parts

    def pane_of(self, time: int) -> tuple[int, int]:
        """Its start and its end."""
        start = time - (time - self.origin) % self.every
        cut = start + self.duration % self.every
        return (start, cut) if time < cut else (cut, start + self.every)

    def end_after(self, time: float) -> int:
        """The first end of a window that is later than `time`."""
        return int(time) + self.every - (int(time) - self.origin - self.duration) % self.every

    def span_of(self, time: int) -> tuple[int, int]:
        """The start of its pane, and the end of its first window."""
        return self.pane_of(time)[0], self.end_after(time)

    def ends_of(self, time: int) -> Iterator[int]:
        """Of the windows that have this time in them, the latest first."""
        calendar = self.calendar
        end = (
            calendar.last_end(time) if calendar else time - (time - self.origin) % self.every + self.duration
        )
        while end > time:
            yield end
            end = calendar.step_of(end - 1)[0] if calendar else end - self.every

    def finding(self, namespace: Namespace) -> tuple[list[str], list[str], list[str]]:
        finding = [
            "if not start <= time < stop:",
            f"    start, stop = {namespace.bind(self.pane_of)}(time)",
            "    table = panes.get(start) or panes.setdefault(start, {})",
            "totals = table.get(slot)",
        ]
        return ["panes, start, stop = {}, 0, 0"], finding, []

    def lane(self, context: Context) -> Lane:
        return FixedLane(self, context)


def _merges_in_panes(aggregate: Aggregate) -> bool:
    return aggregate.kind in ORDERLESS or aggregate.in_time is not None


class FixedLane(PiledLane):
    """`windows` has totals by slot and end.

    `panes` has for each slot the timer of its next window, and then its panes in three lists: their starts,
    their first records, and their totals. A window is in both if its aggregates have changed.

    A first record is its number and its slot. Equal slots may be spelt as 1, 1.0 or True, and a result has
    the spelling of its window's first record.
    """

    _window: FixedWindow

    def __init__(self, window: FixedWindow, context: Context) -> None:
        super().__init__(window, context)
        self._every, self._origin = window.every, window.origin
        self._calendar = window.calendar
        self._slides = window.every < window.duration
        self._by_arrival = window.rules.by_arrival
        self._has_panes = self._slides and window.combines
        self.windows = context.store("windows", itemgetter(0))
        self.panes = self.by_slot = context.store("panes")
        named = list(enumerate(window.aggregates.named.values()))
        self._merges: list[tuple[int, Any]] = [(n, a.merge) for n, a in named if _merges_in_panes(a)]
        self._numeric = [(n, merge) for n, merge in self._merges if named[n][1].numeric]

    def change_aggregates(self, change: AggregatesChange) -> None:
        super().change_aggregates(change)
        self.windows.rewrite(change.totals)
        self.panes.rewrite(lambda entry: [*entry[:3], list(map(change.totals, entry[3]))])

    def may_pile(self, marks: Marks) -> bool:
        return super().may_pile(marks) and not (self._slides and self.windows)

    def span_of(self, time: int, latest: int) -> tuple[int, int]:
        return self._window.span_of(time)

    def give_up(self) -> Iterator[Held]:
        for end, number, slot, _ in self.timers.drain():
            if not self._slides:
                totals = self.windows[slot, end]
                del self.windows[slot, end]
                yield slot, totals, self._window.pane_of(end - 1)[0], end, number
            elif (entry := self.panes[slot]) is not None:
                del self.panes[slot]
                for start, (first, spelt), totals in zip(*entry[1:], strict=True):
                    yield spelt, totals, start, max(self._window.end_after(start), entry[0][0]), first

    def accept(self, row: Row, mark: float) -> Iterable[Record] | None:
        time, number, slot, path, data, _ = row
        calendar = self._calendar
        end = calendar.last_end(time) if calendar else time - (time - self._origin) % self._every + self._size
        if end <= mark:
            return None
        if type(data) is list:
            if self._slides:
                return self._add_to_pane(row, data, mark)
            if (totals := self.windows[slot, end]) is None:
                self._open(slot, path, end, number, data)
            else:
                self._merge(totals, data)
            return ()
        if data is None:
            data = self.values_of(row) if self._window.aggregates.columns else ()
        if self._has_panes:
            subtotal = self._add(self._start(), data)
            if self._has_records and self._window.aggregates.may_not_fit(zip(data)):
                self._require_fit(slot, time, data)
            return self._add_to_pane(row, subtotal, mark)
        windows = self.windows
        while end > mark:
            if (totals := windows[slot, end]) is None:
                self._open(slot, path, end, number, self._add(self._start(), data))
            else:
                self._add(totals, data)
            end = calendar.step_of(end - 1)[0] if calendar else end - self._every
            if end <= time:
                return ()
        return None

    def _open(self, slot: Hashable, path: Path, end: int, number: int, totals: Totals) -> None:
        self.windows.latest = place = slot, end
        self.windows[place] = totals
        self.timers.push((end, number, slot, path))

    def _merge(self, totals: Totals, other: Totals) -> None:
        """`other` stays as it is."""
        for n, merge in self._merges:
            totals[n] = merge(totals[n], other[n])

    def _require_fit(self, slot: Hashable, time: int, values: tuple[Any, ...]) -> None:
        """With the panes that it shares a window with. When they close, there is no record to set aside."""
        _, starts, _, panes = self.panes[slot] or (None, [], [], [])
        *_, first_end = ends = list(self._window.ends_of(time))
        start = self._calendar.start_of(first_end) if self._calendar else first_end - self._size
        trial = self._start()
        for pane in panes[bisect_left(starts, start) : bisect_left(starts, ends[0])]:
            for n, merge in self._numeric:
                trial[n] = merge(trial[n], pane[n])
        self._add(trial, values)

    def _add_to_pane(self, row: Row, subtotal: Totals, mark: float) -> Sequence[Record] | None:
        time, number, slot, path, _, _ = row
        pane = time if type(row[4]) is list and not self._by_arrival else self._window.pane_of(time)[0]
        if self._calendar:
            own_end = self._calendar.step_of(pane)[1]
        else:
            own_end = pane + self._every - (pane - self._origin - self._size) % self._every
        end = own_end if own_end > mark else self._window.end_after(mark)
        if (entry := self.panes[slot]) is None:
            entry = self.panes[slot] = [None, [], [], []]
        timer, starts, firsts, totals = entry
        index = bisect_left(starts, pane)
        if index < len(starts) and starts[index] == pane:
            self._merge(totals[index], subtotal)
        else:
            starts.insert(index, pane)
            firsts.insert(index, (number, slot))
            totals.insert(index, subtotal)
        if timer is None or (end, number) < timer:
            entry[0] = end, number
            self.timers.push((end, number, slot, path))
        return () if end == own_end else None

    def close(self, timer: Timer) -> Record | None:
        end, _, slot, path = timer
        if (totals := self.windows[slot, end]) is not None:
            del self.windows[slot, end]
        if self._slides and (entry := self.panes[slot]) is not None and entry[0][0] == end:
            totals = self._slide(entry, slot, path, self._start() if totals is None else totals)
        start = self._calendar.start_of(end) if self._calendar else end - self._size
        return None if totals is None else self.result(slot, path, start, end, totals)

    def _slide(self, entry: list[Any], slot: Hashable, path: Path, totals: Totals) -> Totals:
        """Merge the panes of the slot's next window into `totals`, and go on to the window after it."""
        (end, _), starts, firsts, panes = entry
        inside = panes[: bisect_left(starts, end)]
        try:
            for n, merge in self._merges:
                total = totals[n]
                for pane in inside:
                    total = merge(total, pane[n])
                totals[n] = total
        except Exception as error:
            window = self._window
            title = f"{window.title}, merging its totals for {self.key_of(slot, path)},"
            raise blame(title, window.name, None, error)  # noqa: B904 - it sets the cause
        calendar = self._calendar
        end = calendar.step_of(end)[1] if calendar else end + self._every
        gone = bisect_left(starts, calendar.start_of(end) if calendar else end - self._size)
        del starts[:gone], firsts[:gone], panes[:gone]
        if starts:
            end = end if starts[0] < end else self._window.end_after(starts[0])
            number, slot = min(firsts[: bisect_left(starts, end)])
            entry[0] = end, number
            self.timers.push((end, number, slot, path))
        else:
            del self.panes[slot]
        return totals

    def late_before(self, mark: float) -> float:
        # A subtotal is dated by the start of its pane, and marks may be finer than panes.
        return self._window.pane_of(int(mark))[0] if math.isfinite(mark) else mark

    def held_back(self, mark: float) -> tuple[float, float]:
        if not math.isfinite(mark):
            return mark, mark
        end = self._window.end_after(mark)
        return self._calendar.start_of(end) if self._calendar else end - self._size, end
