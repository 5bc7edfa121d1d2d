"""Draws the choice between runs: what each used against how long its results took."""

from __future__ import annotations

from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from lpel.monitor.drawing import BLUE, FOOT, GREY, INK, LEFT, RED, WIDTH, new_chart, short_name, style
from lpel.monitor.summary import is_missed, kinds_of_energy
from lpel.report import Report, show_seconds

# In inches.
_NAMES, _HEAD, _LINE = 2.6, 0.4, 0.2
_SHORTEST = 1e-6


def tradeoff_figure(reports: Mapping[str, Report], floor_joules: float | None = None) -> Figure:
    """Energy against p99, with the target drawn. For a job with a deadline, against the time it took."""
    runs = sorted(reports.items(), key=lambda each: each[1].joules)
    deadline = next((run.deadline for _, run in runs if run.deadline), None)
    limit = deadline or next((run.latency_target for _, run in runs if run.latency_target), None)
    times = [max(run.seconds if deadline else run.latency_p99, _SHORTEST) for _, run in runs]
    height = max(2.8, _LINE * (len(runs) + 2))
    figure = new_chart(whole := _HEAD + height + FOOT)
    axes = figure.add_axes((LEFT / WIDTH, FOOT / whole, 1 - (LEFT + _NAMES) / WIDTH, height / whole))
    style(axes, ticks=6)
    axes.set_title(f"Energy, J {kinds_of_energy(reports.values())}", loc="left", fontsize=9.5, color=INK)
    axes.set_xlabel("Time taken" if deadline else "p99 latency", fontsize=9, color=INK)
    top = 1.08 * max(run.joules for _, run in runs) or 1.0
    span = [*times, *([limit] if limit else [])]
    left, right = min(span) / 1.4, max(span) * 1.4
    axes.set(xlim=(left, right), ylim=(0, top))
    # Over a narrower span, a logarithmic axis may have only one figure.
    if right / left > 6:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if right / left < 200 else (1,)))
    axes.xaxis.set_major_formatter(lambda seconds, _: show_seconds(seconds))
    axes.xaxis.set_minor_formatter(NullFormatter())
    if limit:
        axes.axvspan(limit, right, color=RED, alpha=0.06, linewidth=0)
        axes.axvline(limit, color=RED, linewidth=1, linestyle="--")
        words = f"{'deadline' if deadline else 'target'} {show_seconds(limit)} "
        axes.text(limit, top * 0.02, words, ha="right", fontsize=8.5, color=RED)
    if floor_joules:
        axes.axhline(floor_joules, color=GREY, linewidth=1, linestyle=":")
        axes.text(left, floor_joules - top * 0.015, " floor", va="top", fontsize=8.5, color=GREY)
    heights = _apart([run.joules / top for _, run in runs], _LINE / height)
    for (name, run), seconds, at in zip(runs, times, heights, strict=True):
        colour, fill = (RED, "white") if is_missed(run) else (BLUE, BLUE)
        axes.plot(seconds, run.joules, "o", color=colour, markerfacecolor=fill, zorder=4, clip_on=False)
        axes.annotate(
            short_name(name) + (", missed" if is_missed(run) else ""),
            (seconds, run.joules),
            (1.03, at),
            textcoords="axes fraction",
            arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (0, 0.5)},
            va="center",
            fontsize=9,
            color=RED if is_missed(run) else INK,
            parse_math=False,
        )
    return figure


def _apart(rising: list[float], gap: float) -> list[float]:
    """The nearest places that are at least `gap` apart, and within 0 to 1."""
    from scipy.optimize import isotonic_regression

    lowest = isotonic_regression([at - n * gap for n, at in enumerate(rising)]).x
    return [n * gap + min(max(at, 0), 1 - (len(rising) - 1) * gap) for n, at in enumerate(lowest)]
