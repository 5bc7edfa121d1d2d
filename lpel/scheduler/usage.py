"""Tells how much of the cores' time each job has had, from what the scheduler counts anyway."""

from __future__ import annotations

from lpel.scheduler import Scheduler
from lpel.scheduler.job_state import JobState


class Usage:
    """With `counts_waits`, a job has a core for as long as it holds it; otherwise, while it computes."""

    def __init__(self, scheduler: Scheduler, *, counts_waits: bool) -> None:
        self._scheduler = scheduler
        self._counts_waits = counts_waits
        # The scheduler forgets a job that has ended before its last seconds are taken.
        self._taken: dict[JobState, float] = {}

    def follow_jobs(self) -> None:
        """Call whenever a job has started or ended, after `take`."""
        self._taken = {flow: self._taken.get(flow, 0.0) for flow in self._scheduler.flows.values()}

    def take(self, at: float) -> dict[int, float]:
        """Seconds by job, since the last call."""
        if self._counts_waits:
            totals = {flow: flow.held_seconds for flow in self._taken}
            for flow, _, since in self._scheduler.running.values():
                if flow in totals:
                    totals[flow] += at - since
        else:
            totals = {flow: sum([stage.cpu for stage in flow.stages]) for flow in self._taken}
        # A total falls when a firing is lost with its core.
        seconds = {flow.job: max(total - self._taken[flow], 0.0) for flow, total in totals.items()}
        self._taken = totals
        return seconds
