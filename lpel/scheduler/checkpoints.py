"""When a job takes its next checkpoint."""

from __future__ import annotations

from math import inf

from lpel.scheduler.frames import Origin

# However costly checkpoints are, they take no more than this share of the time.
_MOST_SHARE = 0.25
# The same for the client's time. The cores go on meanwhile, as long as there is room for their results.
_MOST_CLIENT_SHARE = 0.5


class Checkpoints:
    """One at a time is on its way through the job."""

    def __init__(self, interval: float, lanes: int, at: float) -> None:
        self.interval = interval
        # A sink has output to commit.
        self.is_wanted = False
        self._lanes = max(lanes, 1)
        # Of the last that is complete: the input records before it, and when it began. At first, the start.
        self.position, self.taken_at = 0, at
        self._due: float | None = at + interval
        # How long the last two took to save. One slow save says little.
        self._saves = (0.0, 0.0)

    def is_behind(self, position: int) -> bool:
        """Whether the input has gone on since the last one, or one is wanted anyway."""
        return self.is_wanted or self.position < position

    @property
    def due_at(self) -> float:
        return inf if self._due is None else self._due

    def is_due(self, at: float) -> bool:
        return self._due is not None and at >= self._due

    def begin(self) -> None:
        self._due = None

    def note_save(self, seconds: float) -> None:
        self._saves = (self._saves[1], seconds)

    def complete(self, barrier: Origin) -> None:
        self.is_wanted = False
        pause = sum(barrier.work.values()) / self._lanes / _MOST_SHARE
        self.position, self.taken_at = barrier.first, barrier.arrived
        self._due = barrier.arrived + max(self.interval, pause, min(self._saves) / _MOST_CLIENT_SHARE)
