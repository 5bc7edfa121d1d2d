"""The reports of one job under several governors, as rows, JSON or a table."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import msgspec
from tabulate import tabulate

from lpel.report import Report, show_amount, show_seconds


@dataclass(frozen=True, repr=False)
class Comparison:
    """One job under several governors. Printing it gives a table.

    Attributes:
        reports: A report for each governor, by name.
        seconds: The span over which all were metered, or the deadline.
        latency: The target for p99.
        floor_joules: A lower bound on the energy. None with no target, or if the chip cannot meet it.
        best_fixed: The name of the report of the slowest fixed frequency that meets the target, or None.
        notes: What is printed under the table.
    """

    reports: dict[str, Report]
    seconds: float
    latency: float | None
    floor_joules: float | None
    best_fixed: str | None
    notes: list[str]

    def rows(self) -> list[dict[str, Any]]:
        """A dict for each report, with `governor`, `joules` and `above_floor`, which is a share.

        With a latency target it also has `latency_p50`, `latency_p99`, `meets_target` and the `backlog` of
        records. With a deadline it has `seconds`, `meets_deadline` and `joules_by_deadline`.
        """
        return [
            {
                "governor": name,
                "joules": report.joules,
                "above_floor": self._above_floor(report),
                "latency_p50": report.latency_p50,
                "latency_p99": report.latency_p99,
                "meets_target": None if self.latency is None else report.latency_p99 <= self.latency,
                "backlog": report.records_cancelled,
            }
            for name, report in self.reports.items()
        ]

    def to_json(self) -> str:
        """The attributes and the rows, without the reports' timelines."""
        figures = {
            "format": 1,
            "energy": "modelled",
            "seconds": self.seconds,
            "latency_target": self.latency,
            "floor_joules": self.floor_joules,
            "best_fixed": self.best_fixed,
            "notes": self.notes,
            "rows": self.rows(),
            "reports": {name: msgspec.structs.replace(r, timeline=[]) for name, r in self.reports.items()},
        }
        return msgspec.json.encode(figures).decode()

    def __str__(self) -> str:
        rows = [
            {
                "governor": row["governor"],
                "modelled energy": f"{show_amount(row['joules'])} J",
                **({"above floor": f"{row['above_floor']:.1%}"} if self.floor_joules else {}),
                **self._cells(row),
            }
            for row in self.rows()
        ]
        if self.floor_joules:
            rows.append({"governor": "floor", "modelled energy": f"{show_amount(self.floor_joules)} J"})
        title = self._title(next(iter(self.reports.values())))
        alignment = ["left"] + ["right"] * (len(rows[0]) - 1)
        table = tabulate(rows, "keys", colalign=alignment, disable_numparse=True)
        return "\n".join([title, "", table, *(f"note: {note}" for note in self.notes)])

    __repr__ = __str__

    def _above_floor(self, report: Report) -> float | None:
        return report.joules / self.floor_joules - 1 if self.floor_joules else None

    def _cells(self, row: dict[str, Any]) -> dict[str, str]:
        """Those after the energy."""
        return {
            "p50": show_seconds(row["latency_p50"]),
            "p99": show_seconds(row["latency_p99"]),
            **({"target": "met" if row["meets_target"] else "missed"} if self.latency else {}),
            "backlog": f"{row['backlog']:,}",
        }

    def _title(self, first: Report) -> str:
        target = f", with a target of {show_seconds(self.latency)} for p99" if self.latency else ""
        return f"{first.records_in:,} records over {show_seconds(self.seconds)} on {first.chip}{target}"
