"""A user's functions with a state and timers for each key."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from snet.engine.codegen import Path
from snet.engine.keyed import Lane, in_strides
from snet.engine.machine import Context
from snet.model.errors import ProgramError, Refusal, blame, brief
from snet.model.keys import keyed_name
from snet.model.labels import NONE, Labels, labels_read
from snet.model.net import Key, Net, checked_key
from snet.model.patterns import Record, name_of
from snet.model.units import Duration
from snet.model.zoned import unpinned
from snet.state.aggregates import maker_of
from snet.state.alarms import Alarmed, AlarmedLane
from snet.state.stateful import state_and_outputs
from snet.state.timed import Late, Row, Timing
from snet.state.timed_lane import Timer as Queued
from snet.state.times import SECOND, Scale, Time, span
from snet.steps.box import require_function

# Timers have no one length. This stands in for it, and gives a live input a second to be out of order.
_DURATION = 10 * SECOND


class Timer(NamedTuple):
    """A timer of `snet.process` that has fired."""

    #: The key that it was set for.
    key: Any
    #: The time that it was set for, written as the records' times are.
    time: Any
    #: The name that it was set under.
    name: Hashable


class Timers:
    """The timers of one key in `snet.process`, for use during one call of your function.

    A key has at most one timer of each name, so setting it again moves it. If your function raises an
    error, none of its changes to timers count.
    """

    __slots__ = ("_changes", "_form", "_now", "_scale")

    def __init__(self, now: int, scale: Scale, form: str) -> None:
        self._now, self._scale, self._form = now, scale, form
        self._changes: dict[Hashable, int | None] = {}

    @property
    def now(self) -> Any:
        """The time of the record or timer at hand. By the wall clock, the present in seconds."""
        return self._scale.write(self._now, self._form)

    def after(self, delay: Duration, name: Hashable = "") -> None:
        """Set the timer `name` for so long after `now`."""
        self._changes[name] = self._now + _delay(delay)

    def at(self, time: Any, name: Hashable = "") -> None:
        """Set the timer `name` for a number, datetime or ISO text. One that is in the past fires next."""
        self._changes[name] = self._scale.read(time)

    def cancel(self, name: Hashable = "") -> None:
        """Remove the timer `name`, if it is set."""
        self._changes[name] = None


@lru_cache(64, typed=True)
def _delay(delay: Duration) -> int:
    try:
        return span(delay, "a timer's delay", zero=True)
    except ProgramError as error:
        # It may have come from a record, which can then be set aside.
        raise Refusal(f"cannot set a timer: {error}") from None


OnRecord = Callable[[Any, Record, Timers], tuple[Any, Any]]
OnTimer = Callable[[Any, Timer, Timers], tuple[Any, Any]]


class Process(Alarmed):
    kind = "process"

    def __init__(
        self,
        functions: tuple[OnRecord, OnTimer],
        key: Key | None,
        initial: Any,
        name: str,
        timing: Timing,
        *,
        fires_at_end: bool,
    ) -> None:
        self.function, self.on_timer = functions
        self.key = key
        self.name = name
        self.fires_at_end = fires_at_end
        self._initial = maker_of(initial)
        super().__init__(timing, _DURATION)

    def needed_labels(self, later: Labels) -> Labels:
        return self.own_labels(later) | labels_read(self.function, 1)

    def lane(self, context: Context) -> Lane:
        return _ProcessLane(self, self._initial, context)


# A timer: when it fires, the time that it was set for, and its item in the queue by time and number.
_DUE, _TIME, _QUEUED, _NUMBER = range(4)


class _ProcessLane(AlarmedLane):
    """`states` has each slot's state, its timers by name, and a count of those that it has queued.

    A timer that is put off stays where it is in the queue, and moves only when that time comes. So a key
    that sets one with every record costs the queue next to nothing.
    """

    def __init__(self, process: Process, initial: Callable[[], Any], context: Context) -> None:
        super().__init__(process, context)
        self._process, self._initial = process, initial
        self.states = self.by_slot = context.store("states")
        # To write a timer's time takes as long as all else that is done for it.
        self._reads_timer = labels_read(process.on_timer, 1) != NONE
        # One serves all records and one all timers, since they are for use during one call.
        self._timers, self._fired = (Timers(0, process.scale, self.form) for _ in range(2))

    def accept(self, row: Row, mark: float) -> Iterable[Record] | None:
        time, number, slot, path, _, record = row
        if self.by_arrival:
            time = self.latest
        elif time < mark:
            return None
        entry, timers = self.states[slot], self._timers
        timers._now, timers._form = time, self.form
        if timers._changes:
            timers._changes = {}
        state = self._initial() if entry is None or entry[0] is None else entry[0]
        state, outputs = _state_and_list(self._process.function(state, record, timers), record)
        if entry is not None:
            entry[0] = state
        if timers._changes or (entry is None) is not (state is None):
            self._keep(entry or [state, {}, 0], timers._changes, time, number, slot, path)
        return outputs

    @property
    def borrows_records(self) -> bool:
        return labels_read(self._process.function, 1).is_finite and not self.context.is_poison

    def accept_sorted(self, rows: Iterator[Row], count: int, *, closes: bool) -> Iterator[None]:
        if self.context.is_poison or not closes:
            return super().accept_sorted(rows, count, closes=closes)
        return self._accept_between_timers(rows, count)

    def _accept_between_timers(self, rows: Iterator[Row], count: int) -> Iterator[None]:
        """What `accept` does, for many. A record that only changes its key's state costs no call of ours."""
        context, states, timers, emitted = self.context, self.states, self._timers, self._emitted
        function, initial, recent = self._process.function, self._initial, states.recent
        timers._form, changes, keep, (pushed, read) = (
            self.form,
            timers._changes,
            self._keep,
            self.timers.fronts,
        )
        changes.clear()
        due, position, stop = self.timers.first, -1, -math.inf
        for stride in in_strides(rows, count, context.clock):
            elsewhere = states.elsewhere
            for time, number, slot, path, _, record in stride:
                if time >= due:
                    yield from self._close_until(time)
                    due = pushed[0][0] if pushed and not read else self.timers.first
                    elsewhere = states.elsewhere
                if (entry := recent(slot)) is None and slot in elsewhere:
                    entry = states[slot]
                timers._now = time
                try:
                    if entry is None or (state := entry[0]) is None:
                        state = initial()
                    result = function(state, record, timers)
                    if type(result) is tuple and len(result) == 2 and result[1] is None:
                        state, outputs = result
                    else:
                        state, outputs = _state_and_list(result, record)
                except (Exception, SystemExit) as error:
                    changes.clear()
                    self._fail((time, number, slot, path, None, record.copy()), error)
                    continue
                if entry is not None:
                    entry[0] = state
                if changes or (entry is None) is not (state is None):
                    keep(entry or [state, {}, 0], changes, time, number, slot, path)
                    changes.clear()
                    if pushed and pushed[0][0] < due:
                        due = pushed[0][0]
                if not outputs:
                    continue
                if time >= stop:
                    position, stop = self._passing(time)
                for output in outputs:
                    emitted.add((position, 0, time, 1, number), path, output)
                    if len(outputs) > 1 and context.clock() > context.deadline:
                        yield
                        elsewhere = states.elsewhere
            if context.clock() > context.deadline:
                yield

    def close(self, queued: Queued) -> Record | None:
        due, number, slot, path, name = queued
        entry = self.states[slot]
        if entry is None or (timer := entry[1].get(name)) is None or timer[_NUMBER] != number:
            return None
        if timer[_DUE] > due:
            timer[_QUEUED] = timer[_DUE]
            self.timers.push((timer[_DUE], *queued[1:]))
            return None
        del entry[1][name]
        outputs: Sequence[Record] = ()
        changes = self._fired._changes
        changes.clear()
        if due <= self.reached or (self._process.fires_at_end and not self.is_stopped):
            outputs = self._fire(entry, timer, slot, path, name)
        if changes and due > self.reached:
            # Or a timer that sets itself again would keep the job from ending.
            changes = {other: None for other, time in changes.items() if time is None}
        if changes:
            self._keep(entry, changes, due, number[0], slot, path)
        elif entry[0] is None and not entry[1]:
            del self.states[slot]
        for output in outputs[:-1]:
            self._emit_closed(queued, output)
        return outputs[-1] if outputs else None

    def _fire(
        self, entry: list[Any], timer: list[Any], slot: Any, path: Path, name: Hashable
    ) -> list[Record]:
        process, due, time, timers = self._process, timer[_DUE], timer[_TIME], self._fired
        now = time if time == due else due - 1
        # By the wall clock, a timer that repeats does not make up for the times that it has missed.
        timers._now, timers._form = max(now, self.latest) if self.by_arrival else now, self.form
        fired: Any = None
        if self._reads_timer:
            fired = Timer(unpinned(slot[1] if path else slot), process.scale.write(time, self.form), name)
        try:
            result = process.on_timer(self._initial() if entry[0] is None else entry[0], fired, timers)
            entry[0], outputs = _state_and_list(result, {})
            return outputs
        except (Exception, SystemExit) as error:
            timers._changes.clear()
            shown = self.key_of(slot, path) | {"timer": name, "time": process.scale.write(time, self.form)}
            self.context.reject(blame(f"{process.title}, on a timer,", process.name, shown, error))
            return []

    def _keep(
        self,
        entry: list[Any],
        changes: dict[Hashable, int | None],
        now: int,
        cause: int,
        slot: Any,
        path: Path,
    ) -> None:
        """`cause` is the number of the record that has led to the changes."""
        timers = entry[1]
        for name, time in changes.items():
            if time is None:
                timers.pop(name, None)
                continue
            due = time if time > now else now + 1
            if (timer := timers.get(name)) is not None and timer[_QUEUED] <= due:
                timer[_DUE], timer[_TIME] = due, time
                continue
            entry[2] += 1
            timers[name] = [due, time, due, (cause, entry[2])]
            self.timers.push((due, (cause, entry[2]), slot, path, name))
        if timers or entry[0] is not None:
            self.states[slot] = entry
        else:
            self.states.pop(slot, None)


