"""Turns the scheduler's counts into what a policy sees."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import repeat
from operator import sub, truediv
from typing import NamedTuple

from governor import Observation
from governor.jobs import Due, Grouping, Job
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
        self._inspector = Inspector(scheduler, slowdown, at)
        self._busy = busy_seconds(scheduler, at)
        self._seen: dict[int, _Counts] = {}

    def grow(self) -> None:
        """The scheduler has more cores now."""
        self._busy += self._scheduler.busy[len(self._busy) :]
        self._inspector.grow()

    def note_work(self, setting: Setting, at: float) -> None:
        """The chip has been at this setting since the last call. For a policy that sees jobs."""
        self._inspector.advance(setting.speeds, at)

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
        for number, job in self._scheduler.jobs.items():
            was = self._seen.get(number, _NONE_YET)
            offered = max(was.offered, offered_by(job, at))
            seen[number] = _Counts(
                offered, job.counts.finished, job.output.latencies.records, job.output.latencies.late
            )
            observation.offered += (offered - was.offered) / seconds
            observation.finished += (job.counts.finished - was.finished) / seconds
            observation.backlog += backlog(job, offered)
            observation.longest_service = max(observation.longest_service, job.counts.take_longest_service())
            if not job.output.is_behind:
                observation.sink_waiting = False
                if _is_held_back(job) and job.started is not None and not job.submit.pace:
                    held_back.add(number)
            job.admission.take_ran_out()
        observation.source_waiting = bool(held_back)
        if with_jobs:
            observation.jobs = self._jobs(seen, at)
            for shown in observation.jobs:
                shown.is_held_back, shown.due = shown.number in held_back, dues.get(shown.number)
        self.since, self._busy, self._seen = at, busy, seen
        return observation

    def _jobs(self, seen: dict[int, _Counts], at: float) -> list[Job]:
        inspector = self._inspector
        running = inspector.running(at)
        jobs = []
        for number, job in self._scheduler.jobs.items():
            now, was = seen[number], self._seen.get(number, _NONE_YET)
            jobs.append(
                Job(
                    number,
                    job.submit.latency,
                    arrived=now.offered - was.offered,
                    released=now.released - was.released,
                    late=now.late - was.late,
                    running=running[number],
                    waiting=inspector.waiting(job, now.offered, at),
                    finished=inspector.finished(job),
                    room=job.admission.room if job.is_open and not job.submit.pace else None,
                    is_ordered=job.submit.ordered,
                    window=job.admission.window,
                    hold=min(job.slack.waited, job.slack.hold),
                    grouping=_grouping(job),
                )
            )
        return jobs


def _grouping(job: JobState) -> Grouping | None:
    slack = job.slack
    if not (slack.is_governed and slack.knows_calls):
        return None
    return Grouping(job.submit.smallest_batch, slack.per_call, slack.per_record, slack.share)


def busy_seconds(scheduler: Scheduler, at: float) -> list[float]:
    """For how long each core has had a firing, up to now."""
    busy = scheduler.busy.copy()
    for core, (_, _, since) in scheduler.running.items():
        busy[core] += at - since
    return busy


def offered_by(job: JobState, at: float) -> int:
    """How many records the source is known to have had ready. A later answer may be lower."""
    if not job.submit.pace:
        return max(job.counts.arrived, job.counts.came_in)
    return max(_due(job, at) if _is_held_back(job) else 0, job.counts.came_in)


def backlog(job: JobState, offered: int) -> int:
    # A source's own count may be an estimate, which it lowers again.
    arrived = offered if job.submit.pace else max(job.counts.arrived, job.counts.came_in)
    return (arrived if job.is_open else job.counts.came_in) - job.counts.finished - job.counts.dropped


def _is_held_back(job: JobState) -> bool:
    return job.is_open and (job.admission.ran_out or job.admission.is_exhausted)


def _due(job: JobState, at: float) -> int:
    pace = job.submit.pace
    return pace.count_by(at - job.started) if pace and job.started is not None else 0
