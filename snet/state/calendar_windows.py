"""Tumbling and sliding windows whose bounds follow the clock and the calendar of a zone."""

from __future__ import annotations

import math
from datetime import datetime, timedelta, timezone
from typing import Any

from snet.model.errors import ProgramError
from snet.state.calendars import DAY, HOUR, Calendar
from snet.state.fixed_windows import FixedWindow
from snet.state.shapes import Fixed
from snet.state.times import form_of

_FIRST_MONDAY = 4 * DAY
# Every offset since 1980 is a multiple of this. A window that ends in between closes with the next mark.
_OFFSET_GRAIN = HOUR // 4
_MOST_CLOCKS_GO_BACK = 3 * HOUR
_LATEST_DAY_OF_MONTH = 28


class CalendarWindow(FixedWindow):
    """Its `duration` and `every` are only nominal, and its `origin` is a reading of the zone's clock."""

    calendar: Calendar

    def __init__(self, shape: Fixed, *window: Any) -> None:
        super().__init__(shape, *window)
        self.zone = shape.zone
        layout = shape.zone or "UTC", shape.every, shape.months, shape.size // shape.every
        if shape.origin is None:
            self.origin = 0 if shape.months or shape.every % (7 * DAY) else _FIRST_MONDAY
        elif form_of(shape.origin).startswith(("zoned", "number")):
            self.origin += Calendar(*layout, 0).offset_at(self.origin)
        if shape.months and self.scale.write(self.origin, "datetime").day > _LATEST_DAY_OF_MONTH:
            raise ProgramError(f"the origin of {self.title} must be on a day that every month has: 1 to 28")
        self.calendar = Calendar(*layout, self.origin)

    def settings(self) -> object:
        return super().settings(), self.zone, self.calendar.months

    def grid(self) -> tuple[int, int, int]:
        grain = math.gcd(self.every, _OFFSET_GRAIN)
        return grain, self.origin % grain, self.duration + min(self.duration, _MOST_CLOCKS_GO_BACK) + grain

    def pane_of(self, time: int) -> tuple[int, int]:
        return self.calendar.step_of(time)

    def end_after(self, time: float) -> int:
        return self.calendar.step_of(int(time))[1]

    def written(self, time: int, form: str) -> Any:
        """With a fixed offset, since Python compares datetimes of one zone by the clock alone."""
        if self.zone is None or form == "number":
            return super().written(time, form)
        offset = self.calendar.offset_at(time)
        moment: datetime = self.scale.write(time + offset, "datetime")
        moment = moment.replace(tzinfo=timezone(timedelta(microseconds=offset)))
        return moment.isoformat(" " if form.endswith("space") else "T") if "text" in form else moment
