"""Every governor on one job over one span of time, beside what could be had at best."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Unpack

import msgspec
from tabulate import tabulate

from governor import GOVERNORS, Fixed, choose_policy
from governor.choice import GovernorLike
from lpel.errors import OptionError
from lpel.report import Report, show_amount, show_seconds
from lpel.simulation.floor import floor_joules
from lpel.simulation.scenario import Scenario, SimulationOptions, make_scenario
from snet import Net, Record


@dataclass(frozen=True, repr=False)
class Comparison:
    """`best_fixed` names the report of the slowest fixed frequency that meets the target, if one does."""

    reports: dict[str, Report]
    seconds: float
    latency: float | None
    floor_joules: float | None
    best_fixed: str | None
    notes: list[str]

    def rows(self) -> list[dict[str, Any]]:
        """One for each report. `above_floor` is a share, and `backlog` counts records."""
        return [
            {
                "governor": name,
                "joules": report.joules,
                "above_floor": report.joules / self.floor_joules - 1 if self.floor_joules else None,
                "latency_p50": report.latency_p50,
                "latency_p99": report.latency_p99,
                "meets_target": None if self.latency is None else report.latency_p99 <= self.latency,
                "backlog": report.records_cancelled,
            }
            for name, report in self.reports.items()
        ]

    def to_json(self) -> str:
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
                "p50": show_seconds(row["latency_p50"]),
                "p99": show_seconds(row["latency_p99"]),
                **({"target": "met" if row["meets_target"] else "missed"} if self.latency else {}),
                "backlog": f"{row['backlog']:,}",
            }
            for row in self.rows()
        ]
        if self.floor_joules:
            rows.append({"governor": "floor", "modelled energy": f"{show_amount(self.floor_joules)} J"})
        first = next(iter(self.reports.values()))
        target = f", with a target of {show_seconds(self.latency)} for p99" if self.latency else ""
        title = f"{first.records_in:,} records over {show_seconds(self.seconds)} on {first.chip}{target}"
        alignment = ["left"] + ["right"] * (len(rows[0]) - 1)
        table = tabulate(rows, "keys", colalign=alignment, disable_numparse=True)
        return "\n".join([title, "", table, *(f"note: {note}" for note in self.notes)])

    __repr__ = __str__


def compare(
    net: Net | None = None,
    source: Iterable[Record] | None = None,
    *,
    governors: Sequence[GovernorLike] | None = None,
    **options: Unpack[SimulationOptions],
) -> Comparison:
    """Simulate the job under each of `governors`, by default all. Takes the options of `simulate`."""
    scenario = make_scenario(net, source, None, options)
    latency, notes = scenario.latency, list(scenario.notes)
    if governors is None:
        governors = [name for name in GOVERNORS if latency or name != "target"]
    if isinstance(governors, str) or not governors:
        raise OptionError(f"governors is a list of one or more names or policies, not {governors!r}")
    policies = [choose_policy(governor, scenario.chip) for governor in governors]
    seconds = common_span(scenario)
    reports: dict[str, Report] = {}
    for policy in policies:
        report = scenario.run(policy, seconds)
        name = report.governor
        reports[f"{name} #{len(reports) + 1}" if name in reports else name] = report
    if latency is None:
        notes.append(
            "give a latency target to see the target governor, the best fixed frequency and the floor"
        )
        return Comparison(reports, seconds, None, None, None, notes)
    if fixed := _best_fixed(scenario, latency, seconds):
        reports[fixed.governor] = fixed
    else:
        notes.append("no fixed frequency meets the target, not even the top one")
    floor = floor_joules(scenario.arrivals, scenario.costs, scenario.chip, latency, ordered=scenario.ordered)
    return Comparison(reports, seconds, latency, floor, fixed.governor if fixed else None, notes)


def common_span(scenario: Scenario) -> float:
    """Until the last record is due. With no target, it is given twice the p99 of top speed."""
    if scenario.latency:
        return scenario.arrivals[-1] + scenario.latency
    return scenario.arrivals[-1] + 2 * scenario.run("max").latency_p99


def _best_fixed(scenario: Scenario, latency: float, seconds: float) -> Report | None:
    run = cache(lambda mhz: scenario.run(Fixed(mhz), seconds))
    frequencies = scenario.chip.frequencies
    slowest = bisect_left(frequencies, True, key=lambda mhz: run(mhz).latency_p99 <= latency)
    return run(frequencies[slowest]) if slowest < len(frequencies) else None
