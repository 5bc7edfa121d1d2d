"""The reports of one job under several governors, as rows, JSON or a table."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import msgspec
from tabulate import tabulate

from lpel.report import Report, show_amount, show_seconds

# The shares in a row, with their headings. A saving is against the governor of that name.
_SHARES = {
    "saving_against_max": "under max",
    "saving_against_schedutil": "under schedutil",
    "above_attainable": "above attainable",
    "above_floor": "above floor",
}


def meet_targets(reports: Iterable[Report]) -> bool:
    return all(report.latency_p99 <= report.latency_target for report in reports if report.latency_target)


@dataclass(frozen=True, repr=False)
class Comparison:
    """One job under several governors. Printing it gives a table.

    Attributes:
        reports: A report for each governor, by name.
        seconds: The span over which all were metered, or the deadline.
        latency: The target for p99.
        floor_joules: A lower bound on the energy, with work as a fluid. None with no target, or if the chip
            cannot meet it.
        best_fixed: The name of the report of the slowest fixed frequency that meets the target, or None.
        notes: What is printed under the table.
        attainable_joules: A closer bound, in which a record runs on one core at a time.
        beside: By governor: the reports of the jobs that ran beside this one.
    """

    reports: dict[str, Report]
    seconds: float
    latency: float | None
    floor_joules: float | None
    best_fixed: str | None
    notes: list[str]
    attainable_joules: float | None = field(default=None, kw_only=True)
    beside: dict[str, list[Report]] = field(default_factory=dict, kw_only=True)

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each report, with `governor`, `joules`, and the shares `saving_against_max`,
        `saving_against_schedutil`, `above_attainable` and `above_floor`, or None for those that are unknown.

        With a latency target it also has `latency_p50`, `latency_p99`, `meets_target` and the `backlog` of
        records; the last two cover any jobs beside it too. With a deadline it has `seconds`, `meets_deadline`
        and `joules_by_deadline`.
        """
        return [
            {
                "governor": name,
                "joules": report.joules,
                **self._shares(report),
                "latency_p50": report.latency_p50,
                "latency_p99": report.latency_p99,
                "meets_target": meet_targets(jobs) if any(job.latency_target for job in jobs) else None,
                "backlog": sum(job.records_cancelled for job in jobs),
            }
            for name, report in self.reports.items()
            for jobs in [(report, *self.beside.get(name, ()))]
        ]

    def to_json(self) -> str:
        """The attributes and the rows, without the reports' timelines."""
        figures = {
            "format": 1,
            "energy": "modelled",
            "seconds": self.seconds,
            "latency_target": self.latency,
            "floor_joules": self.floor_joules,
            "attainable_joules": self.attainable_joules,
            "best_fixed": self.best_fixed,
            "notes": self.notes,
            "rows": self.rows(),
            "reports": {name: _brief(report) for name, report in self.reports.items()},
            "beside": {name: list(map(_brief, reports)) for name, reports in self.beside.items()},
        }
        return msgspec.json.encode(figures).decode()

    def __str__(self) -> str:
        rows = [
            {
                "governor": row["governor"],
                "modelled energy": f"{show_amount(row['joules'])} J",
                **{head: f"{row[key]:z.1%}" for key, head in _SHARES.items() if row[key] is not None},
                **self._cells(row),
            }
            for row in self.rows()
        ]
        for name, joules in (("attainable floor", self.attainable_joules), ("floor", self.floor_joules)):
            if joules:
                rows.append({"governor": name, "modelled energy": f"{show_amount(joules)} J"})
        title = self._title(next(iter(self.reports.values())))
        alignment = ["left"] + ["right"] * (len(rows[0]) - 1)
        table = tabulate(rows, "keys", colalign=alignment, disable_numparse=True)
        return "\n".join([title, "", table, *(f"note: {note}" for note in self.notes)])

    __repr__ = __str__

    def _shares(self, report: Report) -> dict[str, float | None]:
        shares: dict[str, float | None] = {}
        for name in ("max", "schedutil"):
            base = self.reports.get(name)
            shares[f"saving_against_{name}"] = 1 - report.joules / base.joules if base else None
        for key, joules in (("above_attainable", self.attainable_joules), ("above_floor", self.floor_joules)):
            shares[key] = report.joules / joules - 1 if joules else None
        return shares

    def _cells(self, row: dict[str, Any]) -> dict[str, str]:
        """Those after the energy."""
        return {
            "p50": show_seconds(row["latency_p50"]),
            "p99": show_seconds(row["latency_p99"]),
            **{
                f"p99 of job {number}": show_seconds(report.latency_p99)
                for number, report in enumerate(self.beside.get(row["governor"], ()), 2)
            },
            **({} if row["meets_target"] is None else {"target": "met" if row["meets_target"] else "missed"}),
            "backlog": f"{row['backlog']:,}",
        }

    def _title(self, first: Report) -> str:
        target = f", with a target of {show_seconds(self.latency)} for p99" if self.latency else ""
        return (
            f"{first.records_in:,} records over {show_seconds(self.seconds)} on {first.chip}{target}"
            + "".join(
                f"\njob {number}: {other.records_in:,} records"
                + (f", with a target of {show_seconds(other.latency_target)}" if other.latency_target else "")
                for number, other in enumerate(next(iter(self.beside.values()), ()), 2)
            )
        )


def _brief(report: Report) -> Report:
    return msgspec.structs.replace(report, timeline=[])
