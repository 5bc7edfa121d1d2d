"""Measure what a latency target saves on this machine, and model what governors save on an emulated chip."""

from __future__ import annotations

import argparse
import contextlib
import sys
import textwrap
from typing import TYPE_CHECKING

from lpel.cli.instance import add_engine_argument

if TYPE_CHECKING:
    from lpel.api.measured_runs import Side
    from lpel.client.options import EngineName
    from lpel.report import Report

_GOVERNORS = ("max", "schedutil", "ema", "target")
_MEASURED_SECONDS, _SECONDS = 3.0, 10.0
_TARGET = "500ms"
_WIDTH = 100
_PAGE = "lpel-demo.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--html", default=_PAGE, metavar="FILE", help=f"the page of charts (default: {_PAGE})"
    )
    parser.add_argument("--json", action="store_true", help="print the reports as JSON")
    parser.add_argument("--quick", action="store_true", help="only the measured part, which takes 10 s")
    add_engine_argument(parser, "processes, and ray for the emulated chip")


def main(arguments: argparse.Namespace) -> int:
    import msgspec

    from lpel.api.measured_runs import show_table
    from lpel.monitor.page import require_writable, write_measured_page

    def show(*parts: str) -> None:
        if not arguments.json:
            print("", *parts, "", sep="\n", flush=True)

    require_writable(arguments.html, overwrite=True)
    method, sides, found = _measure(arguments.engine)
    conclusion = _conclusion(sides)
    show(show_table(sides), "", textwrap.fill(conclusion, _WIDTH))
    modelled, reports, outputs = ("", {}, set[str]()) if arguments.quick else _run(arguments.engine)
    if len(found) > 1 or len(outputs) > 1:
        print("lpel: the runs gave different output", file=sys.stderr)
        return 1
    if reports:
        show(_table(reports))
    if arguments.json:
        print(msgspec.json.encode({"same_output": True, "measured": sides, "reports": reports}).decode())
    write_measured_page(arguments.html, "What RALPEL saves", sides, method, [conclusion], reports, modelled)
    print(f"Charts: {arguments.html}", file=sys.stderr)
    return 0


def _measure(engine: EngineName | None) -> tuple[str, list[Side], set[tuple[int, ...]]]:
    """What is run, what each run cost, and the different outputs that there were."""
    from lpel.simulation.workloads.measured_demo import RATE, MeasuredDemo

    demo = MeasuredDemo(_MEASURED_SECONDS)
    method = _announced(
        f"A vector search among {len(demo.index.lines):,} lines of Python's manual, on this machine. Queries "
        f"arrive at random, {RATE} a second for {_MEASURED_SECONDS:.0f} s. The operating system counts the "
        "CPU time and the wake-ups of all processes."
    )
    return method, demo.run(engine, lambda name: print(f"Running {name}...", file=sys.stderr)), demo.outputs


def _conclusion(sides: list[Side]) -> str:
    loop, untargeted, targeted = (side.cpu_seconds[0] for side in sides)

    def against(other: float) -> str:
        return f"{abs(1 - targeted / other):.0%} {'less' if targeted <= other else 'more'}"

    return (
        f"With the target, queries share calls and the processes sleep in between. That took {against(loop)} "
        f"CPU time than the plain loop, and {against(untargeted)} than without a target."
    )


def _announced(text: str) -> str:
    print(textwrap.fill(text, _WIDTH), end="\n\n", file=sys.stderr)
    return text


def _run(engine: EngineName | None) -> tuple[str, dict[str, Report], set[str]]:
    """What is run, each governor's report, and the different outputs that there were."""
    from lpel import launch
    from lpel.cli.progress import watch
    from lpel.cluster.private_ray import ray_running
    from lpel.simulation.workloads import demo, lookalikes

    job = demo.demo_job(_SECONDS)
    method = _announced(
        f"Finding look-alike words in {len(job.records):,} lines of Python's manual, on the 8 emulated "
        f"cores of {demo.CHIP}. Lines arrive in a made-up rhythm of two days and nights, played in "
        f"{_SECONDS:.0f} s. The peak is {demo.PEAK_LOAD:.0%} of top speed, "
        f"and p99 is to stay under {_TARGET}."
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
    return method, reports, outputs


def _table(reports: dict[str, Report]) -> str:
    from tabulate import tabulate

    from lpel.report import show_amount, show_seconds

    rows = [
        [
            governor,
            f"{show_amount(report.joules)} J",
            *(f"{1 - report.joules / reports[other].joules:z.0%}" for other in ("max", "schedutil")),
            show_seconds(report.latency_p99),
            f"{report.mean_mhz:.0f} MHz",
            show_seconds(report.seconds),
        ]
        for governor, report in reports.items()
    ]
    headers = ["governor", "modelled energy", "under max", "under schedutil", "p99", "mean speed", "time"]
    table = tabulate(rows, headers, colalign=["left"] + ["right"] * 6)
    return "\n".join([table, "", f"Every run gave the same {reports['max'].records_out:,} results."])
