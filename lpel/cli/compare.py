"""Simulate a trace or a program under every governor, beside the least energy possible."""

from __future__ import annotations

import argparse
import contextlib
import sys

from lpel.cli.simulate import add_job_arguments, job_of, write_html


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument(
        "--governor", action="append", metavar="G", help="compare only these; give it once for each"
    )
    parser.add_argument("--html", metavar="FILE", help="also write a page with charts")


def main(arguments: argparse.Namespace) -> int:
    from lpel.cli.program import load_governor
    from lpel.simulation.comparison import compare

    governors = arguments.governor and list(map(load_governor, arguments.governor))
    with contextlib.redirect_stdout(sys.stderr):
        comparison = compare(governors=governors, **job_of(arguments))
    print(comparison.to_json() if arguments.json else comparison)
    write_html(arguments.html, comparison.reports, comparison.floor_joules)
    return 0
