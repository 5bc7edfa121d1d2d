"""The lane of a window that may be sent tables of subtotals.

Tables wait in a pile, and their windows close in columns. Any other part is taken row by row as usual, and
what that leaves joins the pile before the next table does or a window closes. So it is always the newer.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from snet.engine.keyed import Emitted, Moment
from snet.engine.machine import Context
from snet.engine.marks import Marks
from snet.state.aggregates import AggregatesChange, Totals
from snet.state.timed import Row, TimedPart
from snet.state.windowing import Window, WindowLane

if TYPE_CHECKING:
    from snet.state.columnar.partials import Partials
    from snet.state.columnar.pile import Pile
    from snet.state.columnar.windows import Spans, TablePart

# A subtotal's slot, totals, start and end as `snet.state.columnar.partials` has them, and its number.
Held = tuple[Hashable, Totals, int, int, int]

_ROWS_AT_ONCE = 8192
# Closing windows in columns costs as much as taking this many rows out of the pile.
_ROWS_PER_CLOSING = 64


class PiledLane(WindowLane):
    def __init__(self, window: Window, context: Context) -> None:
        super().__init__(window, context)
        # Both are made with the first table, since they need NumPy.
        self._pile: Pile | None = None
        self._spans: Spans
        # Once a record is sent whose value may not compare with others, it has to meet their totals.
        self._has_records = False

    def may_pile(self, marks: Marks) -> bool:
        return self._window.takes_columns and not self._has_records

    def give_up(self) -> Iterator[Held]:
        """Remove all that `accept` has kept."""
        raise NotImplementedError

    def span_of(self, time: int, latest: int) -> tuple[int, int]:
        """The start and the end for a row that is not late."""
        raise NotImplementedError

    def save(self) -> dict[str, Any]:
        return {"pile": self._pile.save() if self._pile else None, "has_records": self._has_records}

    def restore(self, saved: list[Any]) -> None:
        for lane in saved:
            self._has_records |= lane["has_records"]
            if lane["pile"]:
                self._open_pile().restore(lane["pile"])

    def change_aggregates(self, change: AggregatesChange) -> None:
        super().change_aggregates(change)
        if self._pile:
            self._pile.rewrite(lambda rows: rows.changed(self._window, change.places))

    def consume(self, part: Any, moment: Moment, emitted: Emitted) -> Iterator[None]:
        assert moment.marks
        if self._pile and not self.may_pile(moment.marks):
            yield from self._unpile(moment.marks.before)
        yield from super().consume(part, moment, emitted)
        if self._pile and self.due is not None:
            self.due = min(self.due, self._pile.first)

    def _take(self, part: Any, marks: Marks) -> Iterator[None]:
        rest = part if type(part) is TimedPart else (yield from self._take_table(part, marks))
        if rest is None:
            return
        self._has_records |= rest is part and not rest.counts and self._window.combines
        closings = min(len(marks.positions), len(rest.indices))
        if self._pile and (self._has_records or self._pile.rows_in_memory < _ROWS_PER_CLOSING * closings):
            yield from self._unpile(marks.before)
        self.looks_at_every_mark = bool(self._pile)
        yield from super()._take(rest, marks)

    def _take_table(self, part: TablePart, marks: Marks) -> Any:
        """Returns what has to be taken row by row."""
        pile = self._open_pile()
        if not self.may_pile(marks):
            return self._spans.as_rows(part, marks)
        yield from self._absorb()
        on_time, late = self._spans.by_lateness(part, marks)
        pile.add(on_time)
        for _ in pile.compact():
            yield from self._pause()
        return late

    def _advance(self, mark: float) -> Iterator[None]:
        pile = self._pile
        if not pile:
            yield from super()._advance(mark)
        elif min(pile.first, self.timers.first, self.unsorted.first) <= mark:
            yield from self._absorb()
            for rows in self._spans.closed(pile, mark):
                self._emit_rows(rows)
                yield

    def _emit_rows(self, rows: Partials) -> None:
        try:
            tables = self._spans.results(rows, self._marks, self.form, self._stopped_at)
        except (Exception, SystemExit):
            # One by one, to find the result that is to blame.
            for slot, totals, start, end, number in self._spans.held(rows):
                if (result := self.result(slot, (), start, end, totals)) is not None:
                    self._emit_closed((end, number, slot, ()), result)
        else:
            for table in tables:
                self._emitted.add_table(table)

    def _open_pile(self) -> Pile:
        if self._pile is None:
            from snet.state.columnar.windows import spans_of

            self._spans = spans_of(self._window)
            self._pile = self._spans.pile(self.context.storage)
            self.context.storage.others = [self._pile]
        return self._pile

    def _absorb(self) -> Iterator[None]:
        """Move all that is kept row by row to the pile."""
        for rows in (self.give_up(), map(self._held, self.unsorted.drain())):
            while some := list(islice(rows, _ROWS_AT_ONCE)):
                self._open_pile().add(self._spans.table(some))
                yield from self._pause()

    def _held(self, row: Row) -> Held:
        time, number, slot, _, data, extra = row
        if type(data) is list:
            return slot, data, *self.span_of(time, extra[1]), number
        if data is None:
            data = self.values_of(row) if self._window.aggregates.columns else ()
        return slot, self._add(self._start(), data), *self.span_of(time, time), number

    def _unpile(self, mark: float) -> Iterator[None]:
        pile, sorts = self._open_pile(), self._window.sorts
        if self._window.takes_columns:
            yield from self._absorb()
        while pile:
            for slot, totals, start, end, number in self._spans.held(pile.pop(), in_order=True):
                row = start, number, slot, (), totals, (1, end - self._size)
                try:
                    self.unsorted.push(row) if sorts and start >= mark else self.accept(row, mark)
                except Exception as error:
                    self._fail(row, error)
            self.context.storage.fit()
            yield from self._pause()

    def _pause(self) -> Iterator[None]:
        if self.context.clock() > self.context.deadline:
            yield

    def _record_of(self, row: Row) -> Any:
        """A subtotal is dated by its pane, which would hide how late it is."""
        return super()._record_of((row[5][1], *row[1:]) if type(row[5]) is tuple else row)
