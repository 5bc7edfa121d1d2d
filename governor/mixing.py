"""Delivers a total speed by mixing operating points across islands."""

from __future__ import annotations

from bisect import bisect_left
from itertools import pairwise

from hwmodel import Chip
from hwmodel.hull import ladder


class Mixer:
    def __init__(self, chip: Chip) -> None:
        self._rungs = rungs = ladder(chip)[1:]
        self._speeds = [rung.speed for rung in rungs]
        self._corners = [a.speed for a, b in pairwise(rungs) if a.price != b.price] + [rungs[-1].speed]
        self._speed_per_mhz = [len(tile.cores) * tile.kind.capacity / chip.top_speed for tile in chip.tiles]

    @property
    def slowest(self) -> tuple[float, ...]:
        return self._rungs[0].setting.mhz

    def nearest_corner(self, speed: float) -> float:
        """Between two corners of the hull, work has one price whenever it is done. So going to and fro
        between them is free, and it leaves the queue where it best keeps the speed from crossing either."""
        if len(self._corners) < 2 or speed <= self._corners[1]:
            return speed
        return min(self._corners, key=lambda corner: abs(corner - speed))

    def mix(self, speed: float, least: list[float]) -> tuple[float, ...]:
        """Each tile's MHz: at least `least`, and together at least `speed`."""
        base = self.rung(speed)
        tiles = zip(least, base, self._speed_per_mhz, strict=True)
        # What the hurried tiles do, the others need not.
        if surplus := sum([(mhz - usual) * share for mhz, usual, share in tiles if mhz > usual]):
            return tuple(map(max, least, self.rung(speed - surplus)))
        return base

    def rung(self, speed: float) -> tuple[float, ...]:
        """Each tile's MHz, for the cheapest mix that is at least this fast."""
        return self._rungs[bisect_left(self._speeds, speed - 1e-9, hi=len(self._speeds) - 1)].setting.mhz
