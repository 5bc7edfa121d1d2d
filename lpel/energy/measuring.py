"""Adds up what sensors saw during a job, and decides whether its report may be called measured."""

from __future__ import annotations

from collections import defaultdict

from hwmodel.linux.meter import Measurement
from lpel.report import Report, show_seconds

# The timeline holds both kinds of power under way, since it is not yet known which the report will give.
MEASURED_WATTS = "measured watts"
# Gaps are bridged only up to this share of a job's time.
_MOST_BLIND = 0.05


class Tally:
    def __init__(self) -> None:
        self._joules: dict[str, float] = defaultdict(float)
        self._blind_seconds = 0.0
        self._fault: str | None = None
        self._omission: str | None = None

    def add(self, measurement: Measurement) -> None:
        for sensor, joules in measurement.joules.items():
            self._joules[sensor] += joules
        self._blind_seconds += measurement.blind_seconds
        self._fault = self._fault or measurement.fault
        self._omission = self._omission or measurement.omission

    def correct(self, report: Report) -> None:
        """Replace a report's modelled energy, or else warn of why it stays."""
        if flaw := self._flaw(report.seconds):
            report.warnings.append(f"energy is modelled, because {flaw}")
        elif self._joules:
            self._replace_energy(report)
        report.timeline = [_with_one_power(row, report.energy == "measured") for row in report.timeline]

    def _flaw(self, seconds: float) -> str | None:
        """Having no sensors anywhere is nothing to warn of."""
        if self._omission and self._joules:
            return self._omission
        if self._blind_seconds > _MOST_BLIND * seconds:
            return self._fault
        still = [sensor for sensor, joules in self._joules.items() if not joules]
        return self._fault or f"{still[0]} did not move" if still else None

    def _replace_energy(self, report: Report) -> None:
        report.energy, report.energy_source = "measured", " + ".join(self._joules)
        # No sensor tells jobs apart, so the model's proportions stay.
        scale = sum(self._joules.values()) / report.joules if report.joules else 0.0
        report.job_joules *= scale
        report.other_jobs_joules *= scale
        report.joules, report.sensor_joules = sum(self._joules.values()), dict(self._joules)
        report.idle_joules = report.joules - report.job_joules - report.other_jobs_joules
        report.mean_watts = report.joules / report.seconds if report.seconds else 0.0
        report.island_joules = []
        if self._fault:
            gap = show_seconds(self._blind_seconds)
            report.warnings.append(f"{gap} of the measurement is filled in at mean power: {self._fault}")


def _with_one_power(row: dict[str, float], is_measured: bool) -> dict[str, float]:
    if MEASURED_WATTS not in row:
        return row
    row = row.copy()
    measured = row.pop(MEASURED_WATTS)
    return row | {"watts": measured} if is_measured else row
