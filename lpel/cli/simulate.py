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
    "cost",
    "ordered",
    "deadline",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    add_beside_argument(parser)
    parser.add_argument("--governor", metavar="G", help="a governor's name, or FILE.py:CLASS")
    parser.add_argument("--html", metavar="FILE", help="also write a page with charts")


def main(arguments: argparse.Namespace) -> int:
    from lpel.cli.program import load_governor
    from lpel.simulation.scenario import make_scenario

    with contextlib.redirect_stdout(sys.stderr):
        job: Any = job_of(arguments)
        net, source = job.pop("net", None), job.pop("source", None)
        scenario = make_scenario(net, source, None, job, jobs_beside(arguments))
        report, *others = scenario.run_all(load_governor(arguments.governor))
    print(*(each.to_json() if arguments.json else each for each in (report, *others)), sep="\n")
    beside = {f"job {number}": other for number, other in enumerate(others, 2)}
    write_html(arguments.html, {"job 1" if others else report.governor: report} | beside)
    return 0


def add_beside_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--beside",
        action="append",
        metavar="'OPTIONS'",
        help="another trace on the same chip, as in --beside='--trace b.csv --service 20ms --latency 1s'",
    )


def jobs_beside(arguments: argparse.Namespace) -> list[Any]:
    import shlex

    from lpel.errors import OptionError

    parser = argparse.ArgumentParser("--beside", add_help=False)
    add_job_arguments(parser)
    parser.set_defaults(chip=None)
    try:
        jobs = [parser.parse_args(shlex.split(text)) for text in arguments.beside or ()]
    except ValueError as error:
        raise OptionError(f"cannot read --beside: {error}") from None
    if any(job.program or not job.trace for job in jobs):
        raise OptionError("--beside takes a --trace with its options, and no program")
    return list(map(job_of, jobs))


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
    costs.add_argument(
        "--cost", metavar="LABEL", help="tell the governor this label, or a trace's `work`, as a hint"
    )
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
    parser.add_argument(
        "--unordered", dest="ordered", action="store_false", default=None, help="let results overtake"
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
