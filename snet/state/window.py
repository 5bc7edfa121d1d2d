"""Windows: aggregates over a stretch of each key's records."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappush
from typing import Any

from msgspec import Struct

from snet.engine.codegen import Path
from snet.engine.keyed import Lane, Partition, Row
from snet.engine.machine import Context
from snet.model.errors import BoxError, ProgramError, Refusal
from snet.model.keys import key_fields, key_outputs, keyed_name
from snet.model.net import Key, Net, checked_key
from snet.model.patterns import Record
from snet.model.units import Duration
from snet.state.aggregates import Aggregate, Aggregates, Totals, collect, require_options
from snet.state.count_window import CountWindow
from snet.state.shapes import Counted, Fixed, Session, Shape, tumbling
from snet.state.timed import Late, Outputs, Timed, TimedLane, Timing
from snet.state.times import Time


class Window(Timed):
    kind = "window"

    def __init__(
        self, size: int, key: Key | None, aggregates: Mapping[str, Aggregate], name: str, timing: Timing
    ) -> None:
        self.key = key
        self.name = name
        super().__init__(timing, size)
        taken = [*key_outputs(key), "start", "end", *(["late"] if self.late == "emit" else [])]
        self.aggregates = Aggregates(aggregates, "snet.window", taken)

    def needs(self, record: Record) -> Iterable[str]:
        return (*super().needs(record), *self.aggregates.labels)

    def settings(self) -> object:
        return super().settings(), self.aggregates.settings()

    def read(self, batch: Partition) -> None:
        self.aggregates.read(self, batch, keep_records=self.late != "count")


class FixedWindow(Window):
    def __init__(self, shape: Fixed, *window: Any) -> None:
        super().__init__(shape.size, *window)
        self.every = shape.every
        try:
            self.origin = self.scale.read(shape.origin)
        except Refusal as refusal:
            raise ProgramError(f"the origin of {self.title}: {refusal}") from None

    def settings(self) -> object:
        return super().settings(), self.every, self.origin

    def horizon(self, time: int) -> int:
        return time - (time - self.origin) % self.every + self.duration

    def lane(self, context: Context) -> Lane:
        return _FixedLane(self, context)


class SessionWindow(Window):
    def __init__(self, shape: Session, *window: Any) -> None:
        super().__init__(shape.gap, *window)
        for name, aggregate in self.aggregates.named.items():
            if aggregate.merge is None:
                raise ProgramError(
                    f"{self.title} needs merge= in the aggregate {name!r}: "
                    "a record that comes out of order can join two sessions into one"
                )

    def lane(self, context: Context) -> Lane:
        return _SessionLane(self, context)


class _Open(Struct, eq=False):
    slot: Hashable
    path: Path
    key: Any
    start: int
    end: int
    opened: int
    totals: Totals
    # A session that has become part of another.
    merged: bool = False


class _WindowLane(TimedLane[_Open]):
    def __init__(self, window: Window, context: Context) -> None:
        super().__init__(window, context)
        self._window = window
        self._size = window.duration
        self._add = window.aggregates.compile()
        self._entries = self.store.entries
        self._bounds: tuple[int, int, Record] = (0, 0, {})

    def _open(self, row: Row, start: int, number: int) -> _Open:
        """A window that holds this record. If adding it fails, none is opened."""
        slot, path, key, values, _ = row
        totals = self._add(self._window.aggregates.start(), values)
        window = _Open(slot, path, key, start, start + self._size, number, totals)
        heappush(self.due, (window.end, number, window))
        return window

    def _result(self, closed: _Open) -> Outputs:
        window = self._window
        # Fixed windows close for many keys at once, with the same bounds.
        start, end, bounds = self._bounds
        if start != closed.start or end != closed.end:
            start, end, write = closed.start, closed.end, window.scale.write
            bounds = {"start": write(start, self.sample), "end": write(end, self.sample)}
            self._bounds = start, end, bounds
        result = key_fields(window.key, closed.key) | bounds
        try:
            return [(closed.path, window.aggregates.finish(window, result, closed.totals))]
        except BoxError as error:
            self.context.reject(error)
            return ()


class _FixedLane(_WindowLane):
    """Windows are filed under (slot, end)."""

    def __init__(self, window: FixedWindow, context: Context) -> None:
        super().__init__(window, context)
        self._every = window.every
        self._origin = window.origin

    def accept(self, number: int, time: int, mark: float, row: Row) -> Outputs | None:
        slot, _, _, values, _ = row
        every, windows = self._every, self._entries
        end = time - (time - self._origin) % every + self._size
        place = self.store.latest = (slot, end)
        while end > mark:
            window = windows.get(place)
            if window is None:
                windows[place] = self._open(row, end - self._size, number)
            else:
                self._add(window.totals, values)
            end -= every
            if end <= time:
                return ()
            place = (slot, end)
        return None

    def close(self, end: int, opened: int, window: _Open) -> Outputs:
        del self._entries[window.slot, end]
        return self._result(window)


@dataclass(slots=True)
class _Sessions:
    """One slot's sessions in the order of time. Those before `head` have closed, and go in bulk."""

    starts: list[int] = field(default_factory=list)
    sessions: list[_Open] = field(default_factory=list)
    head: int = 0


