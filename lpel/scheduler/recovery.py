"""Makes up for a lost core, and singles out a record that keeps killing them.

Only what was on that core runs again: its firing, the generators that were suspended there, and its lanes.
Whatever other cores have given is kept, so it does not matter whether they would give the same again.
"""

from __future__ import annotations

from lpel.scheduler.frames import Frame
from lpel.scheduler.job_state import JobState
from lpel.scheduler.stage import Task
from lpel.wire.messages import Fire

# Deaths of cores under one task, with no output from it in between, until it runs record by record,
# until one of those records is blamed, until a generator is, and until the job is given up.
_DEATHS_TO_SUSPECT = 2
_DEATHS_TO_BLAME = 2
_DEATHS_TO_ABANDON = 3
_DEATHS_TO_FAIL = 10
_DEATHS_WHILE_LOADING = 3


class Unrecoverable(Exception):
    pass


def recover(job: JobState, core: int, sent: list[Task], alive: list[int], cores: int) -> None:
    """`core` has died with these tasks of the job, of which it ran the first."""
    running = sent[0] if sent else None
    was_loading = core in job.cores.loading
    job.cores.lose(core)
    if job.cores.lost_while_loading >= _DEATHS_WHILE_LOADING * cores:
        raise Unrecoverable("cores keep dying while they import the program or build its class boxes")
    if job.is_closing:
        return
    for lane in job.lanes.all:
        if lane.core == core and lane.journal is None:
            name = job.queues.stages[lane.stage].name
            raise Unrecoverable(f"a core died with state of {name!r} that cannot be pickled, or so rebuilt")
    tasks = job.queues.withdraw_from(core) + sent
    if job.samples:
        job.samples.lose(core, {task.frame.origin for task in tasks})
    if running and not was_loading and not running.frame.origin.is_void:
        _blame(job, running)
    for task in tasks:
        if not (task.part or task.frame.origin.is_void):
            job.queues.share(task.frame)
    job.lanes.lose(core, [task for task in tasks if task.part], alive)


def is_to_be_singled(frame: Frame) -> bool:
    is_whole = not (frame.is_single or frame.trail)
    return is_whole and frame.count > 0 and frame.deaths >= min(_DEATHS_TO_SUSPECT, frame.count)


def take_care(frame: Frame, fire: Fire) -> None:
    """Say in `fire` how to run a stateless frame under which cores have died."""
    fire.singles = is_to_be_singled(frame)
    if frame.is_single or frame.trail:
        fire.is_poison = frame.deaths >= (_DEATHS_TO_ABANDON if frame.trail else _DEATHS_TO_BLAME)


def _blame(job: JobState, task: Task) -> None:
    if (part := task.part) is None:
        deaths = task.frame.deaths = task.frame.deaths + 1
    else:
        lane = job.lanes.of(task)
        deaths = lane.suspicion.count_death(part)
        if lane.is_replaying or not lane.state.has_state:
            pass
        elif part.poisoned is None:
            part.poisoned = () if deaths >= _DEATHS_TO_SUSPECT else None
        elif task.resume and (record := lane.state.reached) is not None:
            lane.suspicion.strikes[record] += 1
            if lane.suspicion.strikes[record] == _DEATHS_TO_BLAME:
                part.poisoned += (record,)
                lane.suspicion.deaths = 0
    if deaths >= _DEATHS_TO_FAIL:
        stage = job.queues.stages[task.frame.stage].name
        raise Unrecoverable(f"cores keep dying in the stage {stage!r}, and no one input record is to blame")
