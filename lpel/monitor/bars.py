"""Draws what measured runs cost, side by side. Importing this module imports matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from matplotlib.figure import Figure

from lpel.api.measured_runs import COSTS, MEASURES, Side
from lpel.monitor.drawing import BLUE, GREY, INK, RIGHT, WIDTH, new_chart, short_name

# In inches.
_NAMES, _HEAD, _BAR = 2.2, 0.35, 0.4


def sides_figure(sides: Sequence[Side]) -> Figure:
    """The last side is ours. Where there were several rounds, each is a dot."""
    names = [name for name in (*COSTS, "latency_p99") if any(side.figures(name) for side in sides)]
    figure = new_chart(height := _HEAD + _BAR * len(sides))
    grid = figure.add_gridspec(
        ncols=len(names), left=_NAMES / WIDTH, right=1 - RIGHT / WIDTH, bottom=0, top=1 - _HEAD / height
    )
    panels = grid.subplots(sharey=True, squeeze=False)[0]
    for axes, name in zip(panels, names, strict=True):
        for row, side in enumerate(sides):
            if figures := side.figures(name):
                axes.barh(row, fmean(figures), 0.6, color=BLUE if side is sides[-1] else GREY)
                if len(figures) > 1:
                    axes.plot(figures, [row] * len(figures), ".", color=INK, markersize=4)
                text, place = MEASURES[name].show(fmean(figures)), (max(figures), row)
                axes.annotate(text, place, (5, 0), textcoords="offset points", va="center", size=9, color=INK)
        axes.set_xlim(0, 1.5 * max(figure for side in sides for figure in side.figures(name)) or 1)
        axes.set_title(MEASURES[name].title, loc="left", fontsize=9.5, color=INK, weight="bold")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.spines["left"].set_color(GREY)
        axes.set_xticks([])
        axes.tick_params(left=False, labelsize=9.5, labelcolor=INK)
    panels[0].set_yticks(range(len(sides)), [short_name(side.name) for side in sides], parse_math=False)
    panels[0].set_ylim(len(sides) - 0.5, -0.5)
    return figure
