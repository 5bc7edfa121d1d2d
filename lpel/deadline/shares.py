"""The weights by which jobs share the cores while some have deadlines."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf

from governor.jobs import Due
from lpel.scheduler.job_state import JobState

# The weight of a job against the one that is due before it. It is not 0, so that its estimates stay fresh.
_NEXT_IN_LINE, _LEAST_WEIGHT = 0.01, 1e-9
_LEAST_SHARE, _MOST_SHARE = 0.02, 0.95
# A job gets this much more than it needs where that can be spared. One with a latency target always does,
# up to half of the chip.
_HEADROOM, _MOST_RESERVED = 1.5, 0.5


def weights(
    jobs: Sequence[JobState], dues: Mapping[JobState, Due], speed: float, urgent_speed: float
) -> dict[int, float]:
    """The earliest of `dues` comes first, with the share that they all need. Other jobs have the rest.

    The chip runs at `speed`, and jobs with latency targets have lately used `urgent_speed`.
    """
    others, needed = [job for job in jobs if job not in dues], _needed_speed(dues) / speed
    if any(job.submit.latency for job in others):
        reserved = min(_HEADROOM * urgent_speed / speed, _MOST_RESERVED)
        share = min(max(needed, _LEAST_SHARE), _MOST_SHARE, 1 - reserved)
    else:
        share = min(max(needed * _HEADROOM, 1 / (len(others) + 1)), _MOST_SHARE)
    first = weight = max(len(others), 1) * share / (1 - share)
    weights = {}
    for job, due in dues.items():
        if due.remaining:
            weights[job.number], weight = weight, max(weight * _NEXT_IN_LINE, _LEAST_WEIGHT)
        else:
            # There can be no plan for it until its samples have run.
            weights[job.number] = max(first, 1.0)
    return weights


def _needed_speed(dues: Mapping[JobState, Due]) -> float:
    work = speed = 0.0
    for due in dues.values():
        if due.remaining:
            work, left = work + due.remaining.most, due.left - due.remaining.tail
            speed = max(speed, work / left if left > 0 else inf)
    return speed
