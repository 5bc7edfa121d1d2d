"""An alert for each key that has had no record for a while."""

from __future__ import annotations

import math
from collections.abc import Sequence

from snet.engine.keyed import Lane
from snet.engine.machine import Context
from snet.model.errors import ProgramError
from snet.model.keys import key_outputs, keyed_name
from snet.model.labels import ALL, Labels
from snet.model.net import Key, Net, checked_key
from snet.model.patterns import Record
from snet.model.units import Duration
from snet.state.alarms import Alarmed, AlarmedLane
from snet.state.timed import Late, Row, Timing
from snet.state.timed_lane import Timer
from snet.state.times import Time, span

_TIME, _RECORD, _ALERTED = range(3)


class Silence(Alarmed):
    kind = "silence"

    def __init__(self, duration: int, key: Key | None, name: str, timing: Timing) -> None:
        self.key = key
        self.name = name
        super().__init__(timing, duration)

    def needed_labels(self, later: Labels) -> Labels:
        # A last record that has no label would be taken for none by a test.
        return self.own_labels(later) | later.inside("last") if isinstance(self.time, str) else ALL

    def lane(self, context: Context) -> Lane:
        return _SilenceLane(self, context)


class _SilenceLane(AlarmedLane):
    """`heard` has each slot's last time and record, and the time of its last alert.

    After an alert the record is None. The rest stays for as long as a record might come that disproves it.
    """

    def __init__(self, silence: Silence, context: Context) -> None:
        super().__init__(silence, context)
        self._duration, self._scale = silence.duration, silence.scale
        self._may_be_late = silence.rules.lateness is not None and not self.by_arrival
        self.heard = self.by_slot = context.store("heard")
        self.sweeps = context.timers("sweeps")

    def accept(self, row: Row, mark: float) -> Sequence[Record] | None:
        time, number, slot, path, _, record = row
        if self.by_arrival:
            time = self.latest
        entry = self.heard[slot] or [time, None, -math.inf]
        if time < mark and (time < entry[_ALERTED] or time + self._duration <= mark):
            return None
        if entry[_RECORD] is None:
            self.heard[slot] = [time, record, entry[_ALERTED]]
            self.timers.push((time + self._duration, number, slot, path))
        elif time >= entry[_TIME]:
            entry[_TIME], entry[_RECORD] = time, record
        return ()

    def close(self, timer: Timer) -> Record | None:
        due, number, slot, path = timer
        entry = self.heard[slot]
        start, record = entry[_TIME], entry[_RECORD]
        # What a device sent while the job was down may never come, so only a whole silence since then counts.
        end = (max(start, self.began) if self.by_arrival else start) + self._duration
        if end > due:
            self.timers.push((end, number, slot, path))
            return None
        if self._may_be_late:
            entry[_RECORD], entry[_ALERTED] = None, end
            self.sweeps.push((end + self._duration, number, slot))
        else:
            del self.heard[slot]
        if end > self.reached:
            return None
        start, end = (self._scale.write(time, self.form) for time in (start, end))
        return self.key_of(slot, path) | {"start": start, "end": end, "last": record}

    def tidy(self, mark: float) -> None:
        for time, _, slot in self.sweeps.pop_due(mark):
            entry = self.heard[slot]
            if entry and entry[_RECORD] is None and entry[_ALERTED] + self._duration <= time:
                del self.heard[slot]

    def held_back(self, mark: float) -> tuple[float, float]:
        return mark - self._duration, mark


def silence(
    duration: Duration,
    /,
    key: Key | None = None,
    *,
    time: Time,
    time_unit: str | None = None,
    lateness: Duration | None = None,
    late: Late | None = None,
    idle: Duration | None = None,
    max_jump: Duration | None = None,
    sources: Sequence[str] | None = None,
    name: str | None = None,
) -> Net:
    """Emit an alert when a key has had no record for `duration`, once for each silence.

    An alert has the key, the key's `last` record, that record's time as `start`, and the time at which the
    silence became too long as `end`. Neither a stop nor the end of the input counts as a silence. The options
    that are not listed here are those of `snet.window`.

    :param duration: How long a silence must last.
    :param key: A label, a tuple of labels or a function of the record. Without it the whole input is watched.
    :param time: A label or a function of the record for event time, or `snet.ARRIVAL` for the wall clock. By
        the wall clock, each key has the whole `duration` again after a resume.
    :param idle: In event time, other keys' records show that time has passed. Give `idle` to have alerts
        when all keys fall silent: after so long, time runs on by the wall clock.
    """
    key = None if key is None else checked_key(key)
    if clashes := {"start", "end", "last"}.intersection(key_outputs(key)):
        raise ProgramError(f"an alert has a label {min(clashes)!r} of its own, so that cannot be its key")
    timing = Timing(time, time_unit, lateness, late, idle, max_jump, sources)
    return Silence(span(duration, "a silence"), key, name or keyed_name("silence", key), timing)
