"""See what the governors save, on a real program under a made-up daily load."""

from __future__ import annotations

import argparse
import contextlib
import sys
from typing import TYPE_CHECKING

from lpel.cli.instance import add_engine_argument

if TYPE_CHECKING:
    from lpel.client.options import EngineName
    from lpel.report import Report

_GOVERNORS = ("max", "ema", "target")
_SECONDS = 10.0
_TARGET = "500ms"
_PAGE = "lpel-demo.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--html", default=_PAGE, metavar="FILE", help=f"the page of charts (default: {_PAGE})"
    )
    parser.add_argument("--json", action="store_true", help="print the reports as JSON")
    add_engine_argument(parser, "ray")


def main(arguments: argparse.Namespace) -> int:
    import msgspec

    from lpel.monitor.page import require_writable, write_page

    require_writable(arguments.html, overwrite=True)
    reports, outputs = _run(arguments.engine)
    if len(outputs) > 1:
        print("lpel: the runs gave different output", file=sys.stderr)
        return 1
    if arguments.json:
        print(msgspec.json.encode({"same_output": True, "reports": reports}).decode())
    else:
        print(_table(reports), flush=True)
    write_page(arguments.html, "Look-alike words under three governors", reports)
    print(f"Charts: {arguments.html}", file=sys.stderr)
    return 0


def _run(engine: EngineName | None) -> tuple[dict[str, Report], set[str]]:
    """Each governor's report, and the different outputs that there were."""
    from lpel import launch
    from lpel.cli.progress import watch
    from lpel.cluster.private_ray import ray_running
    from lpel.simulation.workloads import demo, lookalikes

    job = demo.demo_job(_SECONDS)
    print(
        f"Finding look-alike words in {len(job.records):,} lines of Python's manual, on the 8 emulated "
        f"cores of {demo.CHIP}.\nLines arrive in a made-up rhythm of two days and nights, played in "
        f"{_SECONDS:.0f} s. The peak is {demo.PEAK_LOAD:.0%} of top speed,\n"
        f"and p99 is to stay under {_TARGET}.\n",
        file=sys.stderr,
    )
    reports, outputs = {}, set()
    with contextlib.nullcontext() if engine == "processes" else ray_running(actors=11):
        for governor in _GOVERNORS:
            print(f"Running under {governor}...", file=sys.stderr)
            with launch(chip=demo.CHIP, governor=governor, engine=engine) as session:
                sink = demo.Digest()
                running = session.submit(lookalikes.net, job.records, sink, trace=job.trace, latency=_TARGET)
                reports[governor] = watch(running)
                outputs.add(sink.hash.hexdigest())
    return reports, outputs


def _table(reports: dict[str, Report]) -> str:
    from tabulate import tabulate

    from lpel.report import show_amount, show_seconds

    rows = [
        [
            governor,
            f"{show_amount(report.joules)} J",
            f"{1 - report.joules / reports['max'].joules:.0%}",
            show_seconds(report.latency_p99),
            f"{report.mean_mhz:.0f} MHz",
            show_seconds(report.seconds),
        ]
        for governor, report in reports.items()
    ]
    headers = ["governor", "modelled energy", "saving", "p99", "mean speed", "time"]
    table = tabulate(rows, headers, colalign=["left"] + ["right"] * 5)
    return "\n".join(["", table, "", f"Every run gave the same {reports['max'].records_out:,} results."])
