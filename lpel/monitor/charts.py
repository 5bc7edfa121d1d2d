"""Draws timelines. Importing this module imports matplotlib, so import it late."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from lpel.monitor.drawing import (
    BLUE,
    FAINT,
    FOOT,
    GREEN,
    GREY,
    INK,
    LEFT,
    ORANGE,
    PINK,
    RED,
    RIGHT,
    WIDTH,
    new_chart,
    short_name,
    style,
)
from lpel.monitor.summary import baseline_of, is_missed, kinds_of_energy, saving
from lpel.report import Report, show_amount, show_seconds

Series = NDArray[np.float64]

# In inches.
_GAP, _ROW_GAP, _ROW_HEIGHT = 0.36, 0.42, 0.75
# A small panel is averaged down to this many points, or noise would hide its course.
_SMALL_POINTS = 160


@dataclass(frozen=True)
class _Panel:
    column: str
    title: str
    colour: str
    # Whether values below zero mean something.
    is_signed: bool = False


_OFFERED = _Panel("offered", "Offered, records/s", GREY)
_FINISHED = _Panel("finished", "Finished, records/s", BLUE)
_PREDICTORS = (
    _Panel("overload", "Predicted overload", PINK, is_signed=True),
    _Panel("waiting", "Predicted waiting cores", GREEN),
)
_FREQUENCY = _Panel("mhz", "Mean frequency, MHz", ORANGE)
_LATENCY = _Panel("latency", "Longest latency, s", BLUE)
_WITHOUT_PREDICTORS = (
    _Panel("backlog", "Backlog, records", PINK),
    _Panel("waiting_cores", "Waiting cores", GREEN),
    _FREQUENCY,
)


def run_figure(report: Report) -> Figure:
    """The paper's five panels, and latency. Without its predictors, other series stand in for them."""
    present = {column for row in report.timeline for column in row}
    middle = [panel for panel in _PREDICTORS if panel.column in present] or [
        panel for panel in _WITHOUT_PREDICTORS if panel.column in present
    ]
    panels = [_OFFERED, _FINISHED, *middle, _power([report])]
    panels += [_LATENCY] if _LATENCY.column in present else []
    figure, stack = _stacked(panels)
    for axes, panel in zip(stack, panels, strict=True):
        _draw(axes, *_series(report, panel.column), panel.colour, linewidth=0.9)
        times, thresholds = _series(report, f"{panel.column}_threshold")
        if len(times):
            _draw(axes, times, thresholds, INK, linewidth=0.8, linestyle="--")
            axes.set_title(f"- - threshold {thresholds[-1]:.3g}", loc="right", fontsize=8.5, color=INK, pad=4)
    if panels[-1] is _LATENCY:
        _draw_target(stack[-1], report)
    stack[1].sharey(stack[0])
    _finish(stack, panels, [report])
    return figure


def comparison_figure(reports: Mapping[str, Report]) -> Figure:
    """Runs of one job, each in a row of its own on common scales: frequency, power and latency."""
    runs, baseline = list(reports.values()), baseline_of(reports)
    present = {column for run in runs for row in run.timeline for column in row}
    panels = [_FREQUENCY if "mhz" in present else _FINISHED, _power(runs)]
    panels += [_LATENCY] if _LATENCY.column in present else []
    figure = new_chart(height := _GAP + len(runs) * (_ROW_GAP + _ROW_HEIGHT) + FOOT)
    if not runs:
        return figure
    rows = figure.add_gridspec(
        len(runs),
        len(panels),
        left=LEFT / WIDTH,
        right=1 - RIGHT / WIDTH,
        bottom=FOOT / height,
        top=1 - (_GAP + _ROW_GAP) / height,
        hspace=_ROW_GAP / _ROW_HEIGHT,
    ).subplots(sharex=True, sharey="col", squeeze=False)
    for row, (name, run) in zip(rows, reports.items(), strict=True):
        times, load = _series(run, "offered", _SMALL_POINTS)
        # In the axes' own height, since it has another unit.
        shape, along = load / (load.max(initial=0) * 1.1 or 1), row[0].get_xaxis_transform()
        row[0].fill_between(times, shape, step="pre", color=FAINT, linewidth=0, transform=along)
        for axes, panel in zip(row, panels, strict=True):
            style(axes, ticks=3)
            _draw(axes, *_series(run, panel.column, _SMALL_POINTS), panel.colour, linewidth=1.1)
        if panels[-1] is _LATENCY:
            _draw_target(row[-1], run)
        colour = RED if is_missed(run) else INK
        caption = _caption(name, run, baseline)
        row[0].set_title(caption, loc="left", fontsize=9.5, color=colour, pad=4, y=1, parse_math=False)
    for first, last, panel in zip(rows[0], rows[-1], panels, strict=True):
        heading = panel.title + (" (grey: the load)" if panel is panels[0] else "")
        figure.text(first.get_position().x0, 1 - 0.3 / height, heading, fontsize=9, color=INK, weight="bold")
        last.set_xlabel("Seconds from the start", fontsize=9, color=INK)
    _finish(list(rows[0]), panels, runs)
    return figure


