"""The paper's policy for any number of cores, and with an eye on the backlog."""

from __future__ import annotations

from collections import deque
from typing import Any

from governor.paper import WAITING_THRESHOLD, Paper, step
from governor.policy import Observation

_PAPER_CORES = 48
_TREND_PERIODS = 4


class Ema(Paper):
    """The paper's policy sits still under an overload below its threshold, and slows down while cores wait
    behind one busy stage. Either way the backlog grows without end, so here that forces a speed-up."""

    name = "ema"

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._recent: deque[Observation] = deque(maxlen=_TREND_PERIODS)

    def _choose(self, observation: Observation) -> tuple[float | None, str]:
        self._recent.append(observation)
        if observation.sink_waiting:
            return step(observation, -1), "the sink is behind"
        if all(seen.source_waiting for seen in self._recent):
            return observation.chip.frequencies[-1], "the source is waiting"
        offered = sum(seen.offered for seen in self._recent) / len(self._recent)
        finished = sum(seen.finished for seen in self._recent) / len(self._recent)
        # This many are in flight even when the cores keep up.
        usual = max(observation.chip.cores, min(offered, finished) * (self._service + self.period))
        if observation.backlog <= usual:
            return super()._choose(observation)
        if observation.backlog <= self._recent[0].backlog:
            return None, "the backlog is draining"
        enough = observation.mhz * min(offered / finished if finished else 2, 2)
        faster = [mhz for mhz in observation.chip.frequencies if mhz <= enough]
        return max([step(observation, +1), *faster]), "the backlog keeps growing"

    def _waiting_threshold(self, observation: Observation) -> float:
        if self.waiting_threshold is None:
            return WAITING_THRESHOLD * observation.chip.cores / _PAPER_CORES
        return self.waiting_threshold

    def _settling_seconds(self, observation: Observation, mhz: float) -> float:
        settling = super()._settling_seconds(observation, mhz)
        # Slow records must not delay the speed-up that would make them fast.
        return min(settling, _TREND_PERIODS * self.period) if mhz > observation.mhz else settling
