"""Integrates modelled power into energy, island by island."""

from __future__ import annotations

from collections.abc import Sequence
from operator import mul

from hwmodel.chip import Chip, Setting
from hwmodel.power import draw, sleep_savings


class Meter:
    def __init__(self, chip: Chip) -> None:
        self.joules: list[float] = []
        self.grow(chip)

    def grow(self, chip: Chip) -> None:
        """Go on with a chip that has further islands after the present ones."""
        self.joules += [0.0] * (len(chip.islands) - len(self.joules))
        self._island_of = [chip.tiles[tile].island for tile in chip.tile_of]

    def add(
        self, seconds: float, setting: Setting, busy: Sequence[float], asleep: Sequence[Sequence[float]] = ()
    ) -> None:
        """Account for `seconds` spent at `setting`, during which each core worked for its `busy` seconds,
        and was `asleep` for so long in each of its sleep states."""
        watts = draw(setting)
        self.joules = [joules + idle * seconds for joules, idle in zip(self.joules, watts.idle, strict=True)]
        if any(watts.working):
            for island, working, worked in zip(self._island_of, watts.working, busy, strict=True):
                self.joules[island] += working * worked
        if asleep:
            for island, savings, slept in zip(self._island_of, sleep_savings(setting), asleep, strict=True):
                self.joules[island] -= sum(map(mul, savings, slept))
