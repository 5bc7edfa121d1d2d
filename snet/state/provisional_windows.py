"""Tumbling and sliding windows that emit their totals early, or again after a late record.

Each window has totals of its own instead of panes, since any of them may be asked for at any time.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Self

from msgspec.structs import replace

from snet.engine.codegen import Path
from snet.engine.keyed import Emitted, Lane, Moment
from snet.engine.machine import Context
from snet.engine.marks import AFTER_ALL, Marks
from snet.model.errors import ProgramError
from snet.model.keys import key_outputs
from snet.model.patterns import Record
from snet.model.units import Duration
from snet.state.aggregates import Totals
from snet.state.calendar_windows import CalendarWindow
from snet.state.fixed_windows import FixedLane, FixedWindow
from snet.state.provisional import FINAL, Changes, interval_of, require_free_label, spare_totals
from snet.state.timed import PARTIAL, Row, TimedPart
from snet.state.timed_lane import Timer
from snet.state.times import in_words, span


class ProvisionalWindow(FixedWindow):
    def __init__(self, *window: Any, emit_every: Duration | None, update_for: Duration | None) -> None:
        super().__init__(*window)
        self.emit_every = interval_of(emit_every)
        self.update_for = 0 if update_for is None else span(update_for, "update_for")
        require_free_label(self, [*key_outputs(self.key), *self.aggregates.named])
        if self.update_for and self.time is None:
            raise ProgramError(f"{self.title} goes by arrival, so no record is late. Leave out update_for=.")

    def settings(self) -> object:
        return super().settings(), self.update_for

    def grid(self) -> tuple[int, int, int]:
        """The watermark must also stop at the times when windows become final."""
        grain, phase, reach = super().grid()
        grain = math.gcd(grain, self.update_for)
        return grain, phase % grain, reach + self.update_for

    def in_job(self, *arguments: Any, **named: Any) -> Self:
        bound = super().in_job(*arguments, **named)
        # Rows that wait to be sorted would be in no total.
        bound.rules, bound.sorts = replace(bound.rules, emit_every=self.emit_every), False
        return bound

    @property
    def may_need_records(self) -> bool:
        # Each late record gives its own update, however the input was cut into batches.
        return super().may_need_records or (bool(self.update_for) and self.rules.lateness is not None)

    def shows_late_records(self, *, sets_aside: bool) -> bool:
        return super().shows_late_records(sets_aside=sets_aside or bool(self.update_for))

    def lane(self, context: Context) -> Lane:
        return _ProvisionalLane(self, context)


class ProvisionalCalendarWindow(ProvisionalWindow, CalendarWindow):
    pass


class _ProvisionalLane(FixedLane):
    """A window has a timer for its end, and then one for when it is final. Timers end with that end.

    Their numbers are twice that of the window's first record, and one more for the second timer.
    """

    _window: ProvisionalWindow

    def __init__(self, window: ProvisionalWindow, context: Context) -> None:
        super().__init__(window, context)
        self._update_for = window.update_for
        self._changes = Changes(context)

    def consume(self, part: TimedPart | None, moment: Moment, emitted: Emitted) -> Iterator[None]:
        yield from super().consume(part, moment, emitted)
        if moment.marks and moment.marks.emits_changes:
            for end, number, slot, path in self._changes.take():
                if (result := self._so_far(slot, path, end)) is not None:
                    emitted.add((AFTER_ALL, 2, end, number), path, result)
                if self.context.clock() > self.context.deadline:
                    yield

    def may_pile(self, marks: Marks) -> bool:
        return False

    def accept(self, row: Row, mark: float) -> Iterable[Record] | None:
        time, number, slot, path, data, _ = row
        if data is None:
            data = self.values_of(row) if self._window.aggregates.columns else ()
        add, windows = self._merge if type(data) is list else self._add, self.windows
        updates: list[Record] = []
        for end in self._window.ends_of(time):
            if end + self._update_for <= mark:
                return self._late_after(updates, row, mark)
            if (totals := windows[slot, end]) is None:
                add(totals := self._start(), data)
                windows.latest = place = slot, end
                windows[place] = totals
                if end > mark:
                    self.timers.push((end, 2 * number, slot, path, end))
                else:
                    self.timers.push((end + self._update_for, 2 * number + 1, slot, path, end))
            else:
                add(totals, data)
            if self._window.emit_every:
                self._changes.add(slot, end, number, path)
            elif end <= mark and (result := self._so_far(slot, path, end)) is not None:
                updates.insert(0, result)
        return updates

    def _late_after(self, updates: list[Record], row: Row, mark: float) -> Iterator[Record]:
        """The record may have been in time for some of its windows."""
        yield from updates
        yield from self._late(row, mark)

    def allowance(self) -> str:
        updates = f" and update_for is {in_words(self._update_for)}" if self._update_for else ""
        return super().allowance() + updates

    def close(self, timer: Timer) -> Record | None:
        due, number, slot, path, end = timer
        if due < (final_at := end + self._update_for):
            self.timers.push((final_at, number + 1, slot, path, end))
            if self._marks.at(self._position_of(due)) >= final_at:
                return None  # The final result follows at once.
            self._changes.discard(slot, end)
            return self._so_far(slot, path, end)
        self._changes.discard(slot, end)
        totals = self.windows[slot, end]
        del self.windows[slot, end]
        return self._marked(slot, path, end, totals, is_final=True)

    def _emit_closed(self, timer: Timer, result: Record) -> None:
        super()._emit_closed(timer, result)
        # All results have the same labels.
        if result.pop(PARTIAL, False):
            result[FINAL] = False

    def _so_far(self, slot: Hashable, path: Path, end: int) -> Record | None:
        window = self._window
        totals = spare_totals(window, window.aggregates, self.key_of(slot, path), self.windows[slot, end])
        return self._marked(slot, path, end, totals, is_final=False)

    def _marked(
        self, slot: Hashable, path: Path, end: int, totals: Totals, *, is_final: bool
    ) -> Record | None:
        start = self._calendar.start_of(end) if self._calendar else end - self._size
        if (result := self.result(slot, path, start, end, totals)) is not None:
            result[FINAL] = is_final
        return result

    def held_back(self, mark: float) -> tuple[float, float]:
        """A later step gets only the final results."""
        return super().held_back(mark - self._update_for)
