"""Draws timelines. Importing this module imports matplotlib, so import it late."""

from __future__ import annotations

import io
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from lpel.monitor.summary import baseline_of, saving
from lpel.report import Report, show_amount, show_seconds

Series = NDArray[np.float64]

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = _BLUE, _RED, _GREEN, _PINK, _ORANGE, _SKY = (
    "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
)  # fmt: skip
_INK, _GREY, _FAINT = "#1f2933", "#7b8794", "#e4e7eb"

# In inches.
_WIDTH, _LEFT, _RIGHT, _FOOT, _GAP, _LEGEND_ROW = 9.6, 0.7, 0.2, 0.5, 0.36, 0.22
# Runs that share a chart are averaged down to this many points, or their noise hides one another.
_SHARED_POINTS = 240
_MAX_NAME = 40


class Chart(Figure):
    """A notebook shows a plain `Figure` only after pyplot has set it up."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=110)
        return png.getvalue()


@dataclass(frozen=True)
class _Panel:
    column: str
    title: str
    colour: str
    # Whether values below zero mean something.
    is_signed: bool = False


_OFFERED = _Panel("offered", "Offered, records/s", _GREY)
_FINISHED = _Panel("finished", "Finished, records/s", _BLUE)
_PREDICTORS = (
    _Panel("overload", "Predicted overload", _PINK, is_signed=True),
    _Panel("waiting", "Predicted waiting cores", _GREEN),
)
_FREQUENCY = _Panel("mhz", "Mean frequency, MHz", _ORANGE)
_WITHOUT_PREDICTORS = (
    _Panel("backlog", "Backlog, records", _PINK),
    _Panel("waiting_cores", "Waiting cores", _GREEN),
    _FREQUENCY,
)


def run_figure(report: Report) -> Figure:
    """The paper's five panels. Without its predictors, the backlog, waiting cores and frequency stand in."""
    present = {column for row in report.timeline for column in row}
    middle = [panel for panel in _PREDICTORS if panel.column in present] or [
        panel for panel in _WITHOUT_PREDICTORS if panel.column in present
    ]
    panels = [_OFFERED, _FINISHED, *middle, _power([report])]
    figure, stack = _stacked(panels, panel_height=0.8, head=0.0)
    for axes, panel in zip(stack, panels, strict=True):
        _draw(axes, *_series(report, panel.column), panel.colour, linewidth=0.9)
        times, thresholds = _series(report, f"{panel.column}_threshold")
        if len(times):
            _draw(axes, times, thresholds, _INK, linewidth=0.8, linestyle="--")
            axes.set_title(
                f"- - threshold {thresholds[-1]:.3g}", loc="right", fontsize=8.5, color=_INK, pad=4
            )
    stack[1].sharey(stack[0])
    _finish(stack, panels, [report])
    return figure


def comparison_figure(reports: Mapping[str, Report]) -> Figure:
    """Runs of one job side by side: the load, and each run's frequency and power."""
    runs = list(reports.values())
    has_frequency = any("mhz" in row for report in runs for row in report.timeline)
    panels = [_OFFERED, _FREQUENCY if has_frequency else _FINISHED, _power(runs)]
    baseline = baseline_of(reports)
    labels = [_legend_label(name, report, baseline) for name, report in reports.items()]
    columns = 2 if max(map(len, labels), default=0) <= 62 and len(runs) > 3 else 1
    figure, stack = _stacked(
        panels, panel_height=1.25, head=math.ceil(len(runs) / columns) * _LEGEND_ROW + 0.1
    )

    if runs:
        times, load = _series(max(runs, key=lambda report: report.seconds), "offered", _SHARED_POINTS)
        _draw(stack[0], times, load, _GREY, linewidth=1.0)
        stack[0].fill_between(times, load, step="pre", color=_FAINT, linewidth=0)
    styles = cycle([(colour, dashes) for dashes in ("-", "--", ":") for colour in _COLOURS])
    handles = []
    for report in runs:
        colour, dashes = (_INK, "-") if report is baseline else next(styles)
        for axes, panel in zip(stack[1:], panels[1:], strict=True):
            _draw(axes, *_series(report, panel.column, _SHARED_POINTS), colour, 1.3, dashes)
        handles.append(stack[-1].lines[-1])
    legend = figure.legend(
        handles,
        ["run"] * len(handles),
        loc="upper left",
        bbox_to_anchor=(_LEFT / _WIDTH, 1 - _LEGEND_ROW / 2 / figure.get_figheight()),
        borderaxespad=0,
        ncols=columns,
        frameon=False,
        fontsize=9,
        labelcolor=_INK,
    )
    for line in legend.get_lines():
        line.set_linewidth(2.5)
    # Given to the legend directly, a name that starts with "_" is dropped, and one with "$" is a formula.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)
    _finish(stack, panels, runs)
    return figure


