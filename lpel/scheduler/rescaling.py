"""Gives a running job more lanes when it has more cores than lanes.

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


def split_factor(lanes: int, cores: int, keyed_share: float) -> int:
    """Each lane costs a firing for each batch, so there are only as many as an even load needs."""
    factor = ceil(cores / lanes)
    while factor * lanes < _MOST_LANES_PER_CORE * cores:
        busiest = ceil(factor * lanes / cores) / (factor * lanes)
        if keyed_share * busiest * cores <= _TOLERANCE:
            break
        factor += 1
    return max(min(factor, GROUPS // lanes), 1)


class Rescaling:
    def __init__(self, queues: Queues, lanes: Lanes, event_time: EventTime) -> None:
        self.is_due = False
        self._queues = queues
        self._lanes = lanes
        self._event_time = event_time
        self._barrier: Origin | None = None
        self._held: list[Frame] = []

    def note_growth(self) -> None:
        self.is_due = self._barrier is None and self._lanes.is_outgrown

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
        lanes, stages = self._lanes, self._queues.stages
        if lanes.is_outgrown:
            keyed = sum(stage.cpu for stage in stages if stage.keyed)
            share = keyed / sum(stage.cpu for stage in stages) if keyed else 0.0
            lanes.split(split_factor(len(lanes.homes), len(lanes.alive), share))
            self._event_time.start_over(len(lanes.homes))
        self._barrier, held, self._held = None, self._held, []
        for frame in held:
            self._queues.share(frame)
