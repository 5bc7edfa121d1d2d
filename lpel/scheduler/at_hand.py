"""The firings that wait at remote cores, so that a core need not idle while its result is on the way."""

from __future__ import annotations

from collections import deque

from lpel.scheduler.job_state import JobState
from lpel.scheduler.stage import Task

# A core has enough at hand once that outlasts a slow round trip.
_ENOUGH_SECONDS = 0.01
_MOST_FIRINGS = 8
# Beside so long a firing a round trip costs little, and other cores could run what waits behind it.
_LONG_SECONDS = 0.5


class AtHand:
    """All that waits at a core belongs to the job that runs there, so a box that hangs holds up no other job.

    A job's `cores.wanting` has a bit for each core that runs it and could do with more.
    """

    def __init__(self) -> None:
        self._waiting: dict[int, deque[Task]] = {}

    def add(self, core: int, task: Task) -> None:
        self._waiting.setdefault(core, deque()).append(task)

    def take(self, core: int) -> Task | None:
        """The one that the core has gone on to."""
        waiting = self._waiting.get(core)
        return waiting.popleft() if waiting else None

    def take_all(self, core: int) -> list[Task]:
        return list(self._waiting.pop(core, ()))

    def review(self, job: JobState, core: int, running: Task | None) -> None:
        """Call whenever what a core has of a job has changed."""
        job.cores.wanting &= ~(1 << core)
        stages, waiting = job.queues.stages, self._waiting.get(core, ())
        if (
            running
            # Its lane's next parts are queued only when this one has ended.
            and not (running.part and job.lanes.are_few)
            and stages[running.frame.stage].recent < _LONG_SECONDS
            and len(waiting) < _MOST_FIRINGS
            and sum([stages[task.frame.stage].recent for task in waiting]) < _ENOUGH_SECONDS
        ):
            job.cores.wanting |= 1 << core
