"""How long the firings of each job may take."""

from __future__ import annotations

from collections.abc import Collection
from math import inf

from lpel.scheduler.job_state import JobState

BUDGET_SECONDS = 0.010
# For a job that has the cores to itself, and neither a pace nor a target.
_BULK_BUDGET_SECONDS = 0.040
# Long firings send a fold fewer totals, and many lanes fewer small parts. They grow with the job's age, which
# keeps a short job from ending with one core at work.
_LONGEST_BUDGET_SECONDS = 0.5
_BUDGET_SECONDS_PER_LANE = 0.005
# For each firing the conductor wakes up with cold caches. That shows if a batch takes several, as it does
# with state, or if the cores do all else.
_GROWN_BUDGET_SECONDS = 0.16
# With checkpoints of large state, a lane's results also wait while it writes its changes after each firing.
_WRITING_BUDGET_SECONDS, _LARGE_STATE_BYTES = 0.05, 100_000_000
# So that the conductor and the client see no more batches each second as a cluster grows.
_BUDGET_SECONDS_PER_REMOTE_CORE = 0.001
# With state, it also spends some 25 µs on each lane's part of a batch, and a batch is half a budget.
_BUDGET_SECONDS_PER_CORE_AND_LANE, _LONGEST_KEYED_SECONDS = 100e-6, 10.0
# A core idles while it fetches a split.
_BUDGET_PER_FETCH = 10
_SHARE_OF_AGE = 0.5
# Even a filter takes so long, so a job with large files need not wait to learn that it is not short.
_SECONDS_PER_BYTE = 1.5e-9
_MIN_BUDGET_SECONDS = 0.0005
_FIRINGS_PER_TARGET = 20
# Records that were held back for each other stay together, on one core, for this share of the target. A box
# that takes many at once may gain from more of them than `_BULK_BUDGET_SECONDS` allows.
_GATHERED_SHARE, _GROUPED_SHARE, _LONGEST_GROUPED_SECONDS = 0.25, 0.5, 1.0
# A remote core waits for a round trip after each firing, so short ones cost it much of its time.
_REMOTE_FIRINGS_PER_TARGET = 8


def set_budgets(jobs: Collection[JobState], slowdown: float, remote_budget: float | None) -> None:
    """`remote_budget` is for cores that are far away, unless some job needs shorter firings."""
    for job in jobs:
        submit = job.submit
        is_bulk = len(jobs) == 1 and not (submit.latency or submit.pace)
        if remote_budget:
            budget = min(remote_budget, *map(_longest_remote_budget, jobs))
        elif submit.latency:
            budget = min(BUDGET_SECONDS, submit.latency / _FIRINGS_PER_TARGET)
        else:
            budget = _BULK_BUDGET_SECONDS if is_bulk else BUDGET_SECONDS
        if is_bulk and job.started is not None:
            longest = _longest_budget(job, is_remote=bool(remote_budget))
            longest = max(longest, min(_BUDGET_PER_FETCH * job.fetching, _LONGEST_BUDGET_SECONDS))
            reading = 0.0 if remote_budget else submit.bulk_bytes * _SECONDS_PER_BYTE
            age = max(job.heard_at - job.started, reading / max(len(job.lanes.alive), 1))
            budget = max(budget, min(age * _SHARE_OF_AGE, longest))
        job.set_budget(max(budget / slowdown, _MIN_BUDGET_SECONDS), _gathered_budget(job, jobs))


def _gathered_budget(job: JobState, jobs: Collection[JobState]) -> float:
    if not (target := job.submit.latency) or job.slack.is_governed:
        return 0.0
    own = min(_GATHERED_SHARE * target, _BULK_BUDGET_SECONDS)
    if job.submit.gathers:
        own = min(_GROUPED_SHARE * target, _LONGEST_GROUPED_SECONDS)
    others = [other.submit.latency for other in jobs if other is not job]
    return min([own, *(_GATHERED_SHARE * each if each else BUDGET_SECONDS for each in others)])


def _longest_budget(job: JobState, *, is_remote: bool) -> float:
    """To which its firings may grow while it has the cores to itself."""
    lanes = len(job.lanes.homes)
    if lanes and is_remote:
        return longest_keyed_budget(len(job.lanes.alive), lanes)
    if job.submit.combines:
        return _LONGEST_BUDGET_SECONDS
    if is_remote:
        return min(_BUDGET_SECONDS_PER_REMOTE_CORE * len(job.lanes.alive), _LONGEST_BUDGET_SECONDS)
    if not (lanes or job.submit.converts_files):
        return 0.0
    is_writing = job.checkpoints and job.lanes.bytes > _LARGE_STATE_BYTES
    least = _WRITING_BUDGET_SECONDS if is_writing else _GROWN_BUDGET_SECONDS
    return min(max(_BUDGET_SECONDS_PER_LANE * lanes, least), _LONGEST_BUDGET_SECONDS)


def longest_keyed_budget(cores: int, lanes: int) -> float:
    """On a cluster."""
    wanted = _BUDGET_SECONDS_PER_CORE_AND_LANE * cores * lanes
    return min(max(wanted, _LONGEST_BUDGET_SECONDS), _LONGEST_KEYED_SECONDS)


def _longest_remote_budget(job: JobState) -> float:
    """That this job can bear, in its own firings and in those that it waits behind."""
    if job.submit.latency:
        return job.submit.latency / _REMOTE_FIRINGS_PER_TARGET
    return _BULK_BUDGET_SECONDS if job.submit.pace else inf
