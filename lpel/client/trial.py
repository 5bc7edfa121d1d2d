"""Watches a job that is being tried inline, and cancels it once it has shown that it is worth the cores."""

from __future__ import annotations

import time

from lpel.client.job import Job
from lpel.wire.messages import Cancel

# CPU seconds: after which a job's progress is first judged, and which it may be expected to take in all.
_TRIAL_SECONDS, _MAX_SECONDS = 0.08, 0.6
_LOOK_SECONDS = 0.02


def ends_soon(job: Job, items: int) -> bool:
    """Returns when the job has ended. False if that is because it would have taken long for its `items`."""
    began = time.process_time()
    while not job._ended.wait(_LOOK_SECONDS):
        if (spent := time.process_time() - began) > _TRIAL_SECONDS:
            done = min(job.report(timeline=False).records_finished / items, 1.0)
            # What is spent before the first record is done is mostly spent on imports.
            if spent - _TRIAL_SECONDS / 2 > done * _MAX_SECONDS:
                # The conductor decides, since the job may be finishing at this very moment.
                job._send(Cancel(job._id))
                job._ended.wait()
    # Any error is for the owner to raise, and not for the session.
    job.was_awaited = True
    return job.status() != "cancelled"


def show_warnings(job: Job) -> None:
    """They were held back, since a second run would give them again."""
    job._warnings.release(job.report() if job.status() == "finished" else None)
