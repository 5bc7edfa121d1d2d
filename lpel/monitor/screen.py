"""Draws an overview for a terminal. Users' words only ever go in as `Text`, which has no markup."""

from __future__ import annotations

from datetime import timedelta
from math import inf

from rich import box
from rich.columns import Columns
from rich.console import Group, RenderableType
from rich.panel import Panel
from rich.table import Column, Table
from rich.text import Text

from lpel.metrics.series import LATENCY_BOUNDS
from lpel.monitor.overview import Island, Job, Overview, Tile
from lpel.report import show_amount

_BAR_CELLS = 6
# The target is for p99.
_ALLOWED_OVER_TARGET = 0.01


def draw(overview: Overview) -> RenderableType:
    """Jobs come before the chip, so that a large chip cannot push them off the screen."""
    jobs = _jobs(overview.jobs) if overview.jobs else Text("No jobs.", "dim")
    return Group(*_heading(overview), Text(), jobs, Text(), Columns(map(_island, overview.islands)))


def _heading(overview: Overview) -> list[Text]:
    lost = f", {overview.cores_lost:,} lost so far" if overview.cores_lost else ""
    instance = Text.assemble(
        (overview.chip, "bold"),
        f"  {overview.cores} cores, {overview.waiting_cores:.1f} waiting",
        (lost, "red"),
        f"  up {timedelta(seconds=round(overview.uptime))}",
    )
    governor = Text.assemble("governor ", (overview.governor, "bold"))
    if overview.reason:
        governor.append(f": {overview.reason}", "cyan")
    lines = [instance, Text(_energy(overview)), governor]
    if overview.measured_joules:
        lines.insert(1, Text(_used("measured", overview.measured_joules, overview.measured_watts)))
    if overview.signals:
        lines.append(
            Text("  ".join(f"{name} {value:.2f}" for name, value in overview.signals.items()), "dim")
        )
    return lines


def _used(energy: str, joules: float, watts: float) -> str:
    return f"{energy} energy {show_amount(joules)} J" + (f", now {show_amount(watts)} W" if watts else "")


def _energy(overview: Overview) -> str:
    text = _used(overview.energy, overview.joules, sum(island.watts or 0 for island in overview.islands))
    if overview.islands[0].volts and overview.modelled_joules_at_top_speed:
        saved = max(1 - overview.joules / overview.modelled_joules_at_top_speed, 0)
        text += f", {saved:.0%} saved against top speed"
    return text


def _jobs(jobs: list[Job]) -> Table:
    figures = ("offered/s", "finished/s", "backlog", "p99", "target")
    table = Table(
        Column("job", overflow="fold"),
        *(Column(title, justify="right", no_wrap=True) for title in figures),
        Column("bottleneck", overflow="fold"),
        box=None,
        pad_edge=False,
        collapse_padding=True,
        header_style="bold underline",
    )
    for job in jobs:
        name = Text(job.name + (f" ×{job.running}" if job.running > 1 else ""))
        if job.dropped:
            name.append(f" ({job.dropped:,} dropped)", "yellow")
        table.add_row(
            name,
            f"{job.offered:,.0f}",
            f"{job.finished:,.0f}",
            f"{job.backlog:,}",
            Text(_p99(job.p99_at_most), "red" if job.share_over_target > _ALLOWED_OVER_TARGET else ""),
            _seconds(job.target) if job.target else "–",
            Text(_bottleneck(job)),
            style=None if job.running else "dim",
        )
    return table


def _p99(bound: float | None) -> str:
    if bound is None:
        return "–"
    return f">{_seconds(LATENCY_BOUNDS[-2])}" if bound == inf else f"≤{_seconds(bound)}"


def _seconds(seconds: float) -> str:
    return f"{seconds:g} s" if seconds >= 1 else f"{seconds * 1000:g} ms"


def _bottleneck(job: Job) -> str:
    if not job.running:
        return "(ended)"
    if job.is_sink_behind:
        return "(its sink)"
    for stage in job.stages:
        if stage.is_bottleneck:
            return f"{stage.name}, on {stage.busy_cores:.1f} cores"
    return "(its source)"


def _island(island: Island) -> Panel:
    figures = [
        *([f"{island.volts:.2f} V"] if island.volts else []),
        *([f"{show_amount(island.watts)} W"] if island.watts else []),
    ]
    return Panel(
        Group(*map(_tile, island.tiles)),
        box.ROUNDED,
        title=f"island {island.number}",
        subtitle="  ".join(figures) or None,
        padding=0,
        expand=False,
    )


def _tile(tile: Tile) -> Text:
    full = min(round(tile.busy_share * _BAR_CELLS), _BAR_CELLS)
    speed = f"{tile.mhz:4.0f} MHz" if tile.mhz else "busy"
    bar = [("█" * full, "green"), ("·" * (_BAR_CELLS - full), "dim")]
    return Text.assemble(f"{tile.number:2} {speed} ", *bar, f"{tile.busy_share:5.0%}")
