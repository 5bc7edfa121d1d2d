"""Turns the scheduler's counts into what a policy sees."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import repeat
from operator import sub, truediv
from typing import NamedTuple

from governor import Observation
from governor.jobs import Due, Job
from hwmodel import Setting
from lpel.energy.inspection import Inspector
from lpel.scheduler import Scheduler
from lpel.scheduler.job_state import JobState


class _Counts(NamedTuple):
    """A job's records so far."""

    offered: int = 0
    finished: int = 0
    released: float = 0.0
    late: float = 0.0


_NONE_YET = _Counts()


class Observer:
    def __init__(self, scheduler: Scheduler, slowdown: float, at: float) -> None:
        self.since = at
        self._scheduler = scheduler
        self._inspector = Inspector(scheduler, slowdown)
        self._busy = busy_seconds(scheduler, at)
        self._seen: dict[int, _Counts] = {}

    def grow(self) -> None:
        """The scheduler has more cores now."""
        self._busy += self._scheduler.busy[len(self._busy) :]
        self._inspector.grow()

    def observe(
        self, setting: Setting, at: float, dues: Mapping[int, Due], *, with_jobs: bool
    ) -> Observation:
        """The time since the last call. `dues` has the deadlines, by job."""
        seconds, busy = at - self.since, busy_seconds(self._scheduler, at)
        shares = list(map(truediv, map(sub, busy, self._busy), repeat(seconds)))
        observation = Observation(at, seconds, setting, 0.0, 0.0, len(shares) - sum(shares), 0, busy=shares)
        # Slowing down for one job's sink would hold the others up.
        observation.sink_waiting = True
        seen, held_back = {}, set()
        for job, flow in self._scheduler.flows.items():
            was = self._seen.get(job, _NONE_YET)
            offered = max(was.offered, offered_by(flow, at))
            seen[job] = _Counts(offered, flow.finished, flow.latencies.records, flow.latencies.late)
            observation.offered += (offered - was.offered) / seconds
            observation.finished += (flow.finished - was.finished) / seconds
            observation.backlog += backlog(flow, offered)
            observation.longest_service = max(observation.longest_service, flow.longest_service)
            if not flow.sink_is_behind:
                observation.sink_waiting = False
                if _is_held_back(flow) and flow.started is not None and not flow.submit.pace:
                    held_back.add(job)
            flow.longest_service, flow.admission.ran_out = 0.0, False
        observation.source_waiting = bool(held_back)
        if with_jobs:
            observation.jobs = self._jobs(seen, setting, at)
            for shown in observation.jobs:
                shown.is_held_back, shown.due = shown.number in held_back, dues.get(shown.number)
        self.since, self._busy, self._seen = at, busy, seen
        return observation

    def _jobs(self, seen: dict[int, _Counts], setting: Setting, at: float) -> list[Job]:
        inspector = self._inspector
        running = inspector.running(setting.speeds, self.since, at)
        jobs = []
        for number, flow in self._scheduler.flows.items():
            now, was = seen[number], self._seen.get(number, _NONE_YET)
            jobs.append(
                Job(
                    number,
                    flow.submit.latency,
                    arrived=now.offered - was.offered,
                    released=now.released - was.released,
                    late=now.late - was.late,
                    running=running[number],
                    waiting=inspector.waiting(flow, now.offered, at),
                    finished=inspector.finished(flow),
                    room=flow.admission.room if flow.is_open and not flow.submit.pace else None,
                )
            )
        return jobs


def busy_seconds(scheduler: Scheduler, at: float) -> list[float]:
    """For how long each core has had a firing, up to now."""
    busy = scheduler.busy.copy()
    for core, (_, _, since) in scheduler.running.items():
        busy[core] += at - since
    return busy


def offered_by(flow: JobState, at: float) -> int:
    """How many records the source is known to have had ready. A later answer may be lower."""
    if not flow.submit.pace:
        return max(flow.records_arrived, flow.records_in)
    return max(_due(flow, at) if _is_held_back(flow) else 0, flow.records_in)


def backlog(flow: JobState, offered: int) -> int:
    # A source's own count may be an estimate, which it lowers again.
    arrived = offered if flow.submit.pace else max(flow.records_arrived, flow.records_in)
    return (arrived if flow.is_open else flow.records_in) - flow.finished - flow.dropped


def _is_held_back(flow: JobState) -> bool:
    return flow.is_open and (flow.admission.ran_out or flow.admission.is_exhausted)


def _due(flow: JobState, at: float) -> int:
    pace = flow.submit.pace
    return pace.count_by(at - flow.started) if pace and flow.started is not None else 0
