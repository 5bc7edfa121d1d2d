"""Governors side by side on a job with a deadline."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from governor import Policy
from hwmodel import Chip
from hwmodel.hull import ladder
from lpel.report import Report, show_amount, show_seconds
from lpel.simulation.floor import batch_floor_joules
from lpel.simulation.results import Comparison
from lpel.simulation.scenario import Scenario


@dataclass(frozen=True, repr=False)
class BatchComparison(Comparison):
    """`seconds` is the deadline. Each report ends at its own finish, and so does the floor."""

    chip: Chip

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "governor": name,
                "joules": report.joules,
                **self._shares(report),
                "joules_by_deadline": joules_by_deadline(report, self.chip),
                "seconds": report.seconds,
                "meets_deadline": report.deadline_met,
            }
            for name, report in self.reports.items()
        ]

    def _cells(self, row: dict[str, Any]) -> dict[str, str]:
        return {
            "over the deadline": f"{show_amount(row['joules_by_deadline'])} J",
            "finish": show_seconds(row["seconds"]),
            "deadline": "met" if row["meets_deadline"] else "missed",
        }

    def _title(self, first: Report) -> str:
        return (
            f"{first.records_in:,} records on {first.chip}, with a deadline of {show_seconds(self.seconds)}"
        )


def joules_by_deadline(report: Report, chip: Chip) -> float:
    """If the chip stays on, and waits at its lowest operating point from the finish until the deadline."""
    return report.joules + ladder(chip)[0].watts * max((report.deadline or 0.0) - report.seconds, 0.0)


def compare_batch(scenario: Scenario, policies: Sequence[Policy], deadline: float) -> BatchComparison:
    reports = {name: report for name, [report] in scenario.run_each(policies).items()}
    notes = list(scenario.notes)
    floor = batch_floor_joules(min(r.cpu_seconds for r in reports.values()), scenario.chip, deadline)
    if floor is None:
        notes.append("no plan meets the deadline, not even top speed throughout")
    return BatchComparison(reports, deadline, None, floor, None, notes, scenario.chip)
