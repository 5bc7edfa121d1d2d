"""How fast to run one batch whose cost is unknown, if energy and late results both have their price.

Most batches are done before their late work is reached, so speed there costs little on average. A batch
therefore starts slow, and speeds up as it proves costly: each step of its work runs in the gear that is
cheapest once energy is weighted by the chance of getting that far, and time has a price. The less time is
left, the higher that price has to be, and the fewer of the rare costs are still worth being in time for.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from governor.gears import Gears
from governor.spread import Spread

# Prices of time are tried this factor apart, down to where the whole limit is worth this share of a batch.
_PRICE_STEP, _CHEAPEST = 4.0, 0.02
# A speed counts as that of a gear which is up to so many times as fast.
_NEARLY = 1.15


class Schedule(NamedTuple):
    """In so many `seconds` a batch gets as far as `reach`. `joules` count the price of lateness too."""

    reach: float
    seconds: float
    joules: float


class Pacing:
    """A late batch counts for `late_joules`, and so does each of the `followers` a second that it holds up
    while it overruns. Depths and times are in the spread's unit."""

    def __init__(self, gears: Gears, spread: Spread, late_joules: float, followers: float) -> None:
        self.gears = gears
        self.spread, self._late_joules, self._followers = spread, late_joules, followers
        self._overdue = bisect_left(gears.prices, late_joules * followers)
        # Both are filled as needed. By step, for each gear; and by the lowest gear, for each of the prices.
        self._by_step: list[list[Schedule]] = [[] for _ in spread.steps]
        self._by_lowest: list[list[tuple[float, Schedule]]] = [[] for _ in gears.mhz]

    def mhz(self, depth: float, seconds_left: float, period: float, ramp: float = 0.0) -> float:
        """For a batch that has had this much work, until it is looked at again in `period` seconds. A higher
        gear comes only after the `ramp` of its voltage, during which the batch goes on as it was."""
        mhz, paces, _, prices = self.gears
        if seconds_left <= 0:
            return mhz[self._overdue]
        step = bisect_right(self.spread.starts, depth) - 1
        (start, _, alive, _), schedules, top = self.spread.steps[step], self._by_step[step], paces[-1]
        for gear, price in enumerate(prices):
            if gear == len(schedules):
                # At the highest price that still leaves this step in that gear.
                schedules.append(self.schedule(price * alive * (1 - 1e-9), first=step))
            (reach, seconds, _), pace = schedules[gear], paces[gear]
            if reach <= depth:
                return mhz[max(gear, self._overdue)]
            # A change of gear comes half a period late, on average, and top speed must still do after it.
            lost = 1 - top / pace
            if (
                seconds - (depth - start) * pace + ramp * lost <= seconds_left - period / 2
                and (reach - depth) * top + (period + ramp) * lost <= seconds_left
            ):
                return mhz[gear]
        return mhz[-1]

    def within(self, seconds: float, speed: float = 0.0) -> Schedule:
        """For a batch that starts with so much time left, on a core that has this `speed` anyway."""
        _, paces, joules, prices = self.gears
        lowest, least = 0, 0.0
        while lowest < len(prices) and paces[lowest + 1] * speed * _NEARLY >= 1:
            lowest += 1
        # Each price of time gives a tangent from below.
        for price, (reach, needed, cost) in self._by_lowest[lowest] or self._tangents(lowest):
            if needed <= seconds:
                least = max(least, cost + price * (needed - seconds)) if least else cost
                return Schedule(reach + (seconds - needed) / paces[-1], seconds, least)
            if (cost := cost + price * (needed - seconds)) > least:
                least = cost
        reach = max(seconds, 0.0) / paces[-1]
        late = self.spread.late_share(reach, self._followers * paces[-1]) - self._followers * min(seconds, 0)
        return Schedule(reach, seconds, self.spread.mean * joules[-1] + self._late_joules * late)

    def _tangents(self, lowest: int) -> list[tuple[float, Schedule]]:
        """By rising price, up to that at which a batch starts at top speed."""
        (_, _, joules, prices), spread, tangents = self.gears, self.spread, self._by_lowest[lowest]
        price = prices[-1] if prices else 0.0
        while price > 0:
            tangents.insert(0, (price, self.schedule(price, lowest)))
            if price * spread.limit < _CHEAPEST * spread.mean * joules[-1]:
                break
            price /= _PRICE_STEP
        return tangents

    def schedule(self, price: float, lowest: int = 0, first: int = 0) -> Schedule:
        """The cheapest from the `first` step on, at this `price` of time, in no gear under the `lowest`."""
        (_, paces, joules, prices), late_joules = self.gears, self._late_joules
        overdue = max(self._overdue, lowest)
        if_overdue = joules[overdue] + late_joules * self._followers * paces[overdue]
        # What is `added` by taking each step before the time is up, rather than after.
        seconds = added = least = if_all_late = needed = 0.0
        reach = self.spread.starts[first]
        for start, length, alive, ends in self.spread.steps[first:]:
            gear = bisect_left(prices, price / alive, lowest)
            if_late = length * alive * if_overdue + late_joules * ends
            added += length * (alive * joules[gear] + price * paces[gear]) - if_late
            seconds, if_all_late = seconds + length * paces[gear], if_all_late + if_late
            if added < least:
                least, reach, needed = added, start + length, seconds
        return Schedule(reach, needed, if_all_late + least - price * needed)
