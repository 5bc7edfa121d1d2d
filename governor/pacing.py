"""How fast to run one record whose cost is unknown, so that it ends in time on the least expected energy.

Most records are done before their late work is reached, so speed there costs little on average. A record
therefore starts slow, and speeds up as it proves costly: each step of its work runs in the gear that is
cheapest once energy is weighted by the chance of getting that far, and time has a price. The less time is
left, the higher that price has to be.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from functools import lru_cache

from governor.costs import Spread
from hwmodel import Chip
from hwmodel.hull import lower_hull
from hwmodel.power import draw


def plan_pacing(chip: Chip, spread: Spread) -> list[Pacing]:
    """One for each tile, shared by the tiles of a kind."""
    examples = {tile.kind.name: number for number, tile in enumerate(chip.tiles)}
    pacings = {kind: Pacing(chip, tile, spread) for kind, tile in examples.items()}
    return [pacings[tile.kind.name] for tile in chip.tiles]


class Pacing:
    def __init__(self, chip: Chip, tile: int, spread: Spread) -> None:
        mhz, paces, prices = _gears(chip, tile)
        self._kind = chip.tiles[tile].kind
        self._worst, self._step = spread.worst, spread.worst / len(spread.survival)
        self._fastest_first, self._top_pace = mhz[::-1], paces[-1]

        def seconds_needed(chances: list[float], price: float) -> float:
            # At the highest price of time that still leaves the first of these steps in its gear.
            price *= chances[0] * (1 - 1e-9)
            return self._step * sum([paces[bisect_left(prices, price / chance)] for chance in chances])

        # By the steps done, the time that must be left to make do with each gear below the top.
        self._needed = [
            [seconds_needed(spread.survival[done:], price) for price in reversed(prices)]
            for done in range(len(spread.survival))
        ]

    def mhz(self, depth: float, seconds_left: float, period: float) -> float:
        """For a record that has had this much work, until it is looked at again in `period` seconds."""
        gears, done = self._fastest_first, int(depth / self._step)
        if done >= len(self._needed):
            return gears[0]
        # A change of gear comes half a period late, on average.
        mhz = gears[bisect_right(self._needed[done], seconds_left - period / 2)]
        # The seconds at top speed that would not fit after this period.
        overhang = (self._worst - depth) * self._top_pace - (seconds_left - period)
        return max(mhz, self._kind.at_least(gears[0] * overhang / period).mhz) if overhang > 0 else mhz


@lru_cache(maxsize=64)
def _gears(chip: Chip, tile: int) -> tuple[list[float], list[float], list[float]]:
    """The frequencies worth using, slowest first, their seconds per work, and the prices between them.

    The energy is what the chip draws beyond its least, so a raised voltage counts for the whole island.
    """
    core, points = chip.tiles[tile].cores[0], chip.tiles[tile].kind.points
    least = sum(draw(chip.setting(0)).idle)
    options = []
    for point in points:
        setting = chip.setting([point.mhz if other == tile else 0 for other in range(len(chip.tiles))])
        watts, pace = sum(draw(setting).idle) + draw(setting).working[core] - least, 1 / setting.speeds[core]
        options.append((-pace, watts * pace))
    steps = lower_hull(options, skip_straight=True)
    gears = [0, *(index for index, _ in steps)]
    return [points[n].mhz for n in gears], [-options[n][0] for n in gears], [price for _, price in steps]
