"""What a policy sees, and what it answers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from governor.jobs import Job
from hwmodel import Chip, Setting

SHORTEST_PERIOD = 0.001
GROUP_SHARE = 0.5


class GovernorError(Exception):
    """A governor is unknown, cannot act, or failed."""


@dataclass(slots=True)
class Observation:
    """The last period of the whole instance. Rates are input records per second."""

    at: float
    seconds: float
    # What was last asked for. The chip reaches it as soon as its voltages allow.
    setting: Setting
    # What the sources offer, whether or not there was room for it.
    offered: float
    # Input records whose every descendant is done, so that boxes may drop or multiply records.
    finished: float
    # Weighted by time.
    waiting_cores: float
    # Input records that are due but not finished.
    backlog: int
    # The longest time that a finished batch took from its first firing to its last.
    longest_service: float = 0.0
    # A source without a pace has more to give than there is room for.
    source_waiting: bool = False
    # A sink or reader is not keeping up, which no speed can mend.
    sink_waiting: bool = False
    # The share of the period for which each core worked.
    busy: Sequence[float] = ()
    # Only for a policy with `sees_jobs`.
    jobs: Sequence[Job] = ()

    @property
    def chip(self) -> Chip:
        return self.setting.chip

    @property
    def mhz(self) -> float:
        """The highest frequency of any tile."""
        return max(self.setting.mhz)

    @property
    def overload(self) -> float:
        """The share of the offered rate that is not being finished."""
        if self.source_waiting:
            return 1.0
        return (self.offered - self.finished) / self.offered if self.offered else 0.0


@dataclass(frozen=True, slots=True)
class Placement:
    """Where one job's work runs, apart from that which is tied to the core that has its state.

    It goes to the first idle one of `cores`, or else waits, so that the other cores may sleep. It also waits
    while no more than `spare` cores are idle. The job with the lowest `rank` chooses first. Each entry of
    `costly` is a cost hint and the cores for batches with at least that hint, which also jump the queue.
    If the job has a box that takes groups, forming one and running it at top speed may take `group_share` of
    its latency target. Cores that are `slow` take the newest batch that waits, which has the most time left.
    """

    cores: tuple[int, ...]
    rank: int = 0
    spare: int = 0
    costly: tuple[tuple[float, tuple[int, ...]], ...] = ()
    group_share: float = GROUP_SHARE
    slow: tuple[int, ...] = ()


@dataclass(slots=True)
class Decision:
    """`mhz` is for all tiles or for each, and is rounded up to a frequency that the tile has; None holds.

    `reason` is a short phrase from a small set, since reports count decisions by it. `signals` are the
    policy's own figures, kept in the report's timeline. With `rests`, an instance that has no records does
    not ask again until it has news. A `warning` appears once in the report of each running job.
    `finishes` says, by job number, in how many seconds a job with a deadline is planned to end.
    `placements` are by job number too; a job without one gets the fastest idle core. With `prompt`, the
    policy is asked before its period is over if work starts or ends, but no sooner than in so many seconds.
    """

    mhz: float | Sequence[float] | None
    reason: str
    top_voltage: bool = False
    signals: Mapping[str, float] = field(default_factory=dict)
    rests: bool = False
    warning: str | None = None
    finishes: Mapping[int, float] = field(default_factory=dict)
    placements: Mapping[int, Placement] = field(default_factory=dict)
    prompt: float | None = None


class Policy:
    """Subclass this and write `decide`. It is called every `period` seconds while a job runs.

    `decide` may change `period`. Set `sees_jobs` to be shown each job's target and records, which takes time.
    """

    period = 0.1
    sees_jobs = False

    @property
    def name(self) -> str:
        return type(self).__name__

    def decide(self, observation: Observation) -> Decision:
        raise NotImplementedError


def checked_period(policy: Policy) -> float:
    if not (isinstance(policy.period, int | float) and SHORTEST_PERIOD <= policy.period < math.inf):
        raise GovernorError(f"the period of {policy.name!r} is {policy.period!r}; it must be 0.001 s or more")
    return policy.period