def _draw_target(axes: Axes, report: Report) -> None:
    if report.latency_target:
        axes.axhline(report.latency_target, color=INK, linewidth=0.8, linestyle="--")


def _power(reports: Sequence[Report]) -> _Panel:
    return _Panel("watts", f"Power, W {kinds_of_energy(reports)}", RED)


def _caption(name: str, report: Report, baseline: Report | None) -> str:
    saved = saving(report, baseline)
    change = "" if saved is None else f" ({abs(saved):.0%} {'less' if saved >= 0 else 'more'})"
    energy = f"{show_amount(report.joules)} J {report.energy}{change}"
    if report.deadline:
        time = f"took {show_seconds(report.seconds)}"
    else:
        time = f"p99 {show_seconds(report.latency_p99)}"
    return f"{short_name(name)}: {energy}, {time}{', missed' if is_missed(report) else ''}"


def _series(report: Report, column: str, most: int | None = None) -> tuple[Series, Series]:
    """When each period ends, and its value. With `most`, neighbours are merged down to so many."""
    rows = [(row["t"], row[column]) for row in report.timeline if math.isfinite(row.get(column, math.nan))]
    table = np.array(rows, dtype=float).reshape(-1, 2)
    if most is not None and len(table) > most:
        stride = math.ceil(len(table) / most)
        groups = np.split(table, range(stride, len(table), stride))
        reduce = np.max if column == _LATENCY.column else np.mean
        table = np.array([(group[-1, 0], reduce(group[:, 1])) for group in groups])
    if len(table):
        # The first period needs a start too, or a lone row would have no line.
        table = np.vstack([(0.0, table[0, 1]), table])
    return table[:, 0], table[:, 1]


def _draw(
    axes: Axes, times: Series, values: Series, colour: str, linewidth: float, linestyle: str = "-"
) -> None:
    [line] = axes.plot(times, values, color=colour, linewidth=linewidth, linestyle=linestyle)
    # A line at zero would otherwise hide behind the axis.
    line.set(drawstyle="steps-pre", clip_on=False, zorder=3)


def _stacked(panels: Sequence[_Panel]) -> tuple[Figure, list[Axes]]:
    figure = new_chart(height := len(panels) * (_GAP + _ROW_HEIGHT) + FOOT)
    grid = figure.add_gridspec(
        len(panels),
        left=LEFT / WIDTH,
        right=1 - RIGHT / WIDTH,
        bottom=FOOT / height,
        top=1 - _GAP / height,
        hspace=_GAP / _ROW_HEIGHT,
    )
    stack: list[Axes] = list(grid.subplots(sharex=True, squeeze=False)[:, 0])
    for axes, panel in zip(stack, panels, strict=True):
        axes.set_title(panel.title, loc="left", fontsize=9.5, color=INK, pad=4, y=1)
        style(axes, ticks=4)
    stack[-1].set_xlabel("Seconds from the start", fontsize=9, color=INK)
    return figure, stack


def _finish(stack: Sequence[Axes], panels: Sequence[_Panel], reports: Sequence[Report]) -> None:
    ends = [max(report.seconds, *(row["t"] for row in report.timeline[-1:]), 0.0) for report in reports]
    stack[0].set_xlim(0, max(ends, default=0.0) or 1.0)
    for axes, panel in zip(stack, panels, strict=True):
        shared = axes.get_shared_y_axes().get_siblings(axes)
        values = [value for each in shared for line in each.lines for value in np.asarray(line.get_ydata())]
        if not values:
            axes.set_yticks([])
            note = "The run ended before its first sample."
            axes.text(0.5, 0.5, note, transform=axes.transAxes, ha="center", fontsize=9, color=GREY)
        elif not panel.is_signed:
            axes.set_ylim(0, max(values) * 1.1 or 1.0)
