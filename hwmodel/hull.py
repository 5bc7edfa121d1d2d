"""The cheapest way to get each total speed out of a chip."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from hwmodel.chip import Chip, Setting
from hwmodel.power import draw, resting_watts


@dataclass(frozen=True, slots=True)
class Rung:
    """`speed` is the sum of `Setting.speeds` over the cores that work. `price` is the watts for each unit of
    speed that this rung adds to the one below."""

    speed: float
    watts: float
    price: float
    setting: Setting


@lru_cache(maxsize=64)
def ladder(chip: Chip, islands: tuple[int, ...] | None = None) -> tuple[Rung, ...]:
    """The lower convex hull of power against speed, from an idle chip to a flat-out one.

    Each rung takes one of the `islands` a step further: the one whose next step has the lowest price. Where
    cores sleep, it leaves out the points that are dearer than running faster and then sleeping.
    """
    steps = sorted(step for n in islands or range(len(chip.islands)) for step in island_steps(chip, n))
    rungs = [Rung(0.0, sum(resting_watts(chip.setting(0))), 0.0, chip.setting(0))]
    for price, mhz, island, speed in steps:
        last = rungs[-1]
        tiles = zip(chip.tiles, last.setting.mhz, strict=True)
        setting = chip.setting([mhz if tile.island == island else old for tile, old in tiles])
        rungs.append(Rung(last.speed + speed, last.watts + price * speed, price, setting))
    return tuple(rungs)


def thriftiest(chip: Chip, idle_watts: float) -> Rung:
    """The rung on which work takes the least energy, if the chip draws `idle_watts` once it is done."""
    return min(ladder(chip)[1:], key=lambda rung: (rung.watts - idle_watts) / rung.speed)


def lower_hull(points: Sequence[tuple[float, float]], *, skip_straight: bool) -> list[tuple[int, float]]:
    """From the first of these points, sorted by x: the index of each next one on the hull, and the slope."""
    steps, last = [], 0
    while last < len(points) - 1:
        x, y = points[last]
        # Rounded, so that points on one line are seen to be.
        slopes = [(n, float(f"{(b - y) / (a - x):.10g}")) for n, (a, b) in enumerate(points) if n > last]
        last, slope = min(slopes[::-1] if skip_straight else slopes, key=lambda step: step[1])
        steps.append((last, slope))
    return steps


def island_steps(chip: Chip, index: int) -> Iterator[tuple[float, float, int, float]]:
    """Along one island's own hull: each step's price, its frequency, the island, and the speed it adds."""
    island = chip.islands[index]
    cores = [core for tile in island.tiles for core in chip.tiles[tile].cores]
    points = [(0.0, resting_watts(chip.setting(0))[index])]
    for point in island.kind.points:
        setting = chip.setting(point.mhz)
        watts = draw(setting).idle[index] + sum(draw(setting).working[core] for core in cores)
        points.append((sum(setting.speeds[core] for core in cores), watts))
    last = 0
    for step, price in lower_hull(points, skip_straight=False):
        yield price, island.kind.points[step - 1].mhz, index, points[step][0] - points[last][0]
        last = step
