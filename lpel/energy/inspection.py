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

    def __init__(self, scheduler: Scheduler, slowdown: float, at: float) -> None:
        self._scheduler = scheduler
        self._slowdown = slowdown
        # The work that each core's firing had had at `_since`.
        self._work, self._since = [0.0] * scheduler.cores, at

    def grow(self) -> None:
        self._work += [0.0] * (self._scheduler.cores - len(self._work))

    def advance(self, speeds: Sequence[float], at: float) -> None:
        """A firing's cost stays unknown until it ends: its work so far is its time by its speed."""
        since, self._since, work = self._since, at, self._work
        if at > since:
            for core, (_, _, began) in self._scheduler.running.items():
                if began < since:
                    work[core] += (at - since) * speeds[core]
                else:
                    work[core] = (at - began) * speeds[core]

    def running(self, at: float) -> dict[int, list[Running]]:
        """By job, once it has advanced to this time."""
        jobs, firing_work = defaultdict(list), self._work
        for core, (job, frame, began) in self._scheduler.running.items():
            origin = frame.origin
            work = depth = firing_work[core] if began < at else 0.0
            if origin.work:
                depth += frame.depth * self._slowdown
                work += sum(origin.work.values()) * self._slowdown / origin.unfinished
            records, hint = origin.count / origin.unfinished, origin.hint / origin.unfinished
            jobs[job.number].append(Running(core, at - _due(origin), records, work, depth, hint))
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
                    hints = [origin.hint / origin.unfinished for origin in group]
                    groups.append(Waiting(at - _due(group[0]), records, work, sum(hints), max(hints)))
        if (pace := job.submit.pace) and job.is_open and job.started is not None:
            size = (offered - job.counts.came_in) // _GROUPS + 1
            for first in range(job.counts.came_in, offered, size):
                age = at - job.started - pace.due(first)
                groups.append(Waiting(age, min(size, offered - first), 0.0, is_at_source=True))
        groups.sort(key=attrgetter("age"), reverse=True)
        return groups

    def finished(self, job: JobState) -> list[Finished]:
        """Since the last call."""
        scale = self._slowdown
        return [
            Finished(o.count, sum(o.work.values()) * scale, o.depth * scale, o.hint)
            for o in job.counts.take_batches()
        ]


def _due(origin: Origin) -> float:
    """Work that no record set off, such as a window's closing, is as old as its cause."""
    return origin.due[0] if origin.due else origin.arrived
