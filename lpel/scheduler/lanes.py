"""Where a job's lanes live, and what their cores have said of them."""

from __future__ import annotations

from lpel.wire.messages import Snapshot, State
from lpel.wire.shared_buffer import Payload


class Lanes:
    """A job keeps its number of lanes for good, whatever becomes of the cores."""

    def __init__(self, count: int, cores: list[int], snapshot: Snapshot) -> None:
        self.homes = [0] * count
        self.generation = 0
        self._saved = _by_lane(snapshot)
        # By stage and lane, for those that have fired in this generation.
        self.states: dict[tuple[int, int], State] = {}
        self.alarms: dict[tuple[int, int], float] = {}
        self.bytes = 0
        self.homes = self.spread(cores)

    def spread(self, cores: list[int]) -> list[int]:
        return [cores[lane % len(cores)] for lane in range(len(self.homes))] if cores else self.homes

    def start_again(self, cores: list[int], snapshot: Snapshot) -> None:
        self.homes, self.generation = self.spread(cores), self.generation + 1
        self.states, self.bytes, self._saved = {}, 0, _by_lane(snapshot)

    def take_saved(self, stage: int, lane: int) -> Payload:
        """What a lane starts from, for its first firing."""
        return self._saved.pop((stage, lane), None)

    def note(self, stage: int, lane: int, state: State) -> None:
        before = self.states.get((stage, lane))
        self.bytes += state.bytes - (before.bytes if before else 0)
        self.states[stage, lane] = state
        if state.alarm is None:
            self.alarms.pop((stage, lane), None)
        else:
            self.alarms[stage, lane] = state.alarm


def _by_lane(snapshot: Snapshot) -> dict[tuple[int, int], Payload]:
    return {(stage, lane): saved for stage, lanes in snapshot.states.items() for lane, saved in lanes.items()}
