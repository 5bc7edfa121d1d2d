"""Joins: pairs of records from two merged sources that have the same key and are close in time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import TYPE_CHECKING, Literal

from snet.engine.keyed import Lane
from snet.engine.machine import Context
from snet.model.errors import ProgramError
from snet.model.keys import keyed_name
from snet.model.net import Key, Net
from snet.model.patterns import Record
from snet.model.units import Duration
from snet.state.sides import Side, TimedTwoSided, sides_of, time_of_either
from snet.state.timed import Late, Row, Timing
from snet.state.timed_lane import TimedLane, Timer
from snet.state.times import ARRIVAL, Time, span
from snet.state.unbounded_join import UnboundedJoin

if TYPE_CHECKING:
    from snet.state.sorting.matching import Matcher

How = Literal["inner", "left", "right", "outer"]

# Whether a record of the left side, and one of the right, is emitted alone if it finds no partner.
_ALONE = {"inner": (False, False), "left": (True, False), "right": (False, True), "outer": (True, True)}


class Join(TimedTwoSided):
    kind = "join"

    def __init__(self, left: Side, right: Side, name: str, timing: Timing) -> None:
        self.use_sides(left, right, name)
        # The span includes its bounds, so a record ends just after its reach.
        super().__init__(timing, max(left.reach, right.reach) + 1)

    def lane(self, context: Context) -> Lane:
        return _JoinLane(self, context)


class _JoinLane(TimedLane):
    """`records` has each slot's left times and records, its right times and records, and its next sweep.

    Only a record that may yet be emitted alone needs closing. The others are swept out in bulk. A record
    stays until any partner that it could have had is closed too. So the lists alone, which are in the order
    of time, can tell whether a record has missed a partner, or found one.
    """

    def __init__(self, join: Join, context: Context) -> None:
        super().__init__(join, context)
        self._join = join
        self._left, self._right, self._result = join.left, join.right, join.pair
        self._kept_for = join.left.reach + join.right.reach + 1
        self.records = self.by_slot = context.store("records")
        self.sweeps = context.timers("sweeps")

    def matcher(self) -> Matcher:
        from snet.state.sorting.matching import JoinMatcher

        return JoinMatcher(self._join, self.context.storage.budget)

    def accept(self, row: Row, mark: float) -> Iterable[Record] | None:
        time, number, slot, path, _, record = row
        entry = self.records[slot] or [[], [], [], [], None]
        if is_left := record["source"] == self._left.name:
            side, other = self._left, self._right
            times, records, other_times, others, sweep = entry
        else:
            side, other = self._right, self._left
            other_times, others, times, records, sweep = entry
        latest = time + side.reach
        first = stop = 0
        if other_times:
            first = bisect_left(other_times, time - other.reach)
            stop = bisect_right(other_times, latest, first)
        if time < mark and (latest < mark or (first < stop and other_times[first] + other.reach < mark)):
            return None
        if times and time < times[-1]:
            index = bisect_right(times, time)
            times.insert(index, time)
            records.insert(index, record)
        else:
            times.append(time)
            records.append(record)
        if sweep is None:
            self.records[slot] = entry
        if sweep is None or time + 2 * self._kept_for < sweep:
            entry[4] = time + self._kept_for
            self.sweeps.push((entry[4], number, slot))
        if first == stop:
            if side.alone:
                self.timers.push((latest + 1, number, slot, path, record))
            return ()
        key = slot[1] if path else slot  # type: ignore[index]
        if stop == first + 1:
            left, right = (record, others[first]) if is_left else (others[first], record)
            return [self._result(key, left, right)]
        if is_left:
            return map(self._result, repeat(key), repeat(record), others[first:stop])
        return map(self._result, repeat(key), others[first:stop], repeat(record))

    def close(self, timer: Timer) -> Record | None:
        end, _, slot, path, record = timer
        is_left = record["source"] == self._left.name
        other_times = self.records[slot][2 if is_left else 0]
        first = bisect_left(other_times, end - self._kept_for)
        if first < len(other_times) and other_times[first] < end:
            return None
        key = slot[1] if path else slot
        return self._result(key, record, None) if is_left else self._result(key, None, record)

    def tidy(self, mark: float) -> None:
        oldest = mark - self._kept_for + 1
        for time, number, slot in self.sweeps.pop_due(mark):
            if (entry := self.records[slot]) is None or entry[4] != time:
                continue
            left_times, lefts, right_times, rights, _ = entry
            left, right = bisect_left(left_times, oldest), bisect_left(right_times, oldest)
            if left == len(lefts) and right == len(rights):
                del self.records[slot]
                continue
            del left_times[:left], lefts[:left], right_times[:right], rights[:right]
            entry[4] = max(int(mark), min(left_times[:1] + right_times[:1])) + self._kept_for
            self.sweeps.push((entry[4], number, slot))

    def held_back(self, mark: float) -> tuple[float, float]:
        earliest = mark - max(self._left.reach, self._right.reach)
        return earliest, earliest


def join(
    left: str = "left",
    right: str = "right",
    *,
    key: Key | Mapping[str, Key],
    time: Time | Mapping[str, Key] | None = None,
    within: Duration | tuple[Duration, Duration] | None = None,
    how: How = "inner",
    time_unit: str | None = None,
    lateness: Duration | None = None,
    late: Late | None = None,
    idle: Duration | None = None,
    max_jump: Duration | None = None,
    name: str | None = None,
) -> Net:
    """Pair the records of two merged sources that have the same key and are dated `within` of each other.

    A result has the key, and each record under the name of its source. A key that has a source's name is
    left out. The options that are not listed here are those of `snet.window`.

    :param left: The name of one source in `lpel.merge`.
    :param right: The name of the other.
    :param key: A label, a tuple of labels or a function of the record, or a dict of those by source name.
    :param time: A label, a function of the record, a dict of those by source name, or `snet.ARRIVAL`.
    :param within: A duration either way, or `(before, after)` the left record's time. Bounds are included.
        Without it there is no bound and no `time`: every record is kept, on disk if need be, and the time
        of one without a partner is up when the input ends.
    :param how: With "left", "right" or "outer", a record of that side which found no partner is emitted when
        its time is up, with None for the other. If a stop brings it out earlier, it has `"partial": True`.
    """
    if how not in _ALONE:
        raise ProgramError(f"how must be one of {', '.join(map(repr, _ALONE))}, not {how!r}")
    names = (left, right)
    if within is None:
        if any(option is not None for option in (time, time_unit, lateness, late, idle, max_jump)):
            raise ProgramError(
                "a join without within= pairs records however far apart they are, so it takes neither time= "
                "nor the options that go with it. Give within=, or leave those out."
            )
        sides = sides_of(names, key, ARRIVAL, (0, 0), _ALONE[how])
        return UnboundedJoin(*sides, name or keyed_name(f"{left} and {right}", sides[0].key))
    bounds = within if isinstance(within, tuple | list) else (within, within)
    if len(bounds) != 2:
        raise ProgramError(f"within is a duration or a pair (before, after), not {within!r}")
    reaches = [span(bound, "within", zero=True) for bound in reversed(bounds)]
    sides = sides_of(names, key, time, reaches, _ALONE[how])
    timing = Timing(time_of_either(*sides), time_unit, lateness, late, idle, max_jump, names)
    return Join(*sides, name or keyed_name(f"{left} and {right}", sides[0].key), timing)
