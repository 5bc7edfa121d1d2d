"""Fit the alphas and thresholds of the ema governor to a trace."""

from __future__ import annotations

import argparse
import contextlib
import sys

from lpel.cli.simulate import add_job_arguments, job_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument(
        "--runs", type=int, metavar="N", help="about how many simulations to try (default: 40)"
    )


def main(arguments: argparse.Namespace) -> int:
    from lpel.simulation.tuning import DEFAULT_RUNS, tune

    with contextlib.redirect_stdout(sys.stderr):
        tuning = tune(runs=DEFAULT_RUNS if arguments.runs is None else arguments.runs, **job_of(arguments))
    print(tuning.to_json() if arguments.json else tuning)
    return 0
