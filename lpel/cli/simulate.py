"""Simulate a trace or a program on a chip, under one governor."""

from __future__ import annotations

import argparse
import contextlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping

    from lpel.io.source import Source
    from lpel.report import Report

SIMULATED_CHIP = "scc"
_OPTIONS = (
    "trace",
    "rate",
    "speedup",
    "peak_load",
    "service",
    "spread",
    "seed",
    "stages",
    "chip",
    "latency",
    "deadline",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument("--governor", metavar="G", help="a governor's name, or FILE.py:CLASS")
    parser.add_argument("--html", metavar="FILE", help="also write a page with charts")


def main(arguments: argparse.Namespace) -> int:
    from lpel.cli.program import load_governor
    from lpel.simulation.scenario import simulate

    with contextlib.redirect_stdout(sys.stderr):
        report = simulate(governor=load_governor(arguments.governor), **job_of(arguments))
    print(report.to_json() if arguments.json else report)
    write_html(arguments.html, {report.governor: report})
    return 0


def add_job_arguments(parser: argparse.ArgumentParser) -> None:
    """What `simulate`, `compare` and `tune` have in common."""
    load = parser.add_argument_group("arrivals")
    load.add_argument("--trace", metavar="FILE", help="t,work or t,count rows, or a recorded trace")
    scale = load.add_mutually_exclusive_group()
    scale.add_argument("--speedup", type=float, metavar="X", help="play the trace X times as fast")
    scale.add_argument(
        "--peak-load",
        type=float,
        metavar="SHARE",
        help="play it so that its busiest 2 s take this much of the chip",
    )

    costs = parser.add_argument_group("costs")
    costs.add_argument(
        "--service", metavar="T", help="mean CPU seconds per record at top frequency (in a program, per box)"
    )
    costs.add_argument(
        "--spread",
        type=float,
        metavar="SHARE",
        help="draw costs with this deviation, in place of the trace's",
    )
    costs.add_argument("--seed", type=int, metavar="N", help="for --spread (default: 0)")
    costs.add_argument("--stages", type=int, metavar="N", help="split each cost over N stages")

    program = parser.add_argument_group("a program, in place of a trace alone")
    program.add_argument("program", nargs="?", metavar="PROGRAM", help="as for `lpel run`")
    program.add_argument("--net", metavar="NAME", help="the net to run, if the file has several")
    program.add_argument("--boxes", metavar="FILE.py", help="the boxes of a .snet program")
    program.add_argument("-i", "--input", metavar="FILE", help="the program's input")
    program.add_argument("--rate", type=float, metavar="R", help="offer R records a second")

    parser.add_argument(
        "--chip", default=SIMULATED_CHIP, metavar="C", help="an emulated chip or a profile (default: scc)"
    )
    parser.add_argument("--latency", metavar="T", help="the target for p99, such as 2s")
    parser.add_argument(
        "--deadline", metavar="T", help="take all records as one batch, to finish in this time"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def job_of(arguments: argparse.Namespace) -> dict[str, Any]:
    from lpel.cli.program import load_program
    from lpel.errors import OptionError

    job = {name: getattr(arguments, name) for name in _OPTIONS}
    if not (arguments.input if arguments.program else arguments.trace and not arguments.input):
        raise OptionError("give --trace FILE, or a PROGRAM and its --input FILE")
    if arguments.program:
        job["net"] = load_program(arguments.program, arguments.net, arguments.boxes)
        job["source"] = source_of(arguments)
    return job


def source_of(arguments: argparse.Namespace) -> Source:
    from lpel.api.read_write import read
    from lpel.io.file_source import FileSource

    source = read(arguments.input)
    if isinstance(source, FileSource) and arguments.program.lower().endswith(".snet"):
        source.expect_records()
    return source


def write_html(path: str | None, reports: Mapping[str, Report], floor_joules: float | None = None) -> None:
    if path:
        from lpel.monitor.page import write_page

        first = next(iter(reports.values()))
        write_page(path, f"{first.name} on {first.chip}, simulated", reports, floor_joules=floor_joules)
