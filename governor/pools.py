"""The sets of cores that a job may be given: the fastest kind alone, or with slower kinds too."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from governor.mixing import Mixer
from hwmodel import Chip, Setting
from hwmodel.hull import ladder
from hwmodel.power import draw


@dataclass(frozen=True, eq=False)
class Pool:
    islands: tuple[int, ...]
    cores: tuple[int, ...]
    mixer: Mixer
    # Of all its cores at top speed.
    capacity: float
    # The least and the top speed of its slowest kind of core.
    crawl: float
    sprint: float
    # Up to this speed, further cores would not make work cheaper.
    suffices: float
    # One with its slowest kind of core.
    tile: int


@lru_cache(maxsize=16)
def pools_of(chip: Chip) -> list[Pool]:
    """Smallest first. The last is the whole chip."""
    island_of = [chip.tiles[tile].island for tile in chip.tile_of]
    tops, lows, pools = chip.top.speeds, chip.setting(0).speeds, []
    for sprint in sorted(set(tops), reverse=True):
        cores = tuple(core for core in range(chip.cores) if tops[core] >= sprint)
        islands = tuple(sorted({island_of[core] for core in cores}))
        others = tuple(set(island_of) - set(islands))
        rival = ladder(chip, others)[1].price if others else float("inf")
        suffices = max(rung.speed for rung in ladder(chip, islands) if rung.price <= rival)
        crawl = min(lows[core] for core in cores)
        capacity = sum(tops[core] for core in cores)
        tile = chip.tile_of[tops.index(sprint)]
        pools.append(Pool(islands, cores, Mixer(chip, islands), capacity, crawl, sprint, suffices, tile))
    return pools


@lru_cache(maxsize=16)
def pool_by_tile(chip: Chip) -> list[Pool]:
    """The smallest that has each."""
    return [next(pool for pool in pools_of(chip) if tile.island in pool.islands) for tile in chip.tiles]


@lru_cache(maxsize=4096)
def cheapest_first(pool: Pool, setting: Setting, by_kind: bool) -> tuple[int, ...]:
    """By what work adds to a core's energy, or only among those of a kind, with the fastest kind first. Where
    that is the same, one that is already fast goes first."""
    working, speeds, tops = draw(setting).working, setting.speeds, setting.chip.top.speeds

    def merit(core: int) -> tuple[float, ...]:
        return -tops[core] * by_kind, round(working[core] / speeds[core], 9), -speeds[core]

    return tuple(sorted(pool.cores, key=merit))
