"""Moves a chip from one setting to another without ever passing through an unsafe one."""

from __future__ import annotations

from functools import lru_cache

from msgspec import Struct

from hwmodel.chip import Setting


class _Ramp(Struct, frozen=True):
    island: int
    volts: float
    ends: float


class Regulator:
    """Frequency changes at once. Voltage takes time, and the one regulator serves islands in turn.

    So frequency falls before its voltage does, and rises after. An island whose voltage is moving is
    held to the frequency of the lower level and charged for the higher.
    """

    def __init__(self, setting: Setting) -> None:
        self.setting = self.target = setting
        self._settled = list(setting.volts)
        self._ramp: _Ramp | None = None

    @property
    def next_change(self) -> float | None:
        """When `advance` next has something to do."""
        return self._ramp.ends if self._ramp else None

    def request(self, target: Setting, now: float) -> None:
        self.target = target
        self.advance(now)

    def advance(self, now: float) -> None:
        self._ramp = self._ramp or self._next_ramp(now)
        while self._ramp and self._ramp.ends <= now:
            self._settled[self._ramp.island] = self._ramp.volts
            self._ramp = self._next_ramp(self._ramp.ends)
        if self._ramp is None:
            self.setting = self.target
            return
        lowest, highest = list(self._settled), list(self._settled)
        moving = self._ramp.island
        lowest[moving], highest[moving] = sorted((self._settled[moving], self._ramp.volts))
        self.setting = _on_the_way(self.target, tuple(lowest), tuple(highest))

    def _next_ramp(self, starts: float) -> _Ramp | None:
        rises = [wanted - settled for wanted, settled in zip(self.target.volts, self._settled, strict=True)]
        if not any(rises):
            return None
        # Rises go first, because work is waiting for them.
        island = rises.index(max(rises) if max(rises) > 0 else min(rises))
        return _Ramp(island, self.target.volts[island], starts + self.target.chip.voltage_change_seconds)


@lru_cache(maxsize=4096)
def _on_the_way(target: Setting, lowest: tuple[float, ...], highest: tuple[float, ...]) -> Setting:
    chip = target.chip
    caps = [island.kind.fastest_at(volts) for island, volts in zip(chip.islands, lowest, strict=True)]
    mhz = [min(wanted, caps[tile.island]) for tile, wanted in zip(chip.tiles, target.mhz, strict=True)]
    return Setting(chip, tuple(mhz), highest)
