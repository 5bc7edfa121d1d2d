"""What it costs the chip to run one batch faster than the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from hwmodel import Chip
from hwmodel.hull import lower_hull

# The share of the time for which the other cores of a tile are taken to be at work.
_CROWDING = 0.5
# Company is judged afresh after so many looks at a running batch, in shares of this size. Earlier looks then
# keep this weight.
_LOOKS, _GRAIN, _MEMORY = 300, 0.1, 0.7

# For each frequency that a batch's neighbours may need of its island: the share of the time that they do.
Company = tuple[tuple[float, float], ...]
ALONE: Company = ((0.0, 1.0),)


class Gears(NamedTuple):
    """The frequencies worth using, slowest first, with the seconds and the joules of a second's work.
    Between each and the next is the price of time, in watts, above which the faster is the better."""

    mhz: list[float]
    paces: list[float]
    joules: list[float]
    prices: list[float]


@lru_cache(maxsize=256)
def gears_of(chip: Chip, tile: int, company: Company = ALONE) -> Gears:
    """A core pays for its own frequency. If that raises the voltage, it pays for the whole island, whose
    other cores go as fast as before, or as fast as itself if they are of its tile."""
    kind, mates = chip.tiles[tile].kind, len(chip.tiles[tile].cores) - 1
    others = sum([len(chip.tiles[n].cores) for n in chip.islands[chip.tiles[tile].island].tiles]) - 1

    def watts(mhz: float, needed: float, had: float) -> float:
        volts, usual = max(needed, had), kind.fastest_at(had)
        switching = kind.dynamic_watts * mhz / 1000 * (1 - kind.idle_share)
        own = kind.waiting_watts(mhz, volts) + switching * (
            volts**2 + _CROWDING * mates * (volts**2 - had**2)
        )
        if kind.sleep:
            return own
        raised = kind.waiting_watts(usual, volts) - kind.waiting_watts(usual, had)
        return own + others * raised - kind.waiting_watts(kind.points[0].mhz, had)

    options = []
    for point in kind.points:
        speed = kind.capacity * point.mhz / chip.top_speed
        mean = sum(
            [share * watts(point.mhz, point.volts, kind.at_least(mhz).volts) for mhz, share in company]
        )
        options.append((-1 / speed, mean / speed))
    # Where cores sleep, the slowest frequencies may be dearer as well as slower.
    first = min(range(len(options)), key=lambda n: options[n][1])
    steps = lower_hull(options[first:], skip_straight=True)
    gears = [first, *(first + index for index, _ in steps)]
    return Gears(
        [kind.points[n].mhz for n in gears],
        [-options[n][0] for n in gears],
        [options[n][1] for n in gears],
        [price for _, price in steps],
    )


class Neighbours:
    """Learns how often a batch on each kind of core has company: a voltage that others need is cheap."""

    def __init__(self) -> None:
        self.company: dict[str, Company] = {}
        self._looks: dict[str, defaultdict[float, float]] = {}
        self._fresh = 0

    def note(self, chip: Chip, needs: Iterable[tuple[int, float]]) -> None:
        """Of the batches that run now: each one's tile, and the MHz that it needs."""
        by_island = defaultdict(list)
        for tile, mhz in needs:
            by_island[chip.tiles[tile].island].append(mhz)
        for island, wishes in by_island.items():
            *_, second, first = sorted([0.0, *wishes])
            looks = self._looks.setdefault(chip.islands[island].kind.name, defaultdict(float))
            looks[second] += 1
            looks[first] += len(wishes) - 1
            self._fresh += len(wishes)
        if self._fresh >= _LOOKS:
            self._fresh, self.company = 0, {kind: _company(looks) for kind, looks in self._looks.items()}
            for looks in self._looks.values():
                looks.update({mhz: count * _MEMORY for mhz, count in looks.items()})


def _company(looks: dict[float, float]) -> Company:
    """Rounded, so that plans need not change with every look."""
    total, company, so_far, given = sum(looks.values()), [], 0.0, 0.0
    for mhz in sorted(looks, reverse=True)[:-1]:
        so_far += looks[mhz] / total
        if (share := so_far // _GRAIN * _GRAIN - given) > 0:
            company.append((mhz, share))
            given += share
    return (*company, (0.0, 1 - given))
