"""Aggregation over every so many records of a key."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from snet.engine.keyed import Emitted, Lane, Moment, Partition, Rank, Row
from snet.engine.machine import Context
from snet.model.net import Key
from snet.state.aggregates import Aggregate, AggregatesChange
from snet.state.fold import Aggregating
from snet.state.shapes import Counted
from snet.state.timed import PARTIAL


class CountWindow(Aggregating):
    kind = "window"

    def __init__(
        self, shape: Counted, key: Key | None, aggregates: Mapping[str, Aggregate], name: str
    ) -> None:
        super().__init__(key, aggregates, name)
        self.shape = shape

    def settings(self) -> object:
        return super().settings(), self.shape.size, self.shape.every

    def lane(self, context: Context) -> Lane:
        return _CountLane(self, context)


# A window: the turn and position of its first record, its path and key, its totals, and its records so far.
_Window = list[Any]
_TOTALS, _COUNT = 4, 5


class _CountLane(Lane):
    """Each key has a list of open windows, the oldest first."""

    def __init__(self, window: CountWindow, context: Context) -> None:
        self._window = window
        self._context = context
        self._store = context.store("windows")
        self._add = window.aggregates.compile()

    def change_aggregates(self, change: AggregatesChange) -> None:
        def changed(windows: list[_Window]) -> list[_Window]:
            return [[*w[:_TOTALS], change.totals(w[_TOTALS]), w[_COUNT]] for w in windows]

        self._store.rewrite(changed)

    def consume(self, part: Partition, moment: Moment, emitted: Emitted) -> Iterator[None]:
        context = self._context
        self._store.prefetch(part.slots())
        for position, row in zip(part.positions, part.rows(), strict=True):
            if context.is_poison and (yield from context.is_poison(row[-1])):
                continue
            self._store.latest = row[0]
            try:
                full = self._accept(moment.turn, position, row)
            except (Exception, SystemExit) as error:
                context.reject(self._window.failure(row[-1], error))
                continue
            if full:
                self._emit((position,), full, emitted)
            if context.clock() > context.deadline:
                yield
        if moment.ends:
            for batch in self._store.drain(lambda items: [tuple(w) for _, windows in items for w in windows]):
                for window in batch:
                    before = len(emitted.records)
                    self._emit((part.size, window[:2]), window, emitted)
                    if moment.stopped and len(emitted.records) > before:
                        emitted.records[-1][PARTIAL] = True
                    if context.clock() > context.deadline:
                        yield
                if context.clock() > context.deadline:
                    yield

    def _accept(self, turn: int, position: int, row: Row) -> _Window | None:
        """Add a record, and return the window that it completes."""
        slot, path, key, values, _ = row
        windows: list[_Window] = self._store[slot] or []
        for window in windows:
            self._add(window[_TOTALS], values)
            window[_COUNT] += 1
        if not windows or windows[-1][_COUNT] > self._window.shape.every:
            windows.append([turn, position, path, key, self._add(self._window.aggregates.start(), values), 1])
            self._store[slot] = windows
        if windows[0][_COUNT] < self._window.shape.size:
            return None
        if len(windows) == 1:
            del self._store[slot]
        return windows.pop(0)

    def _emit(self, rank: Rank, window: _Window, emitted: Emitted) -> None:
        _, _, path, key, totals, _ = window
        self._window.emit(rank, path, key, totals, emitted, self._context)
