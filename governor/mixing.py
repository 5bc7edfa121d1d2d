"""Delivers a total speed by mixing operating points across islands."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from math import inf
from operator import le, mul

from hwmodel import Chip
from hwmodel.hull import island_steps, ladder

# A queue takes up what the slower corner leaves, so the faster one must be so many times as near.
_RELUCTANCE = 1.5
_AS_CHEAP = 1.2


class Mixer:
    """Of these `islands`, or of all. The others stay at their `slowest`."""

    def __init__(self, chip: Chip, islands: tuple[int, ...] | None = None) -> None:
        rungs = ladder(chip, islands)[1:]
        self._chip = chip
        # By island, along its own hull: the price of each step, its frequency, and the island's tiles.
        self._steps = {
            n: [(price, mhz, chip.islands[n].tiles) for price, mhz, _, _ in island_steps(chip, n)]
            for n in islands or range(len(chip.islands))
        }
        # Where cores sleep, it may be cheaper to run faster than the lowest frequency and then stop.
        firsts = [next(island_steps(chip, n))[1] for n in range(len(chip.islands))]
        self.slowest = tuple([firsts[tile.island] for tile in chip.tiles])
        self._speeds = [rung.speed for rung in rungs]
        self._watts = [rung.watts for rung in rungs]
        self._prices = [rung.price for rung in rungs]
        self._mhz = [tuple(map(max, rung.setting.mhz, self.slowest)) for rung in rungs]
        self._corners = [a.speed for a, b in pairwise(rungs) if a.price != b.price] + [rungs[-1].speed]
        self.top_price = self._prices[-1]
        least = min([price for price in self._prices if price > 1e-9], default=0.0)
        # Up to this speed, work is about as cheap as it can be.
        self.cheap = max([rung.speed for rung in rungs if rung.price <= _AS_CHEAP * least + 1e-9])
        self._speed_per_mhz = [
            len(tile.cores) * tile.kind.capacity / chip.top_speed * (tile.island in self._steps)
            for tile in chip.tiles
        ]

    def nearest_corner(self, speed: float) -> float:
        """Between two corners of the hull, work has one price whenever it is done. So going to and fro
        between them is free, and it leaves the queue where it best keeps the speed from crossing either."""
        if speed <= self.cheap:
            return speed
        return min(
            self._corners, key=lambda corner: abs(corner - speed) * (_RELUCTANCE if corner > speed else 1)
        )

    def mix(self, speed: float, least: Sequence[float]) -> list[float]:
        """Each tile's MHz: at least `least`, and together at least `speed`.

        What hurried tiles do, the others need not. Where one has raised its island's voltage, the rest of
        that island can go as fast for less than it otherwise would.
        """
        base, chip, per_mhz = self.rung(speed), self._chip, self._speed_per_mhz
        if all(map(le, least, base)):
            return list(base)
        mhz = list(least)
        if (missing := speed - sum(map(mul, mhz, per_mhz))) <= 1e-9:
            return mhz
        steps = []
        for number, own in self._steps.items():
            island = chip.islands[number]
            kind, volts = island.kind, island.kind.at_least(max([mhz[tile] for tile in island.tiles])).volts
            carried = kind.fastest_at(volts) if volts > kind.points[0].volts else 0.0
            steps += [step for step in own if step[1] > carried]
            if carried:
                price = kind.dynamic_watts / 1000 * volts**2 * chip.top_speed / kind.capacity
                steps += [(price, carried, (tile,)) for tile in island.tiles]
        for _, faster, tiles in sorted(steps):
            if missing <= 1e-9:
                break
            for tile in tiles:
                if faster > mhz[tile]:
                    missing -= (faster - mhz[tile]) * per_mhz[tile]
                    mhz[tile] = faster
        return mhz

    def price(self, speed: float) -> float:
        """The joules of a further second's work, at this speed."""
        rung = bisect_left(self._speeds, speed - 1e-9)
        return self._prices[rung] if rung < len(self._prices) else inf

    def watts(self, speed: float) -> float:
        """Of the whole chip. Beyond its top speed, the last price goes on."""
        rung = bisect_left(self._speeds, speed, hi=len(self._speeds) - 1)
        return self._watts[rung] + self._prices[rung] * (speed - self._speeds[rung])

    def rung(self, speed: float) -> tuple[float, ...]:
        """Each tile's MHz, for the cheapest mix that is at least this fast."""
        return self._mhz[bisect_left(self._speeds, speed - 1e-9, hi=len(self._speeds) - 1)]
