"""The conductor's part of a scrape: jobs, cores and the chip's setting. Pure, like the conductor."""

from __future__ import annotations

from typing import get_args

from hwmodel import Setting
from lpel.conductor.job_series import JobSeries
from lpel.energy.observer import busy_seconds
from lpel.metrics.series import Samples
from lpel.report import Status
from lpel.scheduler import Scheduler
from lpel.wire import messages as m

_RETURNS: dict[type, str] = {m.GovernorJoined: "governor", m.MeterJoined: "meter"}


class Census:
    """It begins once every process has joined, so one that joins later has been restarted."""

    def __init__(self, scheduler: Scheduler, expose: m.Expose, at: float) -> None:
        # Kept for the meter's successors.
        self.expose = expose
        self._scheduler = scheduler
        self._began = at
        self._jobs = JobSeries(scheduler)
        # A core that comes with a new node is not a restart.
        self._lost: set[int] = set()
        self._served: Samples = {}
        # An increase only shows against an earlier zero.
        self._counters: Samples = {
            ("cores_lost_total",): 0,
            **{("restarts_total", role): 0 for role in ("core", *_RETURNS.values())},
            **{("jobs_ended_total", status): 0 for status in get_args(Status) if status != "running"},
        }

    def note(self, event: m.Message) -> None:
        if type(event) is m.CoreLost:
            self._lost.add(event.core)
            self._counters["cores_lost_total",] += 1
        elif type(event) is m.CoreJoined and event.core in self._lost:
            self._lost.remove(event.core)
            self._counters["restarts_total", "core"] += 1
        elif type(event) is m.Served:
            self._served = event.samples.open()
        elif role := _RETURNS.get(type(event)):
            self._counters["restarts_total", role] += 1

    def note_accounts(self, instructions: list[m.Message], at: float) -> None:
        self._jobs.follow(at)
        for instruction in instructions:
            if type(instruction) is m.Accounted and (status := instruction.report.open().status) != "running":
                self._counters["jobs_ended_total", status] += 1

    def samples(self, setting: Setting, at: float) -> Samples:
        scheduler, chip = self._scheduler, setting.chip
        samples = self._counters | self._served | self._jobs.samples(at)
        samples["uptime_seconds",] = at - self._began
        samples["cores",] = scheduler.living_cores
        samples["waiting_cores",] = scheduler.living_cores - len(scheduler.running)
        busy = busy_seconds(scheduler, at)
        for number, tile in enumerate(chip.tiles):
            labels = (str(tile.island), str(number))
            samples["tile_cores", *labels] = len(tile.cores)
            samples["tile_busy_seconds_total", *labels] = sum(busy[core] for core in tile.cores)
            # The host's profile only carries its power figures: nothing reads its real frequency.
            if chip.is_governed:
                samples["tile_frequency_hertz", *labels] = setting.mhz[number] * 1e6
                samples["island_voltage_volts", str(tile.island)] = setting.volts[tile.island]
        return samples
