from lpel.scheduler.checkpoints import Checkpoints
from lpel.scheduler.frames import Origin


def next_due(checkpoints, at):
    checkpoints.begin()
    checkpoints.complete(Origin(1, 0, [], at, 0, {}))
    return next(later for later in range(at, at + 100) if checkpoints.is_due(later))


def test_checkpoints_that_keep_being_slow_to_save_leave_the_job_half_of_the_time():
    checkpoints, gaps = Checkpoints(1.0, 1, 0.0), []
    for at, seconds in zip(range(0, 500, 100), [9, 0.1, 3, 3, 0.1], strict=True):
        checkpoints.note_save(seconds)
        gaps.append(next_due(checkpoints, at) - at)

    assert gaps == [1, 1, 1, 6, 1]
