"""One program's runs, and the figures that the paper gives of such runs."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from itertools import dropwhile, pairwise

from lpel.report import Report
from lpel.simulation.workloads.reproduction.design import CHIP, Program

MODES = ("DVFS", "DFS", "MVF")


@dataclass(frozen=True)
class Outcome:
    """`service` is a message's mean seconds on a core at top speed. `reports` are named as their policies."""

    program: Program
    service: float
    laps: int
    reports: dict[str, Report]

    @property
    def peak_rate(self) -> float:
        return CHIP.cores / self.service

    @property
    def modes(self) -> dict[str, Report]:
        return {mode: self.reports[mode] for mode in MODES}

    @property
    def corners(self) -> dict[str, Report]:
        return {name: report for name, report in self.reports.items() if name not in MODES}

    @property
    def is_energy_in_order(self) -> bool:
        return all(less.joules < more.joules for less, more in pairwise(self.modes.values()))

    @property
    def time_spread(self) -> float:
        """By what share the slowest mode outlasts the fastest."""
        times = [report.seconds for report in self.modes.values()]
        return max(times) / min(times) - 1

    @property
    def time_deviation(self) -> float:
        """The paper's σ/μ of the modes' wall times."""
        times = [report.seconds for report in self.modes.values()]
        return statistics.pstdev(times) / statistics.fmean(times)


def spell_at_top(report: Report) -> tuple[float | None, float]:
    """When a run that has slowed down is first back at top speed, and its seconds there from then on."""
    periods = [(before["t"], row["t"], _is_at_top(row)) for before, row in pairwise(report.timeline)]
    spells = [(start, end) for start, end, is_at_top in dropwhile(lambda p: p[2], periods) if is_at_top]
    return spells[0][0] if spells else None, sum(end - start for start, end in spells)


def _is_at_top(row: dict[str, float]) -> bool:
    # A row is a mean over a period, in which the frequency may have changed.
    return row["mhz"] > statistics.fmean(CHIP.frequencies[-2:])
