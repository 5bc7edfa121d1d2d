"""Finds the ages of the records in flight, and the work that they have had."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from governor.jobs import Finished, Running, Waiting
from lpel.scheduler import Scheduler
from lpel.scheduler.frames import Origin
from lpel.scheduler.job_state import JobState

# A queue is described by this many groups at most, however long it is.
_GROUPS = 8


class Inspector:
    """`slowdown` turns the host's CPU seconds into work."""

    def __init__(self, scheduler: Scheduler, slowdown: float) -> None:
        self._scheduler = scheduler
        self._slowdown = slowdown
        self._work = [0.0] * scheduler.cores

    def grow(self) -> None:
        self._work += [0.0] * (self._scheduler.cores - len(self._work))

    def running(self, speeds: Sequence[float], since: float, at: float) -> dict[int, list[Running]]:
        """By job. A firing's cost stays unknown until it ends: its work so far is its time by its speed."""
        jobs, firing_work = defaultdict(list), self._work
        for core, (job, frame, began) in self._scheduler.running.items():
            if began < since:
                work = firing_work[core] = firing_work[core] + (at - since) * speeds[core]
            else:
                work = firing_work[core] = (at - began) * speeds[core]
            origin = frame.origin
            depth = work
            if origin.work:
                depth += frame.depth * self._slowdown
                work += sum(origin.work.values()) * self._slowdown / origin.unfinished
            records = origin.count / origin.unfinished
            jobs[job.number].append(Running(core, at - _due(origin), records, work, depth))
        return jobs

    def waiting(self, job: JobState, offered: int, at: float) -> list[Waiting]:
        groups = []
        for stage in job.queues.ready:
            for tasks in (stage.shared, *stage.pinned.values()):
                origins = [task.frame.origin for task in sorted(tasks)]
                size = len(origins) // _GROUPS + 1
                for start in range(0, len(origins), size):
                    group = origins[start : start + size]
                    records = sum([origin.count / origin.unfinished for origin in group])
                    # The first stands for the work that each has had.
                    work = sum(group[0].work.values()) * self._slowdown / group[0].unfinished * len(group)
                    groups.append(Waiting(at - _due(group[0]), records, work))
        if (pace := job.submit.pace) and job.is_open and job.started is not None:
            size = (offered - job.counts.came_in) // _GROUPS + 1
            for first in range(job.counts.came_in, offered, size):
                groups.append(Waiting(at - job.started - pace.due(first), min(size, offered - first), 0.0))
        groups.sort(key=attrgetter("age"), reverse=True)
        return groups

    def finished(self, job: JobState) -> list[Finished]:
        """Since the last call."""
        scale = self._slowdown
        return [
            Finished(o.count, sum(o.work.values()) * scale, o.depth * scale)
            for o in job.counts.take_batches()
        ]


def _due(origin: Origin) -> float:
    """Work that no record set off, such as a window's closing, is as old as its cause."""
    return origin.due[0] if origin.due else origin.arrived
