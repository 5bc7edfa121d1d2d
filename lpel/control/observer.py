"""Turns the scheduler's counts into what a policy sees."""

from __future__ import annotations

from operator import sub

from governor import Observation
from hwmodel import Setting
from lpel.scheduler import Scheduler
from lpel.scheduler.flow import Flow


class Observer:
    def __init__(self, scheduler: Scheduler, at: float) -> None:
        self._scheduler = scheduler
        self._since = at
        self._busy = busy_seconds(scheduler, at)
        # For each job, the records offered and finished when it was last observed.
        self._seen: dict[int, tuple[int, int]] = {}

    def observe(self, setting: Setting, at: float) -> Observation:
        """The time since the last call."""
        seconds, busy = at - self._since, busy_seconds(self._scheduler, at)
        shares = [worked / seconds for worked in map(sub, busy, self._busy)]
        observation = Observation(at, seconds, setting, 0.0, 0.0, len(shares) - sum(shares), 0, busy=shares)
        seen = {}
        for job, flow in self._scheduler.flows.items():
            was_offered, was_finished = self._seen.get(job, (0, 0))
            is_held_back = flow.is_open and (flow.admission.ran_out or flow.admission.is_exhausted)
            offered = max(was_offered, _due(flow, at) if is_held_back else 0, flow.records_in)
            seen[job] = (offered, flow.finished)
            observation.offered += (offered - was_offered) / seconds
            observation.finished += (flow.finished - was_finished) / seconds
            observation.backlog += (offered if flow.is_open else flow.records_in) - flow.finished
            observation.longest_service = max(observation.longest_service, flow.longest_service)
            if is_held_back and flow.started is not None and not (flow.submit.pace or flow.sink_is_behind):
                observation.source_waiting = True
            flow.longest_service, flow.admission.ran_out = 0.0, False
        # Slowing down for one job's sink would hold the others up.
        observation.sink_waiting = all(flow.sink_is_behind for flow in self._scheduler.flows.values())
        self._since, self._busy, self._seen = at, busy, seen
        return observation


def busy_seconds(scheduler: Scheduler, at: float) -> list[float]:
    """For how long each core has had a firing, up to now."""
    busy = scheduler.busy.copy()
    for core, (_, _, since) in scheduler.running.items():
        busy[core] += at - since
    return busy


def _due(flow: Flow, at: float) -> int:
    pace = flow.submit.pace
    return pace.count_by(at - flow.started) if pace and flow.started is not None else 0
