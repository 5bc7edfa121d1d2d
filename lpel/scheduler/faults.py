"""What a job is told when the conductor's own code has raised while it dealt with that job."""

from __future__ import annotations

import traceback

from lpel.errors import InstanceError
from lpel.report import Report
from lpel.scheduler.job_state import JobState
from lpel.wire.pickled import Pickled


def explained(fault: Exception) -> Pickled:
    text = "".join(traceback.format_exception(fault)).rstrip()
    return Pickled(InstanceError(f"the conductor failed on this job, which is a fault in RALPEL:\n{text}"))


def culprit(fault: Exception) -> JobState | None:
    """The job that the innermost function had in hand, of those that the exception has left."""
    for frame, _ in reversed(list(traceback.walk_tb(fault.__traceback__))):
        for value in frame.f_locals.values():
            if isinstance(value, JobState):
                return value
    return None


def bare_report(name: object) -> Report:
    """For a job whose books cannot be read."""
    return Report(
        name=str(name), status="failed", records_in=0, records_out=0, records_finished=0, records_in_flight=0,
        records_cancelled=0, records_late=0, records_held={}, seconds=0.0, cpu_seconds=0.0, latency_p50=0.0,
        latency_p99=0.0, latency_max=0.0, latency_target=None, delivered_speed=None, stages=[],
    )  # fmt: skip
