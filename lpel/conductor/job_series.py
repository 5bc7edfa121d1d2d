"""The series of jobs. Jobs of one name share theirs, which expire some time after the last has ended."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from lpel.energy.observer import backlog, offered_by
from lpel.metrics.labels import OTHER, Vocabulary, label
from lpel.metrics.series import LATENCY_BOUNDS, Key, Samples
from lpel.scheduler import Scheduler
from lpel.scheduler.job_state import JobState

# Long enough for any scraper to see a job's final counts, and for alerts on them to fire.
KEPT_SECONDS = 300.0
MAX_NAMES = 100
MAX_STAGES = 50


@dataclass
class _Name:
    """The counters of all jobs of one name. Their keys leave that name out."""

    label: str
    counters: defaultdict[Key, float] = field(default_factory=lambda: defaultdict(float))
    stages: Vocabulary = field(default_factory=lambda: Vocabulary(MAX_STAGES))
    running: int = 0
    ended_at: float = 0.0


@dataclass
class _Job:
    flow: JobState
    name: _Name
    # The labels of each stage.
    stages: list[Key]
    # The highest reading of each counter so far.
    counted: Samples = field(default_factory=dict)

    @property
    def offered(self) -> int:
        return int(self.counted["records_offered_total",])


class JobSeries:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._jobs: dict[int, _Job] = {}
        self._names: dict[str, _Name] = {}

    def follow(self, at: float) -> None:
        """Take the last counts of jobs that have ended, and take up new ones."""
        flows = self._scheduler.flows
        for number in self._jobs.keys() - flows.keys():
            job = self._jobs.pop(number)
            self._count(job, at)
            job.name.counters["records_cancelled_total",] += _in_flight(job.flow)
            job.name.running, job.name.ended_at = job.name.running - 1, at
        self._names = {
            text: name
            for text, name in self._names.items()
            if name.running or at < name.ended_at + KEPT_SECONDS
        }
        for number, flow in flows.items():
            if number not in self._jobs:
                name = self._name_for(flow)
                name.running += 1
                stages = [name.stages.admit(str(stage.index), stage.name) for stage in flow.stages[:-1]]
                self._jobs[number] = _Job(flow, name, stages)

    def samples(self, at: float) -> Samples:
        self.follow(at)
        for job in self._jobs.values():
            self._count(job, at)
        samples: Samples = {}
        for name in self._names.values():
            gauges = _gauges([job for job in self._jobs.values() if job.name is name])
            for (series, *labels), value in (name.counters | gauges).items():
                samples[series, name.label, *labels] = value
        return samples

    def _name_for(self, flow: JobState) -> _Name:
        text = label(str(flow.submit.name))
        if text not in self._names and len(self._names) >= MAX_NAMES:
            if ended := [name for name in self._names.values() if not name.running]:
                del self._names[min(ended, key=lambda name: name.ended_at).label]
            else:
                text = OTHER
        return self._names.setdefault(text, _Name(text))

    def _count(self, job: _Job, at: float) -> None:
        # Only gains are added. Prometheus takes any fall, by a rollback or by rounding, for a restart.
        for key, reading in self._readings(job, at).items():
            before = job.counted.get(key, 0.0)
            job.name.counters[key] += max(reading - before, 0.0)
            job.counted[key] = max(reading, before)

    def _readings(self, job: _Job, at: float) -> Samples:
        flow = job.flow
        buckets, total = flow.latencies.histogram(LATENCY_BOUNDS)
        counts = {
            "records_offered_total": offered_by(flow, at),
            "records_in_total": flow.records_in,
            "records_finished_total": flow.finished,
            "records_dropped_total": flow.dropped,
            "records_cancelled_total": 0,
            "records_dead_lettered_total": flow.outlet.dead_lettered,
            "records_late_total": sum(state.late for state in flow.lanes.states.values()),
            "records_held_total": sum(flow.held.values()),
            "records_out_total": flow.outlet.records_out,
            "latency_seconds_sum": total,
        }
        if flow.submit.latency:
            counts["records_over_target_total"] = flow.latencies.late
        readings = defaultdict[Key, float](float, {(series,): count for series, count in counts.items()})
        for bound, records in zip(LATENCY_BOUNDS, buckets, strict=True):
            readings["latency_seconds_bucket", str(bound)] = records
        for stage, labels in zip(flow.stages, job.stages, strict=False):
            readings["stage_busy_seconds_total", *labels] += stage.busy
            readings["stage_cpu_seconds_total", *labels] += stage.cpu
            readings["stage_firings_total", *labels] += stage.firings
        for runner, frame, since in self._scheduler.running.values():
            if runner is flow:
                readings["stage_busy_seconds_total", *job.stages[frame.stage]] += at - since
        return readings


def _gauges(jobs: list[_Job]) -> Samples:
    flows = [job.flow for job in jobs]
    levels: dict[str, float] = {
        "jobs_running": len(jobs),
        "records_in_flight": sum(map(_in_flight, flows)),
        "backlog_records": sum(backlog(job.flow, job.offered) for job in jobs),
        "state_bytes": sum(flow.lanes.bytes for flow in flows),
        "sink_behind": any(flow.sink_is_behind for flow in flows),
    }
    if targets := [flow.submit.latency for flow in flows if flow.submit.latency]:
        levels["latency_target_seconds"] = min(targets)
    gauges = defaultdict[Key, float](float, {(series,): level for series, level in levels.items()})
    for job in jobs:
        for stage, labels in zip(job.flow.stages, job.stages, strict=False):
            gauges["stage_queue_records", *labels] += stage.waiting
    return gauges


def _in_flight(flow: JobState) -> int:
    return backlog(flow, flow.records_in)
