"""Linux's rules, as baselines. A tile is one cpufreq policy, in which the busiest core counts."""

from __future__ import annotations

from bisect import bisect_left
from itertools import compress

from governor.policy import Decision, GovernorError, Observation, Policy
from hwmodel.chip import Tile

_SAMPLING_SECONDS = 0.010
_HALF_LIFE_SECONDS = 32 * 1024e-6
_HEADROOM = 1.25
# The kernel counts utilisation in 1024ths, so less than this is none.
_LEAST_UTILISATION = 1 / 1024


class Ondemand(Policy):
    """Top speed above `up_threshold`; below it, the frequency nearest to the load's place in the range."""

    name = "ondemand"

    def __init__(self, *, up_threshold: float = 0.95, period: float = _SAMPLING_SECONDS) -> None:
        if not 0 < up_threshold <= 1:
            raise GovernorError(f"up_threshold is a share such as 0.95, not {up_threshold}")
        self.up_threshold = up_threshold
        self.period = period

    def decide(self, observation: Observation) -> Decision:
        chip, busy = observation.chip, observation.busy
        mhz = [0.0] * len(chip.tiles)
        for tile, load in compress(zip(chip.tile_of, busy, strict=True), busy):
            mhz[tile] = max(mhz[tile], self._frequency(chip.tiles[tile], load))
        highest = max(busy)
        reason = "load is over the threshold" if highest > self.up_threshold else "in proportion to load"
        return Decision(mhz, reason, rests=not highest)

    def _frequency(self, tile: Tile, load: float) -> float:
        points = tile.kind.points
        if load > self.up_threshold:
            return points[-1].mhz
        aim = points[0].mhz + load * (points[-1].mhz - points[0].mhz)
        return points[bisect_left(tile.kind.midpoints, aim)].mhz


class Schedutil(Policy):
    """A quarter more than the utilisation, which is a moving average of the share of top speed in use.

    Each core has one task. While it is awake, what it used when it last fell asleep counts if that is more.
    """

    name = "schedutil"

    def __init__(self, *, period: float = _SAMPLING_SECONDS) -> None:
        self.period = period
        self._utilisation: dict[int, float] = {}
        # The most that each task has used since it woke, and the same for the time before.
        self._peaks: dict[int, float] = {}
        self._remembered: dict[int, float] = {}

    def decide(self, observation: Observation) -> Decision:
        chip, busy, speeds = observation.chip, observation.busy, observation.setting.speeds
        kept, tops = 0.5 ** (observation.seconds / _HALF_LIFE_SECONDS), chip.top.speeds
        mhz = [0.0] * len(chip.tiles)
        awake = compress(range(chip.cores), busy)
        for core in {*awake, *self._utilisation, *self._peaks}:
            before = self._utilisation.pop(core, 0.0)
            now = demand = before * kept + (1 - kept) * busy[core] * speeds[core] / tops[core]
            if busy[core]:
                demand = max(now, self._remembered.get(core, 0.0))
                self._peaks[core] = max(now, self._peaks.get(core, 0.0))
            elif core in self._peaks:
                self._remembered[core] = self._peaks.pop(core)
            if now >= _LEAST_UTILISATION:
                self._utilisation[core] = now
            tile = chip.tile_of[core]
            kind = chip.tiles[tile].kind
            mhz[tile] = max(mhz[tile], kind.at_least(_HEADROOM * demand * kind.points[-1].mhz).mhz)
        return Decision(mhz, "in proportion to utilisation", rests=not self._utilisation)
