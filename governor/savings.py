"""How much there is to save on one fixed frequency. A missed target would forfeit all of it."""

from __future__ import annotations

from functools import lru_cache
from math import exp
from typing import NamedTuple

from governor.pools import pools_of
from hwmodel import Chip
from hwmodel.power import draw, resting_watts

# Caution starts to rise at the first of these shares saved, and is at its most from the second on.
_SLIGHT, _AMPLE = 0.1, 0.2
_MOST_CAUTION = 4.0


class _Fixed(NamedTuple):
    """The chip at one frequency, with its watts at rest and the further joules of a second's work.

    Up to a demand of `roomy`, batches get the `fastest` speed. Beyond it they may get the `slowest`.
    """

    capacity: float
    roomy: float
    fastest: float
    slowest: float
    watts: float
    joules: float


class Savings:
    """Where following demand saves much, some of that buys safety: a late result counts `caution` times as
    much. Where it saves little, the same safety would make a fixed frequency the better choice."""

    def __init__(self) -> None:
        self.caution = 1.0
        self._at = self._peak = self._seconds = self._work = self._joules = 0.0

    def note(self, chip: Chip, at: float, demand: float, sprint: float, memory: float) -> None:
        """Costly batches need a core with the speed `sprint`. The past fades over `memory` seconds."""
        seconds, self._at = at - (self._at or at), at
        kept = exp(-seconds / memory)
        self._peak = max(self._peak * kept, demand)
        self._seconds = self._seconds * kept + seconds
        self._work = self._work * kept + seconds * demand
        self._joules = self._joules * kept + seconds * pools_of(chip)[-1].mixer.watts(demand)
        for fixed in _fixed_frequencies(chip):
            speed = fixed.fastest if self._peak <= fixed.roomy else fixed.slowest
            if fixed.capacity >= self._peak and speed >= sprint:
                break
        if joules := fixed.watts * self._seconds + fixed.joules * self._work:
            share = (1 - self._joules / joules - _SLIGHT) / (_AMPLE - _SLIGHT)
            self.caution = _MOST_CAUTION ** min(max(share, 0.0), 1.0)


@lru_cache(maxsize=16)
def _fixed_frequencies(chip: Chip) -> list[_Fixed]:
    """Slowest first."""
    found = []
    for setting in map(chip.setting, chip.frequencies):
        capacity, watts = sum(setting.speeds), sum(resting_watts(setting))
        fastest, slowest = max(setting.speeds), min(setting.speeds)
        roomy, joules = fastest * len(pools_of(chip)[0].cores), (draw(setting).full - watts) / capacity
        found.append(_Fixed(capacity, roomy, fastest, slowest, watts, joules))
    return found
