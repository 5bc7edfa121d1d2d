"""Picks a job's next firing. Whether a task may run is decided apart from its stage's rank."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop

from lpel.scheduler.frames import Frame
from lpel.scheduler.job_state import JobState
from lpel.scheduler.stage import Rank, Stage, Task


def take_next(job: JobState, idle: int, tiers: list[int], rank: Rank) -> tuple[Stage, int, Task] | None:
    """The stage, core and task to fire. `idle` and each of `tiers`, best first, have one bit per core."""
    if job.pipeline.bytes + job.output.bytes > job.admission.memory_limit:
        return _take_oldest(job, idle, tiers)
    best, best_rank, claimed, ready = None, 0.0, 0, job.queues.ready
    for stage in ready:
        claimed |= stage.pinned_cores
        if stage.shared or stage.pinned_cores & idle:
            stage_rank = rank(stage) if len(ready) > 1 else 0.0
            if best is None or stage_rank > best_rank:
                best, best_rank = stage, stage_rank
    if best is None:
        return None
    if owners := best.pinned_cores & idle:
        core = _lowest(owners)
        if not best.shared or best.pinned[core][0].key < best.shared[0].key:
            return _taken(job, best, core, best.take_pinned(core))
    return _taken(job, best, _best_core(idle & ~claimed or idle, tiers), heappop(best.shared))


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
    if stage.shared and may_run(stage.shared[0].frame):
        return _taken(job, stage, _best_core(idle, tiers), heappop(stage.shared))
    for core, tasks in stage.pinned.items():
        if idle >> core & 1 and may_run(tasks[0].frame):
            return _taken(job, stage, core, stage.take_pinned(core))
    return None


def _taken(job: JobState, stage: Stage, core: int, task: Task) -> tuple[Stage, int, Task]:
    stage.waiting -= task.count
    if not stage.shared and not stage.pinned:
        del job.queues.ready[stage]
    return stage, core, task


def _best_core(cores: int, tiers: list[int]) -> int:
    # Always the same few cores under a light load, so that the others stay asleep.
    for tier in tiers:
        if cores & tier:
            return _lowest(cores & tier)
    return _lowest(cores)


def _lowest(cores: int) -> int:
    return (cores & -cores).bit_length() - 1
