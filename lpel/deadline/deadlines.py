"""Watches the jobs that have deadlines: keeps their forecasts, predicts their ends, and warns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf

from msgspec import Struct

from governor.jobs import Due, Remaining
from hwmodel import Setting
from lpel.deadline.forecast import Forecast
from lpel.deadline.shares import weights
from lpel.report import show_seconds
from lpel.scheduler import Scheduler
from lpel.scheduler.frames import Origin
from lpel.scheduler.job_state import JobState
from lpel.scheduler.usage import Usage
from lpel.wire.messages import Message, Warned

# A job must look hopeless in so many periods running, and for this share of its deadline or a second.
_DOUBTS, _DOUBTING_SHARE, _DOUBTING_SECONDS = 3, 0.03, 1.0
_SHARE_MEMORY = 0.8


class _Watched(Struct):
    forecast: Forecast
    due: Due
    doubts: int = 0
    doubted_since: float = inf
    is_planned: bool = False
    is_warned: bool = False


class Deadlines:
    def __init__(self, scheduler: Scheduler, slowdown: float, at: float) -> None:
        self._scheduler = scheduler
        self._slowdown = slowdown
        self._usage = Usage(scheduler, counts_waits=True)
        self._usage.follow_jobs()
        self._usage.take(at)
        self._at = at
        self._watched: dict[JobState, _Watched] = {}
        # Of the chip: what jobs with latency targets have used lately.
        self._urgent_share = 0.0

    @property
    def dues(self) -> dict[int, Due]:
        """By job."""
        return {job.number: watched.due for job, watched in self._watched.items()}

    def update(self, setting: Setting, at: float) -> list[Message]:
        """The chip has had this setting since the last call. Gives warnings for the clients."""
        if at <= self._at:
            return []
        seconds, self._at = at - self._at, at
        held = self._usage.take(at)
        self._usage.follow_jobs()
        jobs = [job for job in self._scheduler.jobs.values() if job.started is not None]
        speed, top_speed, all_held = sum(setting.speeds), sum(setting.chip.top.speeds), sum(held.values())
        urgent = sum(held.get(job.number, 0.0) for job in jobs if job.submit.latency)
        urgent *= speed / top_speed / (seconds * self._scheduler.cores)
        self._urgent_share += (urgent - self._urgent_share) * (1 - _SHARE_MEMORY)
        known, self._watched = self._watched, {}
        for job in jobs:
            if (deadline := job.submit.deadline) and job.started is not None:
                watched = known.get(job) or _Watched(Forecast(job, self._slowdown), Due(deadline, deadline))
                # Time in which cores waited is shared out like the rest.
                share = held.get(job.number, 0.0) / all_held if all_held else 1 / len(jobs)
                elapsed = max(at - job.started, seconds)
                running = self._running_work(job, setting.speeds, at)
                remaining = watched.forecast.update(seconds, speed * share, running, elapsed)
                watched.due = Due(deadline, job.started + deadline - at, remaining)
                self._watched[job] = watched
        self._watched = dict(sorted(self._watched.items(), key=lambda entry: entry[1].due.left))
        warnings = self._judge(top_speed * (1 - self._urgent_share), at)
        self._predict(speed)
        hopeful = {job: w.due for job, w in self._watched.items() if not w.due.is_hopeless}
        self._scheduler.weigh(weights(jobs, hopeful, speed, self._urgent_share * top_speed))
        return warnings

    def note_plans(self, finishes: Mapping[int, float]) -> None:
        """By job: in how many seconds from the last update the governor means it to end."""
        for job, watched in self._watched.items():
            watched.is_planned = job.number in finishes
            if watched.is_planned:
                self._scheduler.predict(
                    job.number, watched.due.seconds - watched.due.left + finishes[job.number]
                )

    def _running_work(self, job: JobState, speeds: Sequence[float], at: float) -> dict[Origin, float]:
        work: defaultdict[Origin, float] = defaultdict(float)
        for core, (owner, frame, since) in self._scheduler.running.items():
            if owner is job:
                work[frame.origin] += (at - since) * speeds[core]
        return work

    def _judge(self, top_speed: float, at: float) -> list[Message]:
        """Find the jobs that top speed cannot save, each after those before it that it can."""
        warnings: list[Message] = []
        before = 0.0
        for job, watched in self._watched.items():
            due, remaining = watched.due, watched.due.remaining or Remaining()
            if (before + remaining.least) / max(top_speed, 1e-9) <= due.left:
                before += remaining.work
                watched.doubts, watched.doubted_since = 0, inf
                continue
            watched.doubts, watched.doubted_since = watched.doubts + 1, min(watched.doubted_since, at)
            patience = min(_DOUBTING_SHARE * due.seconds, _DOUBTING_SECONDS)
            due.is_hopeless = due.left < 0 or (
                watched.doubts >= _DOUBTS and at - watched.doubted_since >= patience
            )
            if due.is_hopeless and due.remaining and not watched.is_warned and before + remaining.work:
                needed = due.seconds - due.left + (before + remaining.work) / max(top_speed, 1e-9)
                text = _warning(due, needed)
                watched.is_warned = True
                self._scheduler.warn(job.number, text)
                warnings.append(Warned(job.number, text))
        return warnings

    def _predict(self, speed: float) -> None:
        """Where the governor has no plan, jobs take their turns at the speed that they have had together."""
        together = sum(watched.forecast.recent_speed for watched in self._watched.values()) or speed
        work = 0.0
        for job, watched in sorted(self._watched.items(), key=lambda entry: entry[1].due.is_hopeless):
            if remaining := watched.due.remaining:
                work += remaining.work
                if not watched.is_planned:
                    self._scheduler.predict(
                        job.number, watched.due.seconds - watched.due.left + work / together
                    )


def _warning(due: Due, needed: float) -> str:
    deadline, elapsed, whole = map(show_seconds, (due.seconds, due.seconds - due.left, needed))
    return (
        f"the deadline of {deadline} cannot be met: after {elapsed}, top speed looked to need {whole} in all"
    )
