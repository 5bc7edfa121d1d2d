"""How an instance fared between two scrapes: the figures that `lpel top` shows."""

from __future__ import annotations

from math import inf

from msgspec import Struct

from lpel.metrics.series import Key
from lpel.monitor.scraping import Scrape


class Tile(Struct):
    number: int
    mhz: float | None
    busy_share: float


class Island(Struct):
    number: int
    volts: float | None
    watts: float | None
    tiles: list[Tile]


class Stage(Struct):
    name: str
    queue: int
    busy_cores: float
    is_bottleneck: bool = False


class Job(Struct):
    """Rates are records a second. `p99_at_most` is the bound of a bucket, or None if nothing finished."""

    name: str
    running: int
    offered: float
    finished: float
    backlog: int
    dropped: int
    p99_at_most: float | None
    target: float | None
    share_over_target: float
    is_sink_behind: bool
    stages: list[Stage]


class Overview(Struct):
    chip: str
    governor: str
    reason: str | None
    signals: dict[str, float]
    uptime: float
    cores: int
    cores_lost: int
    waiting_cores: float
    energy: str
    joules: float
    modelled_joules_at_top_speed: float
    measured_joules: float
    measured_watts: float
    islands: list[Island]
    jobs: list[Job]


class _Interval:
    def __init__(self, before: Scrape, now: Scrape) -> None:
        self.now = now
        self._before = before
        self._seconds = now["uptime_seconds"][()] - before["uptime_seconds"][()]

    def level(self, series: str, *labels: str) -> float:
        return self.now[series].get(labels, 0.0)

    def rate(self, series: str, *labels: str) -> float:
        """0 across a restart of the instance."""
        gain = self.level(series, *labels) - self._before[series].get(labels, 0.0)
        return gain / self._seconds if gain > 0 and self._seconds > 0 else 0.0

    def labels(self, series: str, first: str) -> list[Key]:
        return [labels for labels in self.now[series] if labels[0] == first]


def overview(before: Scrape, now: Scrape) -> Overview:
    interval = _Interval(before, now)
    [(chip, governor)] = now["instance_info"]
    busy_cores = sum(interval.rate("tile_busy_seconds_total", *tile) for tile in now["tile_cores"])
    waiting_cores = max(interval.level("cores") - busy_cores, 0.0)
    joules = now["island_energy_joules_total"]
    jobs = [_job(interval, name, waiting_cores) for (name,) in now["jobs_running"]]
    return Overview(
        chip=chip,
        governor=governor,
        reason=next((reason for _, reason in now["governor_last_decision_info"]), None),
        signals={name: value for (name,), value in now["governor_signal"].items()},
        uptime=interval.level("uptime_seconds"),
        cores=int(interval.level("cores")),
        cores_lost=int(interval.level("cores_lost_total")),
        waiting_cores=waiting_cores,
        energy=next(energy for _, energy in joules),
        joules=sum(joules.values()),
        modelled_joules_at_top_speed=sum(now["top_speed_energy_joules_total"].values()),
        measured_joules=interval.level("energy_joules_total", "measured"),
        measured_watts=interval.rate("energy_joules_total", "measured"),
        islands=[_island(interval, island, energy) for island, energy in joules],
        jobs=sorted(jobs, key=lambda job: (not job.running, job.name)),
    )


def _island(interval: _Interval, island: str, energy: str) -> Island:
    tiles = []
    for labels in interval.labels("tile_cores", island):
        busy = interval.rate("tile_busy_seconds_total", *labels) / interval.level("tile_cores", *labels)
        tiles.append(
            Tile(int(labels[1]), interval.level("tile_frequency_hertz", *labels) / 1e6 or None, busy)
        )
    volts = interval.level("island_voltage_volts", island) or None
    return Island(int(island), volts, interval.now["island_power_watts"].get((island, energy)), tiles)


def _job(interval: _Interval, name: str, waiting_cores: float) -> Job:
    stages = [
        Stage(labels[2], int(queue), interval.rate("stage_busy_seconds_total", *labels))
        for labels, queue in interval.now["stage_queue_records"].items()
        if labels[0] == name
    ]
    is_sink_behind = bool(interval.level("sink_behind", name))
    if not is_sink_behind and (bottleneck := _bottleneck(stages, waiting_cores)):
        bottleneck.is_bottleneck = True
    released = interval.rate("latency_seconds_count", name)
    bounds = [
        float(labels[1])
        for labels in interval.labels("latency_seconds_bucket", name)
        if interval.rate("latency_seconds_bucket", *labels) >= 0.99 * released
    ]
    return Job(
        name=name,
        running=int(interval.level("jobs_running", name)),
        offered=interval.rate("records_offered_total", name),
        finished=interval.rate("records_finished_total", name),
        backlog=int(interval.level("backlog_records", name)),
        dropped=int(interval.level("records_dropped_total", name)),
        p99_at_most=min(bounds, default=inf) if released else None,
        target=interval.level("latency_target_seconds", name) or None,
        share_over_target=interval.rate("records_over_target_total", name) / released if released else 0.0,
        is_sink_behind=is_sink_behind,
        stages=stages,
    )


def _bottleneck(stages: list[Stage], waiting_cores: float) -> Stage | None:
    """A stage that has a queue while a core is free cannot spread its work. Else cores are what is short."""
    active = [stage for stage in stages if stage.queue or stage.busy_cores]
    # The first stage's queue is only what was admitted ahead.
    if waiting_cores >= 1 and (queued := [stage for stage in stages[1:] if stage.queue]):
        return max(queued, key=lambda stage: stage.queue)
    return max(active, key=lambda stage: stage.busy_cores, default=None)
