"""The power model."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from hwmodel.chip import Chip, Setting


@dataclass(frozen=True, slots=True)
class Draw:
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
        for kind in (island.kind for island in chip.islands)
    )
    return "; ".join([f"constant_watts {chip.constant_watts:.3g}", *kinds])


@lru_cache(maxsize=4096)
def draw(setting: Setting) -> Draw:
    """The chip's constant term is shared among the islands by their number of cores."""
    chip = setting.chip
    idle = [0.0] * len(chip.islands)
    working: list[float] = []
    occupied: list[float] = []
    for tile, mhz in zip(chip.tiles, setting.mhz, strict=True):
        kind, volts = tile.kind, setting.volts[tile.island]
        dynamic = kind.dynamic_watts * mhz / 1000 * volts**2
        waiting = chip.constant_watts / chip.cores + kind.leakage_watts * volts**3 + kind.idle_share * dynamic
        idle[tile.island] += waiting * len(tile.cores)
        working += [dynamic * (1 - kind.idle_share)] * len(tile.cores)
        occupied += [waiting + working[-1]] * len(tile.cores)
    return Draw(tuple(idle), tuple(working), tuple(occupied))
