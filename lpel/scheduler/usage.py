"""Tells how much of the cores' time each job has had, from what the scheduler counts anyway."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lpel.scheduler.job_state import JobState

if TYPE_CHECKING:
    from lpel.scheduler import Scheduler


def cpu_of(job: JobState) -> float:
    return job.share.loading_cpu + sum([stage.cpu for stage in job.queues.stages])


class Usage:
    """With `counts_waits`, a job has a core for as long as it holds it; otherwise, while it computes."""

    def __init__(self, scheduler: Scheduler, *, counts_waits: bool) -> None:
        self._scheduler = scheduler
        self._counts_waits = counts_waits
        # The scheduler forgets a job that has ended before its last seconds are taken.
        self._taken: dict[JobState, float] = {}

    def follow_jobs(self) -> None:
        """Call whenever a job has started or ended, after `take`."""
        self._taken = {job: self._taken.get(job, 0.0) for job in self._scheduler.jobs.values()}

    def take(self, at: float) -> dict[int, float]:
        """Seconds by job, since the last call."""
        if self._counts_waits:
            totals = {job: job.share.held_seconds for job in self._taken}
            for job, _, since in self._scheduler.running.values():
                if job in totals:
                    totals[job] += at - since
        else:
            totals = {job: cpu_of(job) for job in self._taken}
        # A total falls when a firing is lost with its core.
        seconds = {job.number: max(total - self._taken[job], 0.0) for job, total in totals.items()}
        self._taken = totals
        return seconds
