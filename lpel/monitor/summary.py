"""The figures by which runs are compared, as a table for a page or a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from lpel.report import Report, show_amount, show_seconds

ABSENT = "–"


@dataclass(frozen=True)
class Table:
    """The first `labels` columns are words, and the rest are figures."""

    headers: list[str]
    rows: list[list[str]]
    labels: int = 1

    def __str__(self) -> str:
        from tabulate import tabulate

        alignment = ["left"] * self.labels + ["right"] * (len(self.headers) - self.labels)
        return tabulate(self.rows, self.headers, colalign=alignment, disable_numparse=True)


def baseline_of(reports: Mapping[str, Report]) -> Report | None:
    """The run at top speed, if there is one."""
    return reports.get("max") or next((run for run in reports.values() if run.governor == "max"), None)


def saving(report: Report, baseline: Report | None) -> float | None:
    """The share of the baseline's energy that another run did without."""
    if baseline is None or report is baseline or not baseline.joules:
        return None
    return 1 - report.joules / baseline.joules


def is_missed(run: Report) -> bool:
    """Whether it missed its deadline or its target."""
    return run.deadline_met is False or bool(run.latency_target and run.latency_p99 > run.latency_target)


def kinds_of_energy(runs: Iterable[Report]) -> str:
    return " and ".join(sorted({run.energy for run in runs}))


def show_share(share: float | None) -> str:
    return ABSENT if share is None else f"{share:z.1%}"


def _target(run: Report) -> str:
    if not run.latency_target:
        return ABSENT
    return show_seconds(run.latency_target) + (
        ", missed" if run.latency_p99 > run.latency_target else ", met"
    )


def _deadline(run: Report) -> str:
    if run.deadline is None:
        return ABSENT
    return show_seconds(run.deadline) + {True: ", met", False: ", missed", None: ""}[run.deadline_met]


def runs_table(reports: Mapping[str, Report], floor_joules: float | None = None) -> Table:
    """A column in which no run has a figure is left out."""
    baseline, runs = baseline_of(reports), reports.values()
    columns = {
        "run": list(reports),
        "energy": [f"{show_amount(run.joules)} J {run.energy}" for run in runs],
        "saving against max": [show_share(saving(run, baseline)) for run in runs],
        "against schedutil": [show_share(saving(run, reports.get("schedutil"))) for run in runs],
        "above the floor": [
            show_share(run.joules / floor_joules - 1 if floor_joules else None) for run in runs
        ],
        "time": [show_seconds(run.seconds) for run in runs],
        "p50": [show_seconds(run.latency_p50) for run in runs],
        "p99": [show_seconds(run.latency_p99) for run in runs],
        "target": [_target(run) for run in runs],
        "deadline": [_deadline(run) for run in runs],
        "final backlog": [f"{run.records_in_flight + run.records_cancelled:,}" for run in runs],
    }
    columns = {header: cells for header, cells in columns.items() if set(cells) != {ABSENT}}
    return Table(list(columns), [list(row) for row in zip(*columns.values(), strict=True)])
