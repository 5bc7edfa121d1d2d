"""Picks a job's next firing. Whether a task may run is decided apart from its stage's rank."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from heapq import heappop

import governor
from governor.policy import GROUP_SHARE
from lpel.scheduler.errands import is_errand
from lpel.scheduler.frames import Frame
from lpel.scheduler.job_state import JobState
from lpel.scheduler.placement import Placement, best_core, lowest_core
from lpel.scheduler.stage import Rank, Stage, Task


def take_next(
    job: JobState, idle: int, tiers: list[int], rank: Rank, may_share: bool = True
) -> tuple[Stage, int, Task] | None:
    """The stage, core and task to fire. `idle` and each of `tiers`, best first, have one bit per core."""
    # The sink may be waiting for an errand, and all else for the sink.
    if job.errands.are_expected and (taken := _take_first(job, job.queues.stages[0], idle, tiers, is_errand)):
        return taken
    if job.pipeline.bytes + job.output.bytes > job.admission.memory_limit:
        return _take_oldest(job, idle, tiers)
    best, best_rank, claimed, ready = None, 0.0, 0, job.queues.ready
    if job.lanes.are_few and any(stage.pinned_cores & idle for stage in ready):
        may_share = False
    for stage in ready:
        claimed |= stage.pinned_cores if stage.hosts < 0 else stage.hosts
        if (may_share and stage.shared and stage.hosts & idle) or stage.pinned_cores & idle:
            stage_rank = rank(stage) if len(ready) > 1 else 0.0
            if best is None or stage_rank > best_rank:
                best, best_rank = stage, stage_rank
    if best is None:
        return None
    if owners := best.pinned_cores & idle:
        core = lowest_core(owners)
        if not (may_share and best.shared) or best.pinned[core][0].key < best.shared[0].key:
            return _taken(job, best, core, best.take_pinned(core))
    if best.hosts > 0:
        return _taken(job, best, _any_core(idle & best.hosts, tiers), heappop(best.shared))
    if job.share.placement is None:
        return _taken(job, best, _any_core(idle & ~claimed or idle, tiers), heappop(best.shared))
    if placed := job.share.placement.take(best.shared, idle, claimed):
        return _taken(job, best, *placed)
    return take_next(job, idle, tiers, rank, may_share=False) if claimed & idle else None


def take_only(job: JobState) -> Task:
    """The task of a job that has just one, for any core."""
    [stage] = job.queues.ready
    return _taken(job, stage, 0, stage.shared.pop())[2]


def place(jobs: Mapping[int, JobState], wishes: Mapping[int, governor.Placement], alive: int) -> None:
    """From now on, follow the governor's wishes. A job for which it has none gets any core."""
    for number, job in jobs.items():
        wish = wishes.get(number)
        job.share.placement = Placement(wish, alive) if wish and alive else None
        job.share.rank = wish.rank if wish else 0
        job.slack.share = wish.group_share if wish else GROUP_SHARE


def _take_oldest(job: JobState, idle: int, tiers: list[int]) -> tuple[Stage, int, Task] | None:
    """With memory full only the frame that all others wait for may run, and only if the sink keeps up."""
    head = job.pipeline.frames.head
    if not job.output.is_clear:
        return None
    # Samples stand before it in every queue, and it may be waiting for one. They have a limit of their own.
    for stage in job.queues.ready if job.samples else ():
        if taken := _take_first(job, stage, idle, tiers, lambda frame: frame.origin.is_sample):
            return taken
    if head is None:
        return None
    return _take_first(job, job.queues.stages[head.stage], idle, tiers, lambda frame: frame is head)


def _take_first(
    job: JobState, stage: Stage, idle: int, tiers: list[int], may_run: Callable[[Frame], bool]
) -> tuple[Stage, int, Task] | None:
    if stage.shared and idle & stage.hosts and may_run(stage.shared[0].frame):
        return _taken(job, stage, _any_core(idle & stage.hosts, tiers), heappop(stage.shared))
    for core, tasks in stage.pinned.items():
        if idle >> core & 1 and may_run(tasks[0].frame):
            return _taken(job, stage, core, stage.take_pinned(core))
    return None


def _taken(job: JobState, stage: Stage, core: int, task: Task) -> tuple[Stage, int, Task]:
    stage.waiting -= task.count
    if not stage.shared and not stage.pinned:
        del job.queues.ready[stage]
    return stage, core, task


def _any_core(cores: int, tiers: list[int]) -> int:
    core = best_core(cores, tiers)
    return lowest_core(cores) if core is None else core
