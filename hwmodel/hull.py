"""The cheapest way to get each total speed out of a chip."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from hwmodel.chip import Chip, Setting
from hwmodel.power import draw


@dataclass(frozen=True, slots=True)
class Corner:
    """`speed` is the sum of `Setting.speeds` over the cores that work."""

    speed: float
    watts: float
    setting: Setting


@lru_cache(maxsize=16)
def hull(chip: Chip) -> tuple[Corner, ...]:
    """The lower convex hull of power against speed, from an idle chip to a flat-out one.

    Each corner takes one island a step further: the one that gives its next speed for the fewest watts.
    """
    steps = [(index, *step) for index in range(len(chip.islands)) for step in _island_steps(chip, index)]
    # Rounded, so that equal islands take their turns in order.
    steps.sort(key=lambda step: round(step[3] / step[2], 9))
    slowest = chip.setting(chip.frequencies[0])
    corners = [Corner(0.0, sum(draw(slowest).idle), slowest)]
    for island, mhz, speed, watts in steps:
        last = corners[-1]
        wanted = [
            mhz if tile.island == island else old
            for tile, old in zip(chip.tiles, last.setting.mhz, strict=True)
        ]
        corners.append(Corner(last.speed + speed, last.watts + watts, chip.setting(wanted)))
    return tuple(corners)


def _island_steps(chip: Chip, index: int) -> list[tuple[float, float, float]]:
    """Along one island's own hull: each frequency, and the speed and watts that it adds."""
    island = chip.islands[index]
    cores = [core for tile in island.tiles for core in chip.tiles[tile].cores]
    points = []
    for point in island.kind.points:
        setting = chip.setting(point.mhz)
        watts = draw(setting).idle[index] + sum(draw(setting).working[core] for core in cores)
        points.append((point.mhz, sum(setting.speeds[core] for core in cores), watts))
    speed, watts = 0.0, draw(chip.setting(points[0][0])).idle[index]
    steps = []
    while points:
        prices = [
            round((more_watts - watts) / (more_speed - speed), 9) for _, more_speed, more_watts in points
        ]
        cheapest = prices.index(min(prices))
        mhz, next_speed, next_watts = points[cheapest]
        steps.append((mhz, next_speed - speed, next_watts - watts))
        speed, watts, points = next_speed, next_watts, points[cheapest + 1 :]
    return steps
