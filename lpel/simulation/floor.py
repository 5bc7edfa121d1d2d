"""The fluid floor: a lower bound on the energy of any schedule that meets p99 and leaves no backlog.

It knows every arrival and cost in advance, splits a record over any number of cores, and changes speed
for free. What is left is to draw the work done between the work that has arrived and the work that is
due. The taut string between those two curves is the cheapest such line under every convex price.

The string lets no record be late, and p99 lets one in a hundred. So the bound comes from duality. Put any
price on work at each moment. A schedule's energy is then at least what each record's work costs at the
lowest price it can reach, less the most that the chip could gain by selling work at those prices. The
string's own marginal prices make that exact when no record is late; the records that would gain most from
being late are then allowed to be.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hwmodel import Chip
from hwmodel.hull import ladder, thriftiest

LATE_SHARE = 0.01

Floats = NDArray[np.float64]
_Point = tuple[float, float]


class Load(NamedTuple):
    """One job's records, in order: when each arrives, when it is due, and its work."""

    arrive: Floats
    due: Floats
    work: Floats
    is_ordered: bool = True

    @classmethod
    def of(cls, arrivals: Sequence[float], costs: Sequence[float], latency: float, is_ordered: bool) -> Load:
        arrive = np.asarray(arrivals, float)
        return cls(arrive, arrive + latency, np.asarray(costs, float), is_ordered)

    def may_be_late(self, share: float) -> int:
        return int(len(self.work) * share + 1e-9)

    def overdue(self, records: int, end: float) -> Floats:
        """When each must be done if so many are late. In order, a record holds up those behind it."""
        records = records if self.is_ordered else len(self.due)
        return np.concatenate([self.due[records:], np.full(records, end)])


def fluid_floor(loads: Sequence[Load], chip: Chip, late_share: float = LATE_SHARE) -> float | None:
    """From time 0 until the last record is due, or None if that proves that a target cannot be met."""
    speeds, watts = np.array([(rung.speed, rung.watts) for rung in ladder(chip)]).T
    times, prices = string_prices(loads, chip)
    lowest = [
        [_lowest(prices, times, load.arrive, due) for due in (load.due, load.overdue(late, times[-1]))]
        for load in loads
        for late in [load.may_be_late(late_share)]
    ]

    def bound(cap: float) -> float:
        joules = np.min(watts - np.minimum(prices, cap)[:, None] * speeds, axis=1) @ np.diff(times)
        for load, (on_time, overdue) in zip(loads, lowest, strict=True):
            paid = load.work * np.minimum(on_time, cap)
            gains = paid - load.work * np.minimum(overdue, cap)
            joules += paid.sum() - sum_of_largest(gains, load.may_be_late(late_share))
        return float(joules)

    # Lateness flattens the peaks, so the prices are also tried with their peaks cut off.
    joules = max(map(bound, {0.0, *prices}))
    return joules if joules <= watts[-1] * times[-1] else None


def string_prices(loads: Sequence[Load], chip: Chip) -> tuple[Floats, Floats]:
    """The times of the string's corners, and the marginal power between each and the next."""
    arrive, due, work = (np.concatenate([load[column] for load in loads]) for column in range(3))
    speeds, marginal = np.array([(rung.speed, rung.price) for rung in ladder(chip)]).T
    times, done = np.array(taut_string(arrive, due, work)).T
    return times, marginal[1:][np.searchsorted(speeds[1:-1], np.diff(done) / np.diff(times))]


def sum_of_largest(values: Floats, count: int) -> float:
    return float(np.sort(values)[len(values) - count :].sum())


def batch_floor_joules(work: float, chip: Chip, deadline: float, idle_watts: float = 0.0) -> float | None:
    """The best plan with every cost known, or None if no plan is in time.

    The chip draws `idle_watts` from the finish until the deadline. One steady speed is then the cheapest.
    """
    speeds, watts = np.array([(rung.speed, rung.watts) for rung in ladder(chip)]).T
    if work > speeds[-1] * deadline:
        return None
    speed = max(work / deadline, thriftiest(chip, idle_watts).speed)
    return float((np.interp(speed, speeds, watts) - idle_watts) * work / speed + idle_watts * deadline)


def taut_string(arrive: Floats, due: Floats, work: Floats) -> list[_Point]:
    """The corners of the shortest line of work done against time, from nothing to everything."""
    times = np.union1d(arrive, due)
    times = times[times > 0]
    most, least = _work_by(times, arrive, work, "left"), _work_by(times, due, work, "right")
    # The two sums are taken in different orders.
    least = np.minimum(least, most)
    least[-1] = most[-1]
    string = [(0.0, 0.0)]
    # The two walls of a funnel that opens from the string's last corner.
    ceiling: deque[_Point] = deque()
    ground: deque[_Point] = deque()
    for time, high, low in zip(times.tolist(), most.tolist(), least.tolist(), strict=True):
        _narrow(string, ceiling, ground, (time, high), +1)
        _narrow(string, ground, ceiling, (time, low), -1)
    return string + list(ground)


def _work_by(times: Floats, moments: Floats, work: Floats, side: Literal["left", "right"]) -> Floats:
    order = np.argsort(moments, kind="stable")
    return np.concatenate([[0.0], np.cumsum(work[order])])[np.searchsorted(moments[order], times, side)]


def _narrow(
    string: list[_Point], wall: deque[_Point], other: deque[_Point], point: _Point, side: int
) -> None:
    while wall and side * _turn(wall[-2] if len(wall) > 1 else string[-1], wall[-1], point) <= 0:
        wall.pop()
    while not wall and other and other[0][0] < point[0] and side * _turn(string[-1], other[0], point) < 0:
        string.append(other.popleft())
    wall.append(point)


def _turn(start: _Point, via: _Point, end: _Point) -> float:
    """Positive if the line bends upward at `via`."""
    return (via[0] - start[0]) * (end[1] - start[1]) - (via[1] - start[1]) * (end[0] - start[0])


def _lowest(prices: Floats, times: Floats, starts: Floats, ends: Floats) -> Floats:
    """The lowest price between each start and its end."""
    spans = np.column_stack(
        [np.searchsorted(times, starts, "right") - 1, np.searchsorted(times, ends, "left")]
    )
    return np.minimum.reduceat(np.append(prices, np.inf), spans.ravel())[::2]
