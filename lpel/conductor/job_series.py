"""The series of jobs. Jobs of one name share theirs, which expire some time after the last has ended."""

from __future__ import annotations

from collections import defaultdict

from msgspec import Struct, field

from lpel.conductor.job_gauges import gauges_of
from lpel.energy.observer import offered_by
from lpel.metrics.labels import OTHER, Vocabulary, label
from lpel.metrics.series import LATENCY_BOUNDS, Key, Samples
from lpel.scheduler import Scheduler
from lpel.scheduler.job_state import JobState

# Long enough for any scraper to see a job's final counts, and for alerts on them to fire.
KEPT_SECONDS = 300.0
MAX_NAMES = 100
MAX_STAGES = 50


class _Name(Struct):
    """The counters of all jobs of one name. Their keys leave that name out."""

    label: str
    counters: defaultdict[Key, float] = field(default_factory=lambda: defaultdict(float))
    stages: Vocabulary = field(default_factory=lambda: Vocabulary(MAX_STAGES))
    running: int = 0
    ended_at: float = 0.0


class _Job(Struct):
    job: JobState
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
        jobs = self._scheduler.jobs
        for number in self._jobs.keys() - jobs.keys():
            followed = self._jobs.pop(number)
            self._count(followed, at)
            followed.name.counters["records_cancelled_total",] += followed.job.counts.in_flight
            followed.name.running, followed.name.ended_at = followed.name.running - 1, at
        self._names = {
            text: name
            for text, name in self._names.items()
            if name.running or at < name.ended_at + KEPT_SECONDS
        }
        for number, job in jobs.items():
            if number not in self._jobs:
                name = self._name_for(job)
                name.running += 1
                stages = [name.stages.admit(str(stage.index), stage.name) for stage in job.queues.stages[:-1]]
                self._jobs[number] = _Job(job, name, stages)

    def samples(self, at: float) -> Samples:
        self.follow(at)
        for followed in self._jobs.values():
            self._count(followed, at)
        samples: Samples = {}
        for name in self._names.values():
            own = [each for each in self._jobs.values() if each.name is name]
            gauges = gauges_of([(each.job, each.offered, each.stages) for each in own], at)
            for (series, *labels), value in (name.counters | gauges).items():
                samples[series, name.label, *labels] = value
        return samples

    def _name_for(self, job: JobState) -> _Name:
        text = label(str(job.submit.name))
        if text not in self._names and len(self._names) >= MAX_NAMES:
            if ended := [name for name in self._names.values() if not name.running]:
                del self._names[min(ended, key=lambda name: name.ended_at).label]
            else:
                text = OTHER
        return self._names.setdefault(text, _Name(text))

    def _count(self, followed: _Job, at: float) -> None:
        # Only gains are added. Prometheus takes any fall, by a rollback or by rounding, for a restart.
        for key, reading in self._readings(followed, at).items():
            before = followed.counted.get(key, 0.0)
            followed.name.counters[key] += max(reading - before, 0.0)
            followed.counted[key] = max(reading, before)

    def _readings(self, followed: _Job, at: float) -> Samples:
        job = followed.job
        buckets, total = job.output.latencies.histogram(LATENCY_BOUNDS)
        counts = {
            "records_offered_total": offered_by(job, at) + job.output.surplus,
            "records_in_total": job.counts.came_in + job.output.surplus,
            "records_finished_total": job.counts.finished + job.output.surplus,
            "records_dropped_total": job.counts.dropped,
            "records_cancelled_total": 0,
            "records_dead_lettered_total": job.output.dead_lettered,
            "records_late_total": job.lanes.late,
            "records_held_total": sum(job.lanes.held.values()),
            "records_out_total": job.output.records_out,
            "latency_seconds_sum": total,
        }
        if job.submit.latency:
            counts["records_over_target_total"] = job.output.latencies.late
        if (deadline := job.submit.deadline) and job.started is not None:
            counts["deadlines_missed_total"] = at - job.started > deadline
        readings = defaultdict[Key, float](float, {(series,): count for series, count in counts.items()})
        for gpu, joules in job.share.gpu_joules.items():
            readings["gpu_energy_joules_total", label(gpu)] = joules
        for bound, records in zip(LATENCY_BOUNDS, buckets, strict=True):
            readings["latency_seconds_bucket", str(bound)] = records
        for stage, labels in zip(job.queues.stages, followed.stages, strict=False):
            readings["stage_busy_seconds_total", *labels] += stage.busy
            readings["stage_cpu_seconds_total", *labels] += stage.cpu
            readings["stage_firings_total", *labels] += stage.firings
        for runner, frame, since in self._scheduler.running.values():
            if runner is job:
                readings["stage_busy_seconds_total", *followed.stages[frame.stage]] += at - since
        return readings
