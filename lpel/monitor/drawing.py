"""What all charts share: colours, margins, the look of an axis, and their form in a page."""

from __future__ import annotations

import io
import re
import warnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, RED, GREEN, PINK, ORANGE = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"
INK, GREY, FAINT = "#1f2933", "#7b8794", "#e4e7eb"

# In inches. Fixed margins line the charts of a page up, and draw much faster than a layout engine.
WIDTH, LEFT, RIGHT, FOOT = 9.6, 0.7, 0.2, 0.5
_MAX_NAME = 40


class Chart(Figure):
    """A notebook shows a plain `Figure` only after pyplot has set it up."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png", dpi=110)
        return png.getvalue()


def new_chart(height: float) -> Chart:
    chart = Chart(figsize=(WIDTH, height), facecolor="white")
    chart.set_layout_engine("none")
    return chart


def style(axes: Axes, ticks: int) -> None:
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(GREY)
    axes.tick_params(labelsize=8.5, color=GREY, labelcolor=INK, left=False)
    axes.yaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10]))
    axes.yaxis.set_major_formatter("{x:,.8g}")
    axes.grid(axis="y", color=FAINT, linewidth=0.7)
    axes.set_axisbelow(True)


def short_name(name: str) -> str:
    """Draw it with `parse_math=False`, or a "$" in it would start a formula."""
    name = "".join(each if each.isprintable() else "\N{REPLACEMENT CHARACTER}" for each in name)
    return name if len(name) <= _MAX_NAME else name[: _MAX_NAME - 1] + "…"


def as_svg(figure: Figure, salt: str) -> str:
    """An element for an HTML page, in which each chart needs a `salt` of its own to keep its ids apart."""
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": salt}), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = svg.getvalue()
    return re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :])
