"""Makes up for a lost core, and singles out a record that keeps killing them.

A stateless firing just runs again. If suspended work is lost, its batch starts again; if state is lost,
the whole job goes back to its last snapshot. The outlet then leaves out what it has already sent.
"""

from __future__ import annotations

from collections import deque

from msgspec.structs import replace

from lpel.scheduler.frames import Frame, Origin, Suspicion
from lpel.scheduler.job_state import JobState
from lpel.scheduler.stage import Task
from lpel.wire.messages import Barrier, Snapshot

# Deaths of cores that ran one batch, with no output from it in between, until it runs record by record,
# until one of those records may be blamed, and until the job is given up.
_DEATHS_TO_SUSPECT = 2
_DEATHS_TO_BLAME = 3
_DEATHS_TO_FAIL = 10
_STRIKES_TO_BLAME = 2
_DEATHS_WHILE_LOADING = 3


class Unrecoverable(Exception):
    pass


def recover(flow: JobState, core: int, task: Task | None, alive: list[int], cores: int) -> None:
    """`core` has died, running `task` of this job or none."""
    was_loading, was_loaded = core in flow.loading, core in flow.loaded
    for group in (flow.loaded, flow.loading, flow.keepers, flow.awaited):
        group.discard(core)
    flow.cores_lost += was_loaded
    flow.lost_while_loading += was_loading
    if flow.lost_while_loading >= _DEATHS_WHILE_LOADING * cores:
        raise Unrecoverable("cores keep dying while they import the program or build its class boxes")
    if flow.is_closing:
        return
    if flow.ahead:
        flow.ahead.lose(core, task[2] if task else None)
    restarted = {pinned[2].origin for stage in flow.ready for pinned in stage.pinned.get(core, ())}
    if task and not task[2].origin.is_void:
        frame, resume = task[2], task[4]
        if (not was_loading and _blame(flow, frame)) or resume or frame.parts is not None:
            restarted.add(frame.origin)
        else:
            flow.queue(frame)
    if core in flow.lanes.homes or (restarted and flow.keyed):
        roll_back(flow, alive)
    elif restarted:
        _restart(flow, restarted)


def roll_back(flow: JobState, alive: list[int]) -> None:
    """Start every lane again from the last snapshot, on the cores that there are now."""
    journal = flow.journal
    if journal is None:
        raise Unrecoverable("a core died with state that cannot be pickled, and so cannot be rebuilt")
    origins, journal.origins = journal.origins, deque()
    attempts = list(map(_next_attempt, origins))
    _discard_void_frames(flow)
    flow.lanes.start_again(alive, journal.snapshot)
    flow.event_time.start_again(journal.snapshot)
    flow.parked.clear()
    flow.caught_up = deque(stage.index for stage in flow.keyed)
    for stage in flow.keyed:
        stage.turns = journal.snapshot.turns.get(stage.index, 0)
    for attempt in attempts:
        flow.enter(attempt)


def _restart(flow: JobState, origins: set[Origin]) -> None:
    for frame in list(flow.frames):
        if frame.origin in origins and not frame.origin.is_void:
            flow.enter(_next_attempt(frame.origin), before=frame)
    _discard_void_frames(flow)


def _next_attempt(origin: Origin) -> Origin:
    origin.is_void = True
    sent = origin.passed + origin.skip
    return replace(
        origin,
        work={},
        unfinished=1,
        unreleased=1,
        rejected=None,
        snapshot=Snapshot(origin.first) if origin.signal == Barrier.SNAPSHOT else None,
        passed=0,
        skip=sent,
        is_raw=sent > 0,
        is_repeat=origin.is_repeat or not origin.unreleased,
        is_void=False,
    )


def _discard_void_frames(flow: JobState) -> None:
    flow.forget_void_tasks()
    for frame in [frame for frame in flow.frames if frame.origin.is_void]:
        flow.frames.remove(frame)
        flow.bytes -= frame.size
        if frame.stage == flow.sink.index:
            flow.sink.waiting -= frame.count


def _blame(flow: JobState, frame: Frame) -> bool:
    """Count a death against the frame's batch, and say whether that must now start again."""
    origin = frame.origin
    if origin.is_repeat:
        return False
    suspicion = origin.suspicion = origin.suspicion or Suspicion()
    if (progress := origin.passed + origin.skip) > suspicion.progress:
        suspicion.progress, suspicion.deaths, suspicion.strikes = progress, 0, {}
    suspicion.deaths += 1
    if suspicion.deaths >= _DEATHS_TO_FAIL:
        stage = flow.stages[frame.stage].name
        raise Unrecoverable(f"cores keep dying in the stage {stage!r}, and no one input record is to blame")
    if frame.record is not None:
        strikes = suspicion.strikes[frame.record] = suspicion.strikes.get(frame.record, 0) + 1
        if strikes < _STRIKES_TO_BLAME or suspicion.deaths < _DEATHS_TO_BLAME:
            return False
        suspicion.poisoned[frame.record] = flow.stages[frame.stage].name
        suspicion.unsettled, suspicion.deaths = frame.record, 0
        return True
    if suspicion.is_careful or not origin.count or suspicion.deaths < min(_DEATHS_TO_SUSPECT, origin.count):
        return False
    suspicion.is_careful = True
    return True
