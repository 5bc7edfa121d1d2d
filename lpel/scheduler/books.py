"""The scheduler's part of a job's report."""

from __future__ import annotations

from lpel.report import Report, StageReport, Status
from lpel.scheduler.flow import Flow


def books(flow: Flow, status: Status, at: float) -> Report:
    unfinished = flow.records_in - flow.finished
    return Report(
        name=flow.submit.name,
        status=status,
        records_in=flow.records_in - flow.blank,
        records_out=flow.records_out,
        records_finished=max(flow.finished - flow.blank, 0),
        records_in_flight=unfinished if status == "running" else 0,
        records_cancelled=0 if status == "running" else unfinished,
        records_late=sum(state.late for state in flow.states.values()),
        records_held=dict(flow.held),
        seconds=0.0 if flow.started is None else at - flow.started,
        cpu_seconds=sum(stage.cpu for stage in flow.stages),
        latency_p50=flow.latencies.quantile(0.5),
        latency_p99=flow.latencies.quantile(0.99),
        latency_max=flow.latencies.longest,
        latency_target=flow.submit.latency,
        delivered_speed=flow.intended_seconds / flow.held_seconds if flow.intended_seconds else None,
        stages=[
            StageReport(stage.name, stage.firings, stage.cpu, stage.waiting) for stage in flow.stages[:-1]
        ],
    )
