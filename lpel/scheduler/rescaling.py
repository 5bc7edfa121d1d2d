"""Gives a running job more lanes when those that it has would hold its cores up.

New batches are held back while a barrier has every lane save its state. Each lane is then split into several
with the same key groups between them, and only those that go to a new core leave theirs.
"""

from __future__ import annotations

from math import ceil

from lpel.scheduler.event_time import EventTime
from lpel.scheduler.frames import Frame, Origin
from lpel.scheduler.lanes import Lanes
from lpel.scheduler.queues import Queues
from snet.model.keys import GROUPS

# The busiest core's lanes may need this much more than a core's share of all work.
_TOLERANCE = 1.1
_MOST_LANES_PER_CORE = 4
# Each lane costs the conductor a part of every batch. So on a large cluster a job begins with few, and gets
# only as many more as keep them this busy.
_LANE_LOAD = 0.8
_REVIEW_SECONDS = 2.0


def first_lanes(*, combines: bool) -> int:
    """Lanes that only merge totals have little to do, and batches of such records are soon done."""
    return 16 if combines else 64


def lanes_needed(cores: int, keyed_share: float, least: int) -> int:
    return min(cores, max(least, ceil(keyed_share * cores / _LANE_LOAD)))


def split_factor(lanes: int, cores: int, keyed_share: float, least: int = GROUPS) -> int:
    """Each lane costs a firing for each batch, so there are only as many as an even load needs."""
    if (factor := ceil(lanes_needed(cores, keyed_share, least) / lanes)) * lanes <= cores:
        return factor
    factor = ceil(cores / lanes)
    while factor * lanes < _MOST_LANES_PER_CORE * cores:
        busiest = ceil(factor * lanes / cores) / (factor * lanes)
        if keyed_share * busiest * cores <= _TOLERANCE:
            break
        factor += 1
    return max(min(factor, GROUPS // lanes), 1)


class Rescaling:
    def __init__(self, queues: Queues, lanes: Lanes, event_time: EventTime, *, combines: bool) -> None:
        self._least = first_lanes(combines=combines)
        self.is_due = False
        self._queues = queues
        self._lanes = lanes
        self._event_time = event_time
        self._barrier: Origin | None = None
        self._held: list[Frame] = []
        self._reviewed_at = 0.0

    def note_growth(self) -> None:
        self.is_due = self._barrier is None and self._is_outgrown()

    def review(self, age: float) -> None:
        """The lanes' share of the work shows only in time, and may grow."""
        if age > self._reviewed_at + _REVIEW_SECONDS and len(self._lanes.homes) >= self._least:
            self._reviewed_at = age
            self.note_growth()

    def begin(self, barrier: Origin) -> None:
        self.is_due, self._barrier = False, barrier

    def share(self, frame: Frame) -> None:
        """Queue a new frame, once it is known for how many lanes it is to be cut."""
        if self._barrier is None:
            self._queues.share(frame)
        else:
            self._held.append(frame)

    def complete(self, barrier: Origin) -> None:
        """All frames up to this barrier have left."""
        if barrier is not self._barrier:
            return
        lanes = self._lanes
        if self._is_outgrown():
            lanes.split(split_factor(len(lanes.homes), len(lanes.alive), self._keyed_share(), self._least))
            self._event_time.start_over(len(lanes.homes))
        self._barrier, held, self._held = None, self._held, []
        for frame in held:
            self._queues.share(frame)

    def _is_outgrown(self) -> bool:
        lanes = self._lanes
        needed = lanes_needed(len(lanes.alive), self._keyed_share(), self._least)
        return 0 < len(lanes.homes) < needed and lanes.can_move

    def _keyed_share(self) -> float:
        stages = self._queues.stages
        keyed = sum(stage.cpu for stage in stages if stage.keyed)
        return keyed / sum(stage.cpu for stage in stages) if keyed else 0.0
