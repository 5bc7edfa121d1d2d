"""What is counted for each job: its records, its use of the cores, and the cores that have its program."""

from __future__ import annotations

from collections import deque
from math import exp

from msgspec import Struct, field

from lpel.scheduler.frames import Origin
from lpel.scheduler.placement import Placement

# How long the time that a job has used counts against it.
_FAIRNESS_SECONDS = 0.5


class Counts(Struct):
    """Input records. Those that have come in are finished, dropped or in flight."""

    came_in: int = 0
    finished: int = 0
    dropped: int = 0
    # Of those that are finished: lines that proved to hold no record.
    blank: int = 0
    # Counts what still waits at the source too, if the source can tell.
    arrived: int = 0
    _batches: deque[Origin] = field(default_factory=lambda: deque(maxlen=256))
    _longest_service: float = 0.0

    @property
    def in_flight(self) -> int:
        return self.came_in - self.finished - self.dropped

    def finish(self, origin: Origin, at: float) -> None:
        self.finished += origin.count
        self.blank += origin.blank
        self._batches.append(origin)
        if origin.first_fired is not None and at - origin.first_fired > self._longest_service:
            self._longest_service = at - origin.first_fired

    def take_batches(self) -> list[Origin]:
        """The latest of those that have finished since the last call."""
        batches = list(self._batches)
        self._batches.clear()
        return batches

    def take_longest_service(self) -> float:
        """The longest time from a batch's first firing to its end, since the last call."""
        longest, self._longest_service = self._longest_service, 0.0
        return longest


class Share(Struct):
    """A job's use of the cores."""

    # How long each of its firings may take.
    budget: float = 0.0
    running: int = 0
    # Jobs that want more than there is share the cores in proportion to this.
    weight: float = 1.0
    # As the governor says: where its work may run, and that jobs of a lower rank go first.
    placement: Placement | None = None
    rank: int = 0
    # For how long its firings have held cores, and for how long the throttle meant them to.
    held_seconds: float = 0.0
    intended_seconds: float = 0.0
    # CPU time that is no stage's: of loading and closing its boxes, and of the runtime on its cores.
    loading_cpu: float = 0.0
    runtime_cpu: float = 0.0
    # By GPU: the lowest and highest reading of its energy counter. Several cores may share one.
    gpu_counters: dict[str, tuple[float, float]] = field(default_factory=dict)
    _recent: float = 0.0
    _recent_at: float = 0.0

    @property
    def gpu_joules(self) -> dict[str, float]:
        return {gpu: last - first for gpu, (first, last) in self.gpu_counters.items()}

    def note_gpus(self, counters: dict[str, float]) -> None:
        for gpu, joules in counters.items():
            first, last = self.gpu_counters.get(gpu, (joules, joules))
            self.gpu_counters[gpu] = min(first, joules), max(last, joules)

    def used(self, at: float) -> tuple[int, float]:
        """What counts against it when jobs compete: the lowest goes first."""
        return self.rank, (self._decayed(at) + self.running * self.budget) / self.weight

    def charge(self, seconds: float, at: float) -> None:
        self._recent, self._recent_at = self._decayed(at) + seconds, at

    def _decayed(self, at: float) -> float:
        return self._recent * exp((self._recent_at - at) / _FAIRNESS_SECONDS) if self._recent else 0.0


class Cores(Struct):
    """The cores that were sent a job's program, have yet to load it, and have something to close."""

    loaded: set[int] = field(default_factory=set)
    loading: set[int] = field(default_factory=set)
    keepers: set[int] = field(default_factory=set)
    # Those that have been leased to its client.
    lent: set[int] = field(default_factory=set)
    # Those for which the job's start or end waits.
    awaited: set[int] = field(default_factory=set)
    # One bit for each that runs the job, and should have another of its firings at hand.
    wanting: int = 0
    # One bit for each that has ended a firing of the job.
    warm: int = 0
    lost: int = 0
    # Since a core last loaded the program.
    lost_while_loading: int = 0

    def lose(self, core: int) -> None:
        self.wanting &= ~(1 << core)
        self.warm &= ~(1 << core)
        self.lost += core in self.loaded
        self.lost_while_loading += core in self.loading
        for cores in (self.loaded, self.loading, self.keepers, self.awaited):
            cores.discard(core)
