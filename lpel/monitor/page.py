"""Writes reports as one HTML page that needs no other file and no network."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from itertools import count
from typing import TYPE_CHECKING

from lpel.errors import OutputError
from lpel.io.file_sink import FileSink
from lpel.monitor.summary import Table, runs_table, show_share
from lpel.report import Report, show_amount, show_seconds

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from lpel.api.measured_runs import Side

PathLike = str | os.PathLike[str]


def write_page(
    path: PathLike, title: str, reports: Mapping[str, Report], *, floor_joules: float | None = None
) -> None:
    """A table of the runs, charts that compare them, and the panels of each. Replaces an existing file.

    `floor_joules` is the least energy that any policy could have used.
    """
    table = runs_table(reports, floor_joules)
    write_template(path, "runs.html", title=title, reports=reports, table=table, floor_joules=floor_joules)


def write_measured_page(
    path: PathLike,
    title: str,
    sides: Sequence[Side],
    method: str,
    conclusions: Sequence[str],
    reports: Mapping[str, Report] | None = None,
    modelled: str = "",
) -> None:
    """What real runs cost. Below may stand the `reports` of emulated ones, which `modelled` describes."""
    from lpel.api.measured_runs import table_of

    measured = {"sides": sides, "measured_table": Table(*table_of(sides)), "conclusions": conclusions}
    emulated = {"reports": reports, "table": reports and runs_table(reports), "floor_joules": None}
    write_template(
        path, "measured.html", title=title, method=method, modelled=modelled, **measured, **emulated
    )


def require_writable(path: PathLike, *, overwrite: bool = True) -> None:
    """Raises now what writing the page would raise later, so that no run is made in vain."""
    file = _file(path, overwrite)
    file.open()
    file.abort()


def write_template(path: PathLike, template: str, **values: object) -> None:
    write_whole(path, _render(template, values))


def write_whole(path: PathLike, text: str) -> None:
    file = _file(path, overwrite=True)
    # A name from the file system may hold bytes that are not UTF-8.
    page = text.encode(errors="replace")
    file.open()
    try:
        file.take(page)
        file.close()
    except BaseException:
        file.abort()
        raise


def _file(path: PathLike, overwrite: bool) -> FileSink:
    if os.fspath(path) in ("", "-"):
        raise OutputError("a page is written to a file; name one, such as report.html")
    return FileSink(os.fspath(path), "text", overwrite)


def _render(template: str, values: Mapping[str, object]) -> str:
    import jinja2
    from markupsafe import Markup

    from lpel.monitor import bars, charts, drawing, tradeoff

    numbers = count()

    def svg(figure: Figure) -> Markup:
        return Markup(drawing.as_svg(figure, salt=str(next(numbers))))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        run_figure=charts.run_figure,
        comparison_figure=charts.comparison_figure,
        sides_figure=bars.sides_figure,
        tradeoff_figure=tradeoff.tradeoff_figure,
    )
    environment.filters.update(svg=svg, amount=show_amount, seconds=show_seconds, share=show_share)
    return environment.get_template(template).render(values)
