"""The power model."""

from __future__ import annotations

from functools import lru_cache

from msgspec import Struct

from hwmodel.chip import Chip, Setting


class Draw(Struct, frozen=True):
    """Watts at one setting: each island's while all its cores wait, and what each core adds by working."""

    idle: tuple[float, ...]
    working: tuple[float, ...]
    # Each core's whole draw at work, with its part of the island's.
    occupied: tuple[float, ...]

    @property
    def full(self) -> float:
        """The whole chip with every core at work."""
        return sum(self.idle) + sum(self.working)


def describe_model(chip: Chip) -> str:
    """The coefficients, by the names that a profile gives them."""
    kinds = dict.fromkeys(
        f"{kind.name}: dynamic_watts {kind.dynamic_watts:.3g}, leakage_watts {kind.leakage_watts:.3g},"
        f" idle_share {kind.idle_share:.3g}"
        + "".join(f", {state.watts:.3g} W asleep" for state in kind.sleep)
        for kind in (island.kind for island in chip.islands)
    )
    return "; ".join([f"constant_watts {chip.constant_watts:.3g}", *kinds])


@lru_cache(maxsize=4096)
def draw(setting: Setting) -> Draw:
    """The chip's constant term is shared among the islands by their number of cores."""
    chip = setting.chip
    idle, constant = [0.0] * len(chip.islands), chip.constant_watts / chip.cores
    working: list[float] = []
    occupied: list[float] = []
    for tile, mhz in zip(chip.tiles, setting.mhz, strict=True):
        kind, volts = tile.kind, setting.volts[tile.island]
        cores, waiting = len(tile.cores), constant + kind.waiting_watts(mhz, volts)
        added = kind.dynamic_watts * mhz / 1000 * volts**2 * (1 - kind.idle_share)
        idle[tile.island] += waiting * cores
        working += [added] * cores
        occupied += [waiting + added] * cores
    return Draw(tuple(idle), tuple(working), tuple(occupied))


@lru_cache(maxsize=4096)
def sleep_savings(setting: Setting) -> tuple[tuple[float, ...], ...]:
    """For each core and each of its sleep states: by how many watts that is under waiting awake."""
    savings: list[tuple[float, ...]] = []
    for tile, mhz in zip(setting.chip.tiles, setting.mhz, strict=True):
        awake = tile.kind.waiting_watts(mhz, setting.volts[tile.island])
        savings += [tuple([awake - state.watts for state in tile.kind.sleep])] * len(tile.cores)
    return tuple(savings)


def resting_watts(setting: Setting) -> tuple[float, ...]:
    """Each island's, once its cores have had no work for long."""
    chip, watts = setting.chip, list(draw(setting).idle)
    for tile, savings in zip(chip.tile_of, sleep_savings(setting), strict=True):
        watts[chip.tiles[tile].island] -= max(savings, default=0.0)
    return tuple(watts)
