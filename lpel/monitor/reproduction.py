"""Shows the reproduction of the paper: our figures beside its own."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence

import msgspec

from hwmodel.power import draw
from lpel.monitor.page import PathLike, write_template
from lpel.monitor.summary import ABSENT, Table, saving, show_share
from lpel.report import Report, show_amount, show_seconds
from lpel.simulation.workloads.reproduction.design import CHIP, STEPS, corner_name
from lpel.simulation.workloads.reproduction.outcome import Outcome, spell_at_top

_PAPER_ON_CORNERS = {
    corner_name(0.24, 2.4): "speeds up latest; least energy",
    corner_name(0.16, 3.6): "longest at top speed",
}


def write_reproduction(path: PathLike, outcomes: Sequence[Outcome], *, live: bool) -> None:
    write_template(
        path,
        "reproduction.html",
        title="Dynamic power management on the SCC, reproduced",
        outcomes=outcomes,
        live=live,
        chip=CHIP,
        steps=STEPS,
        energy_table=energy_table(outcomes),
        time_table=time_table(outcomes),
        sweep_table=sweep_table(outcomes),
        steps_table=steps_table(),
    )


def as_text(outcomes: Sequence[Outcome]) -> str:
    tables = {
        "Energy (modelled)": energy_table(outcomes),
        "Wall time": time_table(outcomes),
        "Thresholds, under DVFS": sweep_table(outcomes),
    }
    warnings = [
        f"warning ({outcome.program.title}, {name}): {warning}"
        for outcome in outcomes
        for name, report in outcome.reports.items()
        for warning in report.warnings
    ]
    parts = [f"{title}\n\n{table}" for title, table in tables.items() if table.rows]
    return "\n\n".join([*parts, "\n".join(warnings)]).rstrip()


def as_json(outcomes: Mapping[str, Outcome], *, live: bool) -> str:
    programs = {
        name: {
            "messages": outcome.program.count,
            "laps": outcome.laps,
            "service": outcome.service,
            "peak_rate": outcome.peak_rate,
            "paper_saving": outcome.program.saving,
            "savings": {run: _saving(outcome, report) for run, report in outcome.reports.items()},
            "energy_in_order": outcome.is_energy_in_order,
            "time_spread": outcome.time_spread,
            "reports": {run: msgspec.structs.replace(r, timeline=[]) for run, r in outcome.reports.items()},
        }
        for name, outcome in outcomes.items()
    }
    return msgspec.json.encode(
        {"format": 1, "live": live, "energy": "modelled", "programs": programs}
    ).decode()


def energy_table(outcomes: Sequence[Outcome]) -> Table:
    rows = [
        [
            outcome.program.title,
            f"{outcome.program.count:,}" + (f" × {outcome.laps}" if outcome.laps > 1 else ""),
            *(f"{show_amount(report.joules)} J" for report in outcome.modes.values()),
            *(show_share(_saving(outcome, outcome.reports[mode])) for mode in ("DFS", "DVFS")),
            outcome.program.saving,
        ]
        for outcome in outcomes
    ]
    return Table(
        ["program", "messages", "DVFS", "DFS", "MVF", "DFS saves", "DVFS saves", "paper's DVFS"], rows
    )


def time_table(outcomes: Sequence[Outcome]) -> Table:
    rows = [
        [
            outcome.program.title,
            *(f"{report.seconds:.2f} s" for report in outcome.modes.values()),
            f"{outcome.time_spread:.2%}",
            f"{outcome.time_deviation:.2%}",
            "< 0.6%",
            *(show_seconds(outcome.reports[mode].latency_p99) for mode in ("DVFS", "MVF")),
        ]
        for outcome in outcomes
    ]
    return Table(
        ["program", "DVFS", "DFS", "MVF", "spread", "σ/μ", "paper's σ/μ", "DVFS p99", "MVF p99"], rows
    )


def sweep_table(outcomes: Sequence[Outcome]) -> Table:
    rows = []
    for outcome in outcomes:
        for name, report in outcome.corners.items():
            reached, seconds = spell_at_top(report)
            rows.append(
                [
                    outcome.program.title,
                    name,
                    _PAPER_ON_CORNERS.get(name, ""),
                    show_share(_saving(outcome, report)),
                    "never" if reached is None else f"{reached:.1f} s",
                    f"{seconds:.1f} s",
                    show_seconds(report.latency_p99),
                ]
            )
    return Table(
        ["program", "thresholds", "in the paper", "saves", "top speed from", "for", "p99"], rows, labels=3
    )


def steps_table() -> Table:
    """What the power model alone predicts: each step at the slowest frequency that carries it."""
    top = draw(CHIP.top).full
    rows, savings = [], {}
    for load in sorted(set(STEPS)):
        dvfs, dfs = (CHIP.setting(load * CHIP.top.mean_mhz, top_voltage=is_dfs) for is_dfs in (False, True))
        savings[load] = [1 - draw(setting).full / top for setting in (dfs, dvfs)]
        point = [f"{dvfs.mean_mhz:.0f} MHz", f"{dvfs.volts[0]} V", f"{draw(dvfs).full:.1f} W"]
        rows.append([f"{load:.0%}", *point, *map(show_share, savings[load])])
    means = map(statistics.fmean, zip(*(savings[load] for load in STEPS), strict=True))
    rows.append(["mean over a lap", ABSENT, ABSENT, ABSENT, *map(show_share, means)])
    return Table(["load", "frequency", "voltage", "modelled power", "DFS saves", "DVFS saves"], rows)


def _saving(outcome: Outcome, report: Report) -> float | None:
    return saving(report, outcome.reports["MVF"])
