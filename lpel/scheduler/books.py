"""The scheduler's part of a job's report."""

from __future__ import annotations

from collections.abc import Mapping

from lpel.report import Report, StageReport, Status, show_seconds
from lpel.scheduler.frames import Frame
from lpel.scheduler.job_state import JobState
from lpel.scheduler.usage import cpu_of

Running = Mapping[int, tuple[JobState, Frame, float]]


def books(job: JobState, status: Status, running: Running, at: float) -> Report:
    unfinished, output, samples = job.counts.in_flight, job.output, job.samples
    seconds, deadline = 0.0 if job.started is None else at - job.started, job.submit.deadline
    predicted = samples.predicted if samples and status == "running" else None
    is_met = None
    if deadline and (status == "finished" or seconds > deadline):
        is_met = seconds <= deadline
    return Report(
        name=job.submit.name,
        status=status,
        waiting_for=waiting_for(job, running, at) if status == "running" else None,
        records_in=job.counts.came_in + output.surplus - job.counts.blank,
        records_out=output.records_out,
        records_by_sink=dict(output.records_by_sink),
        records_finished=job.counts.finished + output.surplus - job.counts.blank - output.dead_lettered,
        records_in_flight=unfinished if status == "running" else 0,
        records_dropped=job.counts.dropped,
        records_dead_lettered=output.dead_lettered,
        records_cancelled=0 if status == "running" else unfinished,
        records_late=job.lanes.late,
        records_held=dict(job.lanes.held),
        dead_letters=output.dead_letters,
        cores_lost=job.cores.lost,
        seconds=seconds,
        cpu_seconds=cpu_of(job),
        runtime_cpu_seconds=max(job.share.runtime_cpu, 0.0),
        gpu_joules=job.share.gpu_joules,
        latency_p50=job.output.latencies.quantile(0.5),
        latency_p99=job.output.latencies.quantile(0.99),
        latency_max=job.output.latencies.longest,
        latency_target=job.submit.latency,
        deadline=deadline,
        deadline_met=is_met,
        predicted_seconds=max(predicted, seconds) if predicted else None,
        records_sampled=samples.records if samples else 0,
        warnings=[samples.warning] if samples and samples.warning and not is_met else [],
        delivered_speed=job.share.intended_seconds / job.share.held_seconds
        if job.share.intended_seconds
        else None,
        stages=[
            StageReport(stage.name, stage.firings, stage.cpu, stage.waiting)
            for stage in job.queues.stages[:-1]
        ],
    )


def waiting_for(job: JobState, running: Running, at: float) -> str:
    """What must happen for the job's next output to leave."""
    head = job.pipeline.frames.head
    if job.cores.awaited:
        return f"core {min(job.cores.awaited)} to {'close' if job.is_closing else 'load'} its boxes"
    if job.output.is_behind or (job.is_full and not job.output.is_clear):
        return "its sink or reader to take results"
    if head is None:
        return "its source"
    stage = f"the stage {job.queues.stages[head.stage].name!r}"
    for core, (_, frame, since) in running.items():
        if frame is head:
            return f"{stage}, which has run on core {core} for {show_seconds(at - since)}"
    if job.queues.is_parked(head):
        return f"the calls of {stage}"
    return f"a core to run {stage}"
