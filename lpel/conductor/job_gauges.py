"""How the running jobs of one name stand at this moment."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import isfinite

from lpel.energy.observer import backlog
from lpel.metrics.series import Key, Samples
from lpel.scheduler.job_state import JobState
from snet.state.times import SECOND
from snet.state.watermark import Watermark

# Of several jobs, or of stages that share their labels, the worst counts. Other gauges add up.
_WORST = {
    **dict.fromkeys(("latency_target_seconds", "deadline_remaining_seconds", "deadline_slack_seconds"), min),
    **dict.fromkeys(("sink_behind", "checkpoint_age_seconds", "checkpoint_interval_seconds"), max),
    **dict.fromkeys(("stage_watermark_lag_seconds", "stage_watermark_allowance_seconds"), max),
}


def gauges_of(jobs: list[tuple[JobState, int, list[Key]]], at: float) -> Samples:
    """Each job comes with the records that it was offered, and its stages' labels. Keys lack the name."""
    levels = ("jobs_running", "records_in_flight", "backlog_records", "source_backlog_records", "state_bytes")
    readings: dict[Key, list[float]] = {(series,): [0] for series in (*levels, "sink_behind")}
    for job, offered, stages in jobs:
        for series, value in _of_job(job, offered, at):
            readings.setdefault((series,), []).append(value)
        for series, stage, value in _of_stages(job, at):
            if stage < len(stages):
                readings.setdefault((series, *stages[stage]), []).append(value)
    return {
        key: float(_WORST[key[0]](all_) if key[0] in _WORST else sum(all_)) for key, all_ in readings.items()
    }


def _of_job(job: JobState, offered: int, at: float) -> Iterator[tuple[str, float]]:
    yield "jobs_running", 1
    yield "records_in_flight", job.counts.in_flight
    yield "backlog_records", backlog(job, offered)
    yield "source_backlog_records", backlog(job, offered) - job.counts.in_flight
    yield "state_bytes", job.lanes.bytes
    yield "sink_behind", job.output.is_behind
    if job.submit.latency:
        yield "latency_target_seconds", job.submit.latency
    if checkpoints := job.checkpoints:
        yield "checkpoint_age_seconds", at - checkpoints.taken_at
        yield "checkpoint_interval_seconds", checkpoints.interval
        yield "records_since_checkpoint", job.counts.came_in - checkpoints.position
    if (deadline := job.submit.deadline) and job.samples and job.started is not None:
        yield "deadline_remaining_seconds", job.started + deadline - at
        yield "deadline_slack_seconds", deadline - max(job.samples.predicted or 0.0, at - job.started)


def _of_stages(job: JobState, at: float) -> Iterator[tuple[str, int, float]]:
    for stage in job.queues.stages:
        yield "stage_queue_records", stage.index, stage.waiting
    for lane in job.lanes.all:
        yield "stage_state_bytes", lane.stage, lane.state.bytes
    watermarks = job.event_time.watermarks
    for index, watermark in watermarks.items():
        if isfinite(watermark.mark):
            yield "stage_watermark_lag_seconds", index, at + job.submit.epoch - watermark.mark / SECOND
            if watermark.rules.is_live or watermark.rules.by_arrival:
                yield "stage_watermark_allowance_seconds", index, _allowance(index, watermarks) / SECOND


def _allowance(stage: int, watermarks: Mapping[int, Watermark]) -> int:
    """How far its watermark may trail the times of a sound source, in microseconds."""
    rules = watermarks[stage].rules
    held = (_allowance(earlier, watermarks) + watermarks[earlier].rules.span for earlier in rules.follows)
    return (rules.lateness or 0) + rules.grain + max(held, default=0)
