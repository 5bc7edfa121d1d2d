"""Learns how fast a real processor's clocks go, which power and heat may hold under what was asked."""

from __future__ import annotations

import dataclasses
from collections import defaultdict, deque
from collections.abc import Sequence

from msgspec import structs

from hwmodel import Chip, Setting

# A reading within this share of a frequency has reached it.
_REACHED = 0.96
# A clock is read four times a second. Its ceiling falls when so many readings agree, and rises at once.
_READINGS = 6
# The kernel's figure for an idle CPU says nothing.
_BUSY = 0.5


class Ceilings:
    """`chip` is the `whole` one without the points that are out of reach.

    Whoever asks for a tile's highest point there gets the real top one. That costs nothing while the ceiling
    holds, and shows when it lifts.
    """

    def __init__(self, whole: Chip) -> None:
        self.chip = self._whole = whole
        self._ceilings = list(whole.top.mhz)
        self._short: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=_READINGS))
        # By tile: when it was last read, and its cores' CPU time until then.
        self._read: dict[int, tuple[float, Sequence[float]]] = {}

    def note(self, tile: int, asked: float, running: float, cpu: Sequence[float], at: float) -> bool:
        """A reading in MHz, with all cores' CPU seconds so far. True if it has changed `chip`."""
        cores, ceiling = self._whole.tiles[tile].cores, self._ceilings[tile]
        used = cpu[cores.start : cores.stop]
        since, before = self._read.get(tile, (at, used))
        self._read[tile] = at, used
        is_busy = max(now - was for now, was in zip(used, before, strict=True)) > _BUSY * (at - since)
        short = self._short[tile]
        if self._point_under(tile, min(running, asked)) > ceiling:
            return self._move(tile, min(running, asked))
        if running >= _REACHED * min(asked, ceiling):
            # Only readings of a speed that it has since reached are outdated.
            if short and running > max(short):
                short.clear()
        elif is_busy:
            short.append(running)
        return len(short) == _READINGS and self._move(tile, max(short))

    def delivered(self, setting: Setting) -> Setting:
        """What comes of a setting of the whole chip."""
        return setting if self.chip is self._whole else self.chip.setting(setting.mhz)

    def to_ask(self, setting: Setting) -> Setting:
        if self.chip is self._whole:
            return setting
        tiles = zip(setting.mhz, self._ceilings, self._whole.top.mhz, strict=True)
        return self._whole.setting([top if mhz >= ceiling else mhz for mhz, ceiling, top in tiles])

    def _point_under(self, tile: int, running: float) -> float:
        points = self._whole.tiles[tile].kind.points
        return max((point.mhz for point in points if _REACHED * point.mhz <= running), default=points[0].mhz)

    def _move(self, tile: int, running: float) -> bool:
        self._short[tile].clear()
        before, self._ceilings[tile] = self._ceilings[tile], self._point_under(tile, running)
        if self._ceilings[tile] == before:
            return False
        whole = self._whole
        # A real machine's islands have one tile each.
        kinds = [
            dataclasses.replace(
                each.kind,
                name=f"{each.kind.name}, up to {ceiling:g} MHz",
                points=tuple(point for point in each.kind.points if point.mhz <= ceiling),
            )
            for each, ceiling in zip(whole.tiles, self._ceilings, strict=True)
        ]
        self.chip = dataclasses.replace(
            whole,
            tiles=tuple(structs.replace(each, kind=kinds[n]) for n, each in enumerate(whole.tiles)),
            islands=tuple(structs.replace(each, kind=kinds[each.tiles[0]]) for each in whole.islands),
        )
        if self._ceilings == list(whole.top.mhz):
            self.chip = whole
        return True
