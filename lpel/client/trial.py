"""Watches a job that is being tried inline, and cancels it once it has shown that it is worth the cores."""

from __future__ import annotations

import sys
import time

from lpel.client.job import Job
from lpel.wire.messages import Cancel

# CPU seconds: after which a job's progress is first judged, and which it may be expected to take in all.
_TRIAL_SECONDS, _MAX_SECONDS = 0.05, 0.6
_LOOK_SECONDS = 0.02


def ends_soon(job: Job, items: int) -> bool:
    """Returns when the job has ended. False if that is because it would have taken long for its `items`."""
    spent, looked_at, modules = 0.0, time.process_time(), len(sys.modules)
    while not job._ended.wait(_LOOK_SECONDS):
        # Time in which it imports, as it may NumPy, says nothing of its work, and cores would spend it too.
        spent += (time.process_time() - looked_at) * (len(sys.modules) == modules)
        looked_at, modules = time.process_time(), len(sys.modules)
        if spent > _TRIAL_SECONDS and spent > _share_done(job, items) * _MAX_SECONDS:
            # The conductor decides, since the job may be finishing at this very moment.
            job._send(Cancel(job._id))
            job._ended.wait()
    # Any error is for the owner to raise, and not for the session.
    job.was_awaited = True
    return job.status() != "cancelled"


def show_warnings(job: Job) -> None:
    """They were held back, since a second run would give them again."""
    job._warnings.release(job.report() if job.status() == "finished" else None)


def _share_done(job: Job, items: int) -> float:
    return min(job.report(timeline=False).records_finished / items, 1.0)
