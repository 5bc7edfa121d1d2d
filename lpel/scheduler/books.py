"""The scheduler's part of a job's report."""

from __future__ import annotations

from collections.abc import Mapping

from lpel.report import Report, StageReport, Status, show_seconds
from lpel.scheduler.frames import Frame
from lpel.scheduler.job_state import JobState

Running = Mapping[int, tuple[JobState, Frame, float]]


def books(flow: JobState, status: Status, running: Running, at: float) -> Report:
    unfinished, outlet = flow.records_in - flow.finished - flow.dropped, flow.outlet
    seconds, deadline = 0.0 if flow.started is None else at - flow.started, flow.submit.deadline
    is_met = None
    if deadline and (status == "finished" or seconds > deadline):
        is_met = seconds <= deadline
    return Report(
        name=flow.submit.name,
        status=status,
        waiting_for=waiting_for(flow, running, at) if status == "running" else None,
        records_in=flow.records_in - flow.blank,
        records_out=outlet.records_out,
        records_finished=flow.finished - flow.blank - outlet.dead_lettered,
        records_in_flight=unfinished if status == "running" else 0,
        records_dropped=flow.dropped,
        records_dead_lettered=outlet.dead_lettered,
        records_cancelled=0 if status == "running" else unfinished,
        records_late=sum(state.late for state in flow.lanes.states.values()),
        records_held=dict(flow.held),
        dead_letters=outlet.dead_letters,
        cores_lost=flow.cores_lost,
        seconds=seconds,
        cpu_seconds=sum(stage.cpu for stage in flow.stages),
        latency_p50=flow.latencies.quantile(0.5),
        latency_p99=flow.latencies.quantile(0.99),
        latency_max=flow.latencies.longest,
        latency_target=flow.submit.latency,
        deadline=deadline,
        deadline_met=is_met,
        predicted_seconds=max(flow.predicted, seconds) if flow.predicted and status == "running" else None,
        records_sampled=flow.ahead.records if flow.ahead else 0,
        warnings=[] if is_met else flow.warnings.copy(),
        delivered_speed=flow.intended_seconds / flow.held_seconds if flow.intended_seconds else None,
        stages=[
            StageReport(stage.name, stage.firings, stage.cpu, stage.waiting) for stage in flow.stages[:-1]
        ],
    )


def waiting_for(flow: JobState, running: Running, at: float) -> str:
    """What must happen for the job's next output to leave."""
    head = flow.frames.head
    if flow.awaited:
        return f"core {min(flow.awaited)} to {'close' if flow.is_closing else 'load'} its boxes"
    if flow.sink_is_behind or (
        not flow.outlet.is_clear and flow.bytes + flow.outlet.bytes > flow.memory_limit
    ):
        return "its sink or reader to take results"
    if head is None:
        return "its source"
    stage = f"the stage {flow.stages[head.stage].name!r}"
    for core, (_, frame, since) in running.items():
        if frame is head:
            return f"{stage}, which has run on core {core} for {show_seconds(at - since)}"
    if any(task and task[2] is head for task in flow.parked.values()):
        return f"the calls of {stage}"
    return f"a core to run {stage}"
