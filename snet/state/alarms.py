"""What the steps share that act when a time has come, whether or not a record has."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Self

from msgspec.structs import replace

from snet.engine.keyed import Emitted, Moment
from snet.engine.machine import Context
from snet.state.timed import Timed, Timing
from snet.state.timed_lane import TimedLane


class Alarmed(Timed):
    """In event time, its lanes take records and timers in one order of time, on any input."""

    takes_lazy_records = True

    def __init__(self, timing: Timing, duration: int) -> None:
        super().__init__(timing, duration)
        # The wall clock says nothing about the times in its results.
        self.holds_results = self.time is not None

    def in_job(self, *job: Any, **place: Any) -> Self:
        bound = super().in_job(*job, **place)
        bound.rules, bound.sorts = replace(bound.rules, has_timers=True), self.time is not None
        return bound


class AlarmedLane(TimedLane):
    """At the end every timer reaches `close`, but only those up to `reached` have really had their time."""

    def __init__(self, operator: Alarmed, context: Context) -> None:
        super().__init__(operator, context)
        self.by_arrival = operator.time is None
        # As in `Marks`. By arrival `latest` is the present, which a watermark that waits lags behind.
        self.latest: Any = -math.inf
        self.began = 0
        self.reached = math.inf
        self.is_stopped = False

    def consume(self, part: Any, moment: Moment, emitted: Emitted) -> Iterator[None]:
        marks = moment.marks
        assert marks
        self.latest, self.began = marks.latest, marks.began
        if moment.ends:
            # After a stop, a record that was never read might have cancelled a timer.
            self.is_stopped = moment.stopped
            self.reached = marks.after if moment.stopped else max(marks.after, marks.latest)
        return super().consume(part, moment, emitted)
