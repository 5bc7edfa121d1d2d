"""Repeat the experiments of the paper on power management for the SCC, and write them up as a page."""

from __future__ import annotations

import argparse
import contextlib
import sys
from functools import partial

from lpel.cli.instance import add_engine_argument

_MAX_LAPS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "programs", nargs="*", metavar="PROGRAM", help="fft, faces or des (default: all three)"
    )
    parser.add_argument(
        "--html",
        default="reproduction.html",
        metavar="FILE",
        help="default: reproduction.html; it is replaced",
    )
    parser.add_argument("--json", action="store_true", help="print the figures and reports as JSON")
    parser.add_argument("--live", action="store_true", help="run on 48 emulated cores instead of simulating")
    add_engine_argument(parser, "ray")
    parser.add_argument(
        "--laps",
        type=int,
        metavar="N",
        help="play the load N times in each run (default: 1, or 20,000 messages' worth if live)",
    )
    parser.add_argument(
        "--sweep",
        action=argparse.BooleanOptionalAction,
        help="also try the paper's four pairs of thresholds (default: unless live)",
    )


def main(arguments: argparse.Namespace) -> int:
    from lpel.errors import OptionError
    from lpel.monitor.page import require_writable
    from lpel.monitor.reproduction import as_json, as_text, write_reproduction
    from lpel.simulation.workloads.reproduction.design import PROGRAMS
    from lpel.simulation.workloads.reproduction.live import host, laps_for, run_live
    from lpel.simulation.workloads.reproduction.simulated import run_simulated

    if unknown := [name for name in arguments.programs if name not in PROGRAMS]:
        raise OptionError(f"unknown program {unknown[0]!r}. Choose from {', '.join(PROGRAMS)}.")
    if arguments.laps is not None and not 1 <= arguments.laps <= _MAX_LAPS:
        raise OptionError(f"--laps must be 1 to {_MAX_LAPS}, not {arguments.laps}")
    require_writable(arguments.html)
    live = arguments.live
    if arguments.engine and not live:
        raise OptionError("--engine needs --live")
    sweep = not live if arguments.sweep is None else arguments.sweep

    outcomes = {}
    # Ray prints its warnings on standard output.
    with contextlib.redirect_stdout(sys.stderr), host(arguments.engine) if live else contextlib.nullcontext():
        for name in dict.fromkeys(arguments.programs or PROGRAMS):
            program = PROGRAMS[name]
            tell = partial(print, f"{program.title}:", file=sys.stderr)
            if live:
                outcomes[name] = run_live(
                    program, arguments.laps or laps_for(program), sweep, tell, arguments.engine
                )
            else:
                tell("simulating")
                outcomes[name] = run_simulated(program, arguments.laps or 1, sweep)
    print(as_json(outcomes, live=live) if arguments.json else as_text(list(outcomes.values())), flush=True)
    write_reproduction(arguments.html, list(outcomes.values()), live=live)
    print(f"Wrote {arguments.html}", file=sys.stderr)
    return 0