def _state_and_list(result: Any, record: Record) -> tuple[Any, list[Record]]:
    if type(result) is tuple and len(result) == 2 and result[1] is None:
        return result[0], []
    state, outputs = state_and_outputs(result, record)
    # A generator may set timers as it goes.
    return state, outputs if type(outputs) is list else list(outputs)


def process(
    on_record: OnRecord,
    key: Key | None = None,
    initial: Any = None,
    *,
    on_timer: OnTimer,
    time: Time,
    at_end: Literal["fire", "drop"] = "fire",
    time_unit: str | None = None,
    lateness: Duration | None = None,
    late: Late | None = None,
    idle: Duration | None = None,
    max_jump: Duration | None = None,
    sources: Sequence[str] | None = None,
    name: str | None = None,
) -> Net:
    """Keep a state for each key, as `snet.stateful` does, and timers that call you back.

    In event time, a key's records and timers come in the order of their times, each once the watermark has
    passed it. A timer comes before a record of the same time. A stop fires no timer before its time, and a
    checkpoint keeps them all. The options that are not listed here are those of `snet.window`.

    :param on_record: `on_record(state, record, timers)` returns `(state, output)`. The output is a record,
        None, or several records. `timers` is the key's `snet.Timers`. A state of None forgets the state, but
        cancels no timer.
    :param key: A label, a tuple of labels or a function of the record. Without it all records share a state.
    :param initial: A key starts from a copy of this, or from `initial()` if it is a function.
    :param on_timer: `on_timer(state, timer, timers)` returns the same. `timer` is a `snet.Timer`.
    :param time: A label or a function of the record for event time, or `snet.ARRIVAL` for the wall clock.
    :param at_end: What becomes of timers that lie beyond the last record when the input ends. With "fire"
        they fire in order, but cannot set further ones. With "drop" they never fire.
    :param lateness: How long a record waits for earlier ones that are out of order. By default an input that
        ends may be in any order, and a live one gets a second. A record behind the watermark is late.
    :param idle: Once a live input has been silent this long, event time runs on by the wall clock.
    """
    require_function(on_record, "snet.process", returns=True)
    require_function(on_timer, "on_timer=", returns=True)
    if at_end not in ("fire", "drop"):
        raise ProgramError(f"at_end must be 'fire' or 'drop', not {brief(at_end)}")
    key = None if key is None else checked_key(key)
    timing = Timing(time, time_unit, lateness, late, idle, max_jump, sources)
    name = name or keyed_name(name_of(on_record), key)
    return Process((on_record, on_timer), key, initial, name, timing, fires_at_end=at_end == "fire")
