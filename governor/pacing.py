"""How fast to run one record whose cost is unknown, so that it ends in time on the least expected energy.

Most records are done before their late work is reached, so speed there costs little on average. A record
therefore starts slow, and speeds up as it proves costly: each step of its work runs in the gear that is
cheapest once energy is weighted by the chance of getting that far, and time has a price. The less time is
left, the higher that price has to be.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from functools import lru_cache
from operator import sub

from governor.spread import Spread
from hwmodel import Chip
from hwmodel.hull import lower_hull
from hwmodel.power import draw

_UNHEARD_OF = 1.15


def plan_pacing(chip: Chip, spread: Spread) -> list[Pacing]:
    """One for each tile, shared by the tiles of a kind."""
    examples = {tile.kind.name: number for number, tile in enumerate(chip.tiles)}
    pacings = {kind: Pacing(chip, tile, spread) for kind, tile in examples.items()}
    return [pacings[tile.kind.name] for tile in chip.tiles]


class Pacing:
    """Depths and times are in the spread's unit."""

    def __init__(self, chip: Chip, tile: int, spread: Spread) -> None:
        self._mhz, self._paces, self._prices = _gears(chip, tile)
        self._kind = chip.tiles[tile].kind
        self._worst, self._largest = spread.worst, spread.largest
        self._holds_up = bool(spread.risk.followers)
        self._starts = [start for start, _ in spread.steps]
        lengths = map(sub, [*self._starts[1:], spread.worst], self._starts)
        self._steps = list(zip(lengths, [chance for _, chance in spread.steps], strict=True))
        self._needed: dict[int, list[float]] = {}

    def mhz(self, depth: float, seconds_left: float, period: float) -> float:
        """For a record that has had this much work, until it is looked at again in `period` seconds."""
        gears, paces, top = self._mhz, self._paces, self._mhz[-1]
        if depth >= self._worst:
            return self._beyond_plan(depth, seconds_left - period)
        if (self._worst - depth) * paces[0] < seconds_left - period:
            return gears[0]
        step = bisect_right(self._starts, depth) - 1
        # A change of gear comes half a period late, on average.
        done, left, mhz = depth - self._starts[step], seconds_left - period / 2, top
        for gear, needed in enumerate(self._needed.get(step) or self._plan(step)):
            if needed - done * paces[gear] <= left:
                mhz = gears[gear]
                break
        # The seconds at top speed that would not fit after this period.
        overhang = (self._worst - depth) * paces[-1] - (seconds_left - period)
        return max(mhz, self._kind.at_least(top * overhang / period).mhz) if overhang > 0 else mhz

    def _plan(self, step: int) -> list[float]:
        """From the start of a step, the time that must be left to make do with each gear below the top."""
        steps, paces, prices = self._steps[step:], self._paces, self._prices
        # At the highest price of time that still leaves the first of these steps in that gear.
        scale = steps[0][1] * (1 - 1e-9)
        needed = self._needed[step] = [
            sum([length * paces[bisect_left(prices, price * scale / chance)] for length, chance in steps])
            for price in prices
        ]
        return needed

    def _beyond_plan(self, depth: float, seconds_left: float) -> float:
        """It may need as much again, or as much as any has. If it is far beyond all, there is no telling."""
        if not self._holds_up and self._worst < self._largest:
            # It is one of those that may be late, and no other waits for it.
            return self._mhz[0]
        if seconds_left <= 0 or depth > _UNHEARD_OF * self._largest:
            return self._mhz[-1]
        needed = max(depth, self._largest - depth) * self._paces[-1] / seconds_left
        return self._kind.at_least(self._mhz[-1] * needed).mhz


@lru_cache(maxsize=64)
def _gears(chip: Chip, tile: int) -> tuple[list[float], list[float], list[float]]:
    """The frequencies worth using, slowest first, their seconds per work, and the prices between them.

    A core pays for its own frequency, as the rest of its tile is mostly at work too. A higher voltage is its
    fault alone, and is paid by the whole island, whose other cores go as fast as they could before.
    """
    core, island, points = chip.tiles[tile].cores[0], chip.tiles[tile].island, chip.tiles[tile].kind.points
    kind, cores = chip.tiles[tile].kind, sum([len(chip.tiles[n].cores) for n in chip.islands[island].tiles])
    usual, options = kind.fastest_at(points[0].volts), []
    for point in points:
        setting = chip.setting(point.mhz)
        own = draw(setting).working[core] + kind.waiting_watts(point.mhz, point.volts)
        others = kind.waiting_watts(usual, point.volts) - kind.waiting_watts(usual, points[0].volts)
        watts = (
            own - kind.waiting_watts(points[0].mhz, points[0].volts) + (cores - 1) * others * (not kind.sleep)
        )
        options.append((-1 / setting.speeds[core], watts / setting.speeds[core]))
    steps = lower_hull(options, skip_straight=True)
    gears = [0, *(index for index, _ in steps)]
    return [points[n].mhz for n in gears], [-options[n][0] for n in gears], [price for _, price in steps]