class _SessionLane(_WindowLane):
    """A session ends a gap after its last record.

    For a gap more, a record might still have belonged to it, so its end is remembered that long. Such ends
    are written to `_recent`, move to `_earlier` all at once, and are then forgotten all at once.
    """

    remembers = (*TimedLane.remembers, "_recent", "_earlier", "_moved_at")

    def __init__(self, window: SessionWindow, context: Context) -> None:
        super().__init__(window, context)
        self._recent: dict[Hashable, int] = {}
        self._earlier: dict[Hashable, int] = {}
        self._moved_at = -math.inf

    def tidy(self, mark: float) -> None:
        if mark >= self._moved_at + self._size:
            self._earlier, self._recent, self._moved_at = self._recent, {}, mark

    def reopen(self, mark: float) -> None:
        self._recent = {slot: end for slot, end in (self._earlier | self._recent).items() if end <= mark}
        self._earlier, self._moved_at = {}, mark

    def accept(self, number: int, time: int, mark: float, row: Row) -> Outputs | None:
        slot, end = row[0], time + self._size
        queue: _Sessions = self._entries.get(slot) or _Sessions()
        starts = queue.starts
        after = bisect_right(starts, time, queue.head)
        reaches_next = after < len(starts) and starts[after] < end
        if after > queue.head and time < (session := queue.sessions[after - 1]).end:
            if reaches_next:
                # Added apart, so that a record which fails joins no sessions.
                aggregates = self._window.aggregates
                own = self._add(aggregates.start(), row[3])
                session = self._merge(queue, after)
                session.totals = aggregates.merge(session.totals, own)
            else:
                self._add(session.totals, row[3])
                if end > session.end:
                    session.end = end
        elif end <= mark or time < self._recent.get(slot, self._earlier.get(slot, time)):
            return None
        else:
            session = self._open(row, time, number)
            starts.insert(after, time)
            queue.sessions.insert(after, session)
            self._entries[slot] = queue
            if reaches_next:
                self._merge(queue, after + 1)
        self.store.latest = slot
        return ()

    def _merge(self, queue: _Sessions, second: int) -> _Open:
        left, right = queue.sessions[second - 1 : second + 1]
        older, newer = (left, right) if left.opened < right.opened else (right, left)
        older.start, older.end = left.start, right.end
        older.totals = self._window.aggregates.merge(older.totals, newer.totals)
        newer.merged, newer.totals = True, []
        queue.sessions[second - 1] = older
        del queue.sessions[second], queue.starts[second]
        return older

    def close(self, end: int, opened: int, session: _Open) -> Outputs:
        if session.merged:
            return ()
        if session.end > end:
            # It has grown. Moving it in the heap only now saves doing so for each record.
            heappush(self.due, (session.end, opened, session))
            return ()
        queue: _Sessions = self._entries[session.slot]
        queue.head += 1
        if queue.head == len(queue.starts):
            del self._entries[session.slot]
        elif 4 * queue.head > len(queue.starts):
            del queue.starts[: queue.head], queue.sessions[: queue.head]
            queue.head = 0
        self._recent[session.slot] = end
        return self._result(session)


def window(
    shape: Shape | Duration,
    /,
    key: Key | None = None,
    *,
    time: Time | None = None,
    time_unit: str = "s",
    lateness: Duration = 0,
    late: Late = "count",
    idle: Duration | None = "1s",
    max_jump: Duration | None = None,
    sources: Sequence[str] | None = None,
    name: str | None = None,
    **aggregates: Aggregate,
) -> Net:
    """Emit a record for each key and window: the key, `start`, `end` and the aggregates.

    `shape` is `snet.tumbling`, `sliding`, `session` or `counted`; a duration alone means tumbling. Without
    aggregates, the window's records are listed under `records`.

    `time` is a label, a function of the record, or `snet.ARRIVAL`. A window closes when the times have
    passed its end by `lateness`. A record that belongs to a closed window is counted as late; with
    `late="emit"` it is also passed on, marked `"late": True`. Once a live source has been silent for `idle`,
    its time runs on at the wall's rate. A time more than `max_jump` ahead (100 window sizes) is not trusted
    until the next record confirms it. `sources` names the merged sources to wait for, if not all.
    """
    timing = Timing(time, time_unit, lateness, late, idle, max_jump, sources)
    require_options("snet.window", key=key, name=name, **vars(timing))
    shape = shape if isinstance(shape, Fixed | Session | Counted) else tumbling(shape)
    key = None if key is None else checked_key(key)
    name = name or keyed_name(shape.name, key)
    aggregates = aggregates or {"records": collect()}
    if isinstance(shape, Fixed):
        return FixedWindow(shape, key, aggregates, name, timing)
    if isinstance(shape, Session):
        return SessionWindow(shape, key, aggregates, name, timing)
    if time is not None or lateness:
        raise ProgramError(f"window {name!r} counts records as they come, so it takes no time= or lateness=")
    return CountWindow(shape, key, aggregates, name)
