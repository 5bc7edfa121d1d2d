"""Cuts time into steps by the clock and the calendar of a zone.

A *reading* is what the zone's clocks show, counted in microseconds as if it were a time in UTC.
"""

from __future__ import annotations

from bisect import bisect_left
from datetime import datetime, timedelta
from typing import Any

from snet.state.times import SECOND

HOUR = 3600 * SECOND
DAY = 24 * HOUR

_MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1)
# Beyond these, which datetime can only just hold, a zone keeps its offset.
_EARLIEST, _LATEST = ((datetime(year, 1, 3) - _EPOCH) // _MICROSECOND for year in (1, 9999))
# The calendar repeats itself after 400 years.
_CYCLE_DAYS, _CYCLE_MONTHS = 146_097, 4800
_MOST_REMEMBERED = 1 << 15


class Calendar:
    """Steps of `every` on the clock, or of so many `months`. One of them begins at the reading `origin`.

    A step begins when the clock first reaches its reading, or jumps over it. Steps of up to an hour begin
    again when the clock repeats their reading. A window is `steps` steps in a row.
    """

    def __init__(self, zone: str, every: int, months: int, steps: int, origin: int) -> None:
        from zoneinfo import ZoneInfo

        self.zone, self.every, self.months, self.steps = ZoneInfo(zone), every, months, steps
        self._arguments = zone, every, months, steps, origin
        self._first_month = _month_of(origin) % months if months else 0
        self._phase = origin - _start_of_month(_month_of(origin)) if months else origin % every
        # By `time // every`: three bounds in a row, of which the first is not after any such time.
        self._bounds: dict[int, tuple[int, int, int]] = {}
        self._moved: dict[tuple[int, int], int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Calendar, self._arguments

    @property
    def origin(self) -> int:
        """The first reading from 1970 on at which a step begins."""
        return self._reading(0)

    def offset_at(self, time: int) -> int:
        moment = self.zone.fromutc(_datetime_of(time).replace(tzinfo=self.zone))
        return (moment.utcoffset() or timedelta()) // _MICROSECOND

    def step_of(self, time: int) -> tuple[int, int]:
        """Its start and its end."""
        if (bounds := self._bounds.get(near := time // self.every)) is None:
            if len(self._bounds) > _MOST_REMEMBERED:
                self._bounds.clear()
            start, end = self._find(near * self.every)
            bounds = self._bounds[near] = start, end, self._find(end)[1]
        first, second, third = bounds
        return (first, second) if time < second else (second, third) if time < third else self._find(time)

    def start_of(self, end: int) -> int:
        """Of the window that has this end."""
        return self._move(end, -self.steps)

    def last_end(self, time: int) -> int:
        """The end of the last window that has this time in it."""
        start, end = self.step_of(time)
        return end if self.steps == 1 else self._move(start, self.steps)

    def _move(self, bound: int, steps: int) -> int:
        if (found := self._moved.get((bound, steps))) is None:
            if len(self._moved) > _MOST_REMEMBERED:
                self._moved.clear()
            found = bound
            for _ in range(abs(steps)):
                found = self.step_of(found)[1] if steps > 0 else self.step_of(found - 1)[0]
            self._moved[bound, steps] = found
        return found

    def _find(self, time: int) -> tuple[int, int]:
        if self.every <= HOUR:
            return self._short_start(time), self._short_end(time)
        reading = time + self.offset_at(time) - self._phase
        number = (
            (_month_of(reading) - self._first_month) // self.months if self.months else reading // self.every
        )
        start = self._reached(self._reading(number))
        # The clock may have been in a later step before it went back.
        while (end := self._reached(self._reading(number := number + 1))) <= time:
            start = end
        return start, end

    def _reading(self, number: int) -> int:
        if self.months:
            return _start_of_month(self._first_month + number * self.months) + self._phase
        return number * self.every + self._phase

    def _reached(self, reading: int) -> int:
        """The first time at which the clock shows this or more."""
        moment = _datetime_of(reading)
        offsets = (self.zone.utcoffset(moment.replace(fold=fold)) or timedelta() for fold in (0, 1))
        before, after = (offset // _MICROSECOND for offset in offsets)
        return reading - before if before >= after else self._change(reading - after, reading - before)

    def _short_start(self, time: int) -> int:
        offset = self.offset_at(time)
        start = time - (time + offset - self._phase) % self.every
        if (earlier := self.offset_at(start)) == offset:
            return start
        change = self._change(start, time)
        is_jumped_over = start + offset >= change + earlier
        return change if is_jumped_over else self._short_start(change - 1)

    def _short_end(self, time: int) -> int:
        offset = self.offset_at(time)
        end = time - (time + offset - self._phase) % self.every + self.every
        if self.offset_at(end) == offset:
            return end
        change = self._change(time, end)
        return change if self._short_start(change) == change else self._short_end(change)

    def _change(self, after: int, through: int) -> int:
        """When the offset changes between two times that have different ones."""
        offset, times = self.offset_at(after), range(after, through + 1)
        return times[bisect_left(times, True, key=lambda time: self.offset_at(time) != offset)]


def _datetime_of(time: int) -> datetime:
    return _EPOCH + min(max(time, _EARLIEST), _LATEST) * _MICROSECOND


def _month_of(reading: int) -> int:
    """Counted from January 1970."""
    cycles, days = divmod(reading // DAY, _CYCLE_DAYS)
    day = _EPOCH + timedelta(days)
    return cycles * _CYCLE_MONTHS + (day.year - 1970) * 12 + day.month - 1


def _start_of_month(month: int) -> int:
    cycles, month = divmod(month, _CYCLE_MONTHS)
    return (cycles * _CYCLE_DAYS + (datetime(1970 + month // 12, month % 12 + 1, 1) - _EPOCH).days) * DAY
