"""Simulate a job under every governor, or measure it --live without and with its target."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from typing import TYPE_CHECKING

from lpel.cli.instance import add_engine_argument
from lpel.cli.simulate import (
    SIMULATED_CHIP,
    add_beside_argument,
    add_job_arguments,
    job_of,
    jobs_beside,
    source_of,
    write_html,
)

if TYPE_CHECKING:
    from lpel.api.measured_runs import Measured, Side
    from lpel.client.options import Options
    from lpel.report import Report

_ROUNDS = 5
_ONLY_SIMULATED = ("peak_load", "service", "spread", "seed", "stages", "beside")
_ONLY_LIVE = ("rounds", "control", "cores", "engine", "inline")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    add_beside_argument(parser)
    parser.add_argument(
        "--governor", action="append", metavar="G", help="compare only these; give it once for each"
    )
    parser.add_argument("--html", metavar="FILE", help="also write a page with charts")

    live = parser.add_argument_group("on this machine (--chip is then the host, or a calibrated profile)")
    live.add_argument(
        "--live", action="store_true", help="run PROGRAM for real, without and with its --latency"
    )
    live.add_argument(
        "--control",
        action="store_true",
        default=None,
        help="instead, under the machine's governor and ours; implied by --governor, --chip or no --latency",
    )
    live.add_argument("--rounds", type=int, metavar="N", help=f"runs of each kind (default: {_ROUNDS})")
    live.add_argument("--cores", type=int, metavar="N", help="default: one per CPU")
    add_engine_argument(live, "processes")
    live.add_argument("--inline", action="store_true", default=None, help="run on one thread of this process")
    parser.set_defaults(chip=None)


def main(arguments: argparse.Namespace) -> int:
    from lpel.cli.program import load_governor
    from lpel.errors import OptionError
    from lpel.simulation.comparison import compare

    for name in _ONLY_SIMULATED if arguments.live else _ONLY_LIVE:
        if getattr(arguments, name) is not None:
            raise OptionError(
                f"--{name.replace('_', '-')} {'is not for' if arguments.live else 'needs'} --live"
            )
    arguments.chip = arguments.chip or ("host" if arguments.live else SIMULATED_CHIP)
    if arguments.live:
        return _live(arguments)
    governors = arguments.governor and list(map(load_governor, arguments.governor))
    with contextlib.redirect_stdout(sys.stderr):
        comparison = compare(governors=governors, beside=jobs_beside(arguments), **job_of(arguments))
    print(comparison.to_json() if arguments.json else comparison)
    write_html(arguments.html, comparison.reports, comparison.floor_joules)
    return 0


def _live(arguments: argparse.Namespace) -> int:
    from hwmodel import ChipError
    from lpel.api.live_comparison import Way, run_trial, under_both_governors, without_and_with_target
    from lpel.cli.program import load_governor, load_program
    from lpel.errors import OptionError
    from lpel.monitor.page import require_writable, write_measured_page

    if not (arguments.program and arguments.input) or source_of(arguments).live or arguments.input == "-":
        raise OptionError("--live needs a PROGRAM, and an --input FILE that can be read again for each run")
    governor, *others = arguments.governor or [None]
    if others:
        raise OptionError("--live compares one --governor with the machine's own")
    net = load_program(arguments.program, arguments.net, arguments.boxes)
    if arguments.html is not None:
        require_writable(arguments.html)
    options: Options = {
        "chip": arguments.chip,
        "governor": load_governor(governor),
        "cores": arguments.cores,
        "engine": arguments.engine,
        "inline": bool(arguments.inline),
        "rate": arguments.rate,
        "trace": arguments.trace,
        "speedup": arguments.speedup,
        "latency": arguments.latency,
        "cost": arguments.cost,
        "ordered": arguments.ordered is None,
        "deadline": arguments.deadline,
    }
    is_controlled = arguments.control or governor or arguments.chip != "host" or not arguments.latency
    rounds = _ROUNDS if arguments.rounds is None else arguments.rounds

    def ways() -> tuple[Way, Way]:
        try:
            return (under_both_governors if is_controlled else without_and_with_target)(options)
        except ChipError as error:
            raise ChipError(
                f"{error}\nOn any machine, --live with only --latency shows what that saves."
            ) from None

    with contextlib.redirect_stdout(sys.stderr):
        trial = run_trial(net, lambda: source_of(arguments), ways, rounds, _tell)
    print(trial.to_json() if arguments.json else trial)
    if arguments.html is not None:
        title, sides = os.path.basename(arguments.program), [trial.stock, trial.ours]
        write_measured_page(arguments.html, title, sides, trial.method, trial.conclusions)
    return 0


def _tell(side: Side, measured: Measured[Report]) -> None:
    report = measured.result
    energy = f"{report.joules:.2f} J measured, " * (report.energy == "measured")
    print(f"{side.name}: {energy}{measured.cpu_seconds:.2f} s of CPU time, {measured.wakeups:,} wake-ups")
