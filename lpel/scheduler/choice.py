"""Picks a job's next firing. Whether a task may run is decided apart from its stage's rank."""

from __future__ import annotations

from collections.abc import Callable
from heapq import heappop

from lpel.scheduler.frames import Frame
from lpel.scheduler.job_state import JobState
from lpel.scheduler.stage import Rank, Stage, Task


def take_next(flow: JobState, idle: int, tiers: list[int], rank: Rank) -> tuple[Stage, int, Task] | None:
    """The stage, core and task to fire. `idle` and each of `tiers`, best first, have one bit per core."""
    if flow.bytes + flow.outlet.bytes > flow.memory_limit:
        return _take_oldest(flow, idle, tiers)
    best, best_rank, claimed = None, 0.0, 0
    for stage in flow.ready:
        claimed |= stage.pinned_cores
        if stage.shared or stage.pinned_cores & idle:
            stage_rank = rank(stage) if len(flow.ready) > 1 else 0.0
            if best is None or stage_rank > best_rank:
                best, best_rank = stage, stage_rank
    if best is None:
        return None
    if owners := best.pinned_cores & idle:
        core = _lowest(owners)
        if not best.shared or best.pinned[core][0][0] < best.shared[0][0]:
            return _taken(flow, best, core, best.take_pinned(core))
    return _taken(flow, best, _best_core(idle & ~claimed or idle, tiers), heappop(best.shared))


def _take_oldest(flow: JobState, idle: int, tiers: list[int]) -> tuple[Stage, int, Task] | None:
    """With memory full only the frame that all others wait for may run, and only if the sink keeps up."""
    head = flow.frames.head
    if not flow.outlet.is_clear:
        return None
    # Samples stand before it in every queue, and it may be waiting for one. They have a limit of their own.
    for stage in flow.ready if flow.ahead else ():
        if taken := _take_first(flow, stage, idle, tiers, lambda frame: frame.origin.is_ahead):
            return taken
    if head is None:
        return None
    return _take_first(flow, flow.stages[head.stage], idle, tiers, lambda frame: frame is head)


def _take_first(
    flow: JobState, stage: Stage, idle: int, tiers: list[int], may_run: Callable[[Frame], bool]
) -> tuple[Stage, int, Task] | None:
    if stage.shared and may_run(stage.shared[0][2]):
        return _taken(flow, stage, _best_core(idle, tiers), heappop(stage.shared))
    for core, tasks in stage.pinned.items():
        if idle >> core & 1 and may_run(tasks[0][2]):
            return _taken(flow, stage, core, stage.take_pinned(core))
    return None


def _taken(flow: JobState, stage: Stage, core: int, task: Task) -> tuple[Stage, int, Task]:
    stage.waiting -= task[3]
    if not stage.shared and not stage.pinned:
        del flow.ready[stage]
    return stage, core, task


def _best_core(cores: int, tiers: list[int]) -> int:
    # Always the same few cores under a light load, so that the others stay asleep.
    for tier in tiers:
        if cores & tier:
            return _lowest(cores & tier)
    return _lowest(cores)


def _lowest(cores: int) -> int:
    return (cores & -cores).bit_length() - 1