def as_svg(figure: Figure, salt: str) -> str:
    """An element for an HTML page, in which each chart needs a `salt` of its own to keep its ids apart."""
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": salt}), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = svg.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :])


def _power(reports: Sequence[Report]) -> _Panel:
    kinds = " and ".join(sorted({report.energy for report in reports}))
    return _Panel("watts", f"Power, W {kinds}", _RED)


def _legend_label(name: str, report: Report, baseline: Report | None) -> str:
    name = "".join(
        character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in name
    )
    name = name if len(name) <= _MAX_NAME else name[: _MAX_NAME - 1] + "…"
    saved = saving(report, baseline)
    change = "" if saved is None else f" ({abs(saved):.0%} {'less' if saved >= 0 else 'more'})"
    energy = f"{show_amount(report.joules)} J {report.energy}{change}"
    if report.deadline:
        late = "" if report.deadline_met else ", late"
        return f"{name}: {energy}, took {show_seconds(report.seconds)}{late}"
    return f"{name}: {energy}, p99 {show_seconds(report.latency_p99)}"


def _series(report: Report, column: str, most: int | None = None) -> tuple[Series, Series]:
    """When each period ends, and its value. With `most`, neighbours are averaged down to so many."""
    rows = [(row["t"], row[column]) for row in report.timeline if math.isfinite(row.get(column, math.nan))]
    table = np.array(rows, dtype=float).reshape(-1, 2)
    if most is not None and len(table) > most:
        stride = math.ceil(len(table) / most)
        groups = np.split(table, range(stride, len(table), stride))
        table = np.array([(group[-1, 0], group[:, 1].mean()) for group in groups])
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


def _stacked(panels: Sequence[_Panel], panel_height: float, head: float) -> tuple[Figure, list[Axes]]:
    # Fixed margins line the charts of a page up with each other, and draw much faster than a layout engine.
    height = head + len(panels) * (_GAP + panel_height) + _FOOT
    figure = Chart(figsize=(_WIDTH, height), facecolor="white")
    figure.set_layout_engine("none")
    grid = figure.add_gridspec(
        len(panels),
        left=_LEFT / _WIDTH,
        right=1 - _RIGHT / _WIDTH,
        bottom=_FOOT / height,
        top=1 - (head + _GAP) / height,
        hspace=_GAP / panel_height,
    )
    stack: list[Axes] = list(np.atleast_1d(np.asarray(grid.subplots(sharex=True))))
    for axes, panel in zip(stack, panels, strict=True):
        axes.set_title(panel.title, loc="left", fontsize=9.5, color=_INK, pad=4, y=1)
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.spines["bottom"].set_color(_GREY)
        axes.tick_params(labelsize=8.5, color=_GREY, labelcolor=_INK, left=False)
        axes.yaxis.set_major_locator(MaxNLocator(round(panel_height * 4.5), steps=[1, 2, 2.5, 5, 10]))
        axes.yaxis.set_major_formatter("{x:,.8g}")
        axes.grid(axis="y", color=_FAINT, linewidth=0.7)
        axes.set_axisbelow(True)
    stack[-1].set_xlabel("Seconds from the start", fontsize=9, color=_INK)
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
            axes.text(0.5, 0.5, note, transform=axes.transAxes, ha="center", fontsize=9, color=_GREY)
        elif not panel.is_signed:
            axes.set_ylim(0, max(values) * 1.1 or 1.0)
