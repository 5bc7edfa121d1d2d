"""Each event with the row that a changing table had for its key at its time."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from msgspec.structs import replace

from snet.engine.keyed import Emitted, Lane, Moment
from snet.engine.machine import Context
from snet.model.errors import ProgramError, brief
from snet.model.keys import keyed_name
from snet.model.net import Key, Net
from snet.model.patterns import Record
from snet.model.units import Duration
from snet.state.sides import Side, TimedTwoSided, are_equal, sides_of, time_of_either
from snet.state.timed import Late, Row, Timing
from snet.state.timed_lane import TimedLane, Timer
from snet.state.times import SECOND, Time

if TYPE_CHECKING:
    from snet.state.sorting.matching import Matcher

# A row that has been replaced stays this long, for events that come behind the watermark.
_HISTORY = 60 * SECOND


class AsOf(TimedTwoSided):
    """The left side is the events, and the right side the table."""

    kind = "asof"

    def __init__(self, events: Side, table: Side, name: str, timing: Timing) -> None:
        self.use_sides(events, table, name)
        # An event has no length. This gives a live input a second to be out of order.
        super().__init__(timing, SECOND)
        self.holds_results = self.time is not None

    def in_job(self, *job: Any, **place: Any) -> Self:
        bound = super().in_job(*job, **place)
        rules = bound.rules
        if rules.is_live and rules.lateness is not None and not (rules.by_arrival or rules.follows):
            # An event must not wait for the next one, so its wait also passes by the wall clock.
            bound.rules = replace(rules, leader=self.left.name, idle=rules.idle or 0.0, span=rules.grain)
        return bound

    def lane(self, context: Context) -> Lane:
        return _AsOfLane(self, context)


_TIMES, _ROWS, _ANSWERED = range(3)


class _AsOfLane(TimedLane):
    """`versions` has each slot's times and rows in the order of time, and the latest event that it answered.

    An event waits as a timer until the watermark has passed its time.
    """

    def __init__(self, asof: AsOf, context: Context) -> None:
        super().__init__(asof, context)
        self._asof = asof
        self._pair, self._events, self._keeps_lone = asof.pair, asof.left.name, asof.left.alone
        self._by_arrival = asof.time is None
        self._may_be_late = asof.rules.lateness is not None and not self._by_arrival
        self._history = _HISTORY if self._may_be_late else 0
        # The wall clock releases events, but neither forgets rows nor closes later steps' windows.
        self._firm = math.inf
        self.versions = self.by_slot = context.store("versions")
        self.sweeps = context.timers("sweeps")

    def consume(self, part: Any, moment: Moment, emitted: Emitted) -> Iterator[None]:
        assert moment.marks
        self._firm = moment.marks.firm
        return super().consume(part, moment, emitted)

    def matcher(self) -> Matcher:
        from snet.state.sorting.matching import AsOfMatcher

        return AsOfMatcher(self._asof, self.context.storage.budget)

    def accept(self, row: Row, mark: float) -> Sequence[Record] | None:
        time, number, slot, path, _, record = row
        if record["source"] != self._events:
            return () if self._add_version(time, number, slot, record) else None
        event = (time + 1, number, slot, path, record)
        if time >= mark and not self._by_arrival:
            self.timers.push(event)
            return ()
        if entry := self.versions[slot]:
            times = entry[_TIMES]
            following = bisect_right(times, time)
            if following < len(times) and times[following] + self._history <= min(mark, self._firm):
                return None
        return [result] if (result := self.close(event)) else ()

    def _add_version(self, time: int, number: int, slot: Any, row: Record) -> bool:
        """False if an event has missed it. It counts for the events to come all the same."""
        if (entry := self.versions[slot]) is None or self._by_arrival:
            self.versions[slot] = [[time], [row], -math.inf]
            return True
        times, rows, answered = entry
        index = bisect_right(times, time)
        if index and times[index - 1] == time:
            if are_equal(rows[index - 1], row):
                return True
            rows[index - 1] = row
        else:
            times.insert(index, time)
            rows.insert(index, row)
            if len(times) > 1:
                self.sweeps.push((times[max(index, 1)] + self._history, number, slot))
        return bool(time > answered)

    def close(self, timer: Timer) -> Record | None:
        end, _, slot, path, event = timer
        row = None
        if entry := self.versions[slot]:
            if index := bisect_right(entry[_TIMES], end - 1):
                row = entry[_ROWS][index - 1]
            if end > entry[_ANSWERED]:
                entry[_ANSWERED] = end - 1
        elif self._may_be_late:
            self.versions[slot] = [[], [], end - 1]
        if row is None and not self._keeps_lone:
            return None
        return self._pair(slot[1] if path else slot, event, row)

    def tidy(self, mark: float) -> None:
        mark = min(mark, self._firm)
        for _, _, slot in self.sweeps.pop_due(mark):
            times, rows, _ = self.versions[slot]
            if (current := bisect_right(times, mark - self._history) - 1) > 0:
                del times[:current], rows[:current]

    def held_back(self, mark: float) -> tuple[float, float]:
        mark = min(mark, self._firm)
        return mark, mark


def asof(
    events: str = "event",
    table: str = "table",
    *,
    key: Key | Mapping[str, Key],
    time: Time | Mapping[str, Key],
    how: Literal["left", "inner"] = "left",
    time_unit: str | None = None,
    lateness: Duration | None = None,
    late: Late | None = None,
    idle: Duration | None = None,
    max_jump: Duration | None = None,
    name: str | None = None,
) -> Net:
    """Pair each event with the table's row for its key as of its time: the latest that is not dated after it.

    A result has the key, and the event and the row under the names of their sources. Of two rows with the
    same key and time, the one that comes later counts. Rows that have been replaced are forgotten. A result
    that a stop brings out before its time has `"partial": True`. The options that are not listed here are
    those of `snet.window`.

    :param events: The name in `lpel.merge` of the source whose records are looked up.
    :param table: The name of the source whose records are rows. Each replaces its key's row from its time on.
    :param key: A label, a tuple of labels or a function of the record, or a dict of those by source name.
    :param time: A label, a function of the record, or a dict of those by source name. With `snet.ARRIVAL`,
        each event goes on at once, with the row that arrived last.
    :param how: With "left", an event that has no row is emitted with None. With "inner" it is dropped.
    :param lateness: How long an event waits for rows that are out of order. By default an input that ends may
        be in any order, and a live one gets a second. Once a live input has caught up, the wait also passes
        by the wall clock, so neither a quiet table nor a pause in the events holds results back.
    :param late: What becomes of a row that an earlier result has missed, and of an event whose row was
        replaced over a minute before the watermark. By default each is a bad record. Later events still get
        a late row.
    :param idle: How much longer than `lateness` events wait when both sources are silent.
    """
    if how not in ("left", "inner"):
        raise ProgramError(f"how must be 'left' or 'inner', not {brief(how)}")
    sides = sides_of((events, table), key, time, (0, 0), (how == "left", False))
    timing = Timing(time_of_either(*sides), time_unit, lateness, late, idle, max_jump, (events, table))
    return AsOf(*sides, name or keyed_name(f"{events} as of {table}", sides[0].key), timing)
