"""Measure this machine's power at each frequency, and write it as a chip profile."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("output", metavar="PROFILE.toml", help="the file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace it if it exists")
    parser.add_argument("--seconds", default="3s", metavar="T", help="for each frequency (default: 3s)")
    parser.add_argument("--json", action="store_true", help="print the measurements as JSON")


def main(arguments: argparse.Namespace) -> int:
    import msgspec
    from tabulate import tabulate

    from hwmodel.linux.calibration import calibrate
    from hwmodel.linux.tree import system_root
    from lpel.errors import OptionError
    from lpel.monitor.page import require_writable, write_whole
    from snet.model import units

    try:
        seconds = units.seconds(arguments.seconds, "--seconds")
    except ValueError as error:
        raise OptionError(str(error)) from None
    if arguments.output in ("", "-"):
        raise OptionError("a profile is written to a file; name one, such as machine.toml")
    require_writable(arguments.output, overwrite=arguments.overwrite)
    name = Path(arguments.output).stem
    calibration = calibrate(system_root(), name, seconds, lambda step: print(step, file=sys.stderr))
    write_whole(arguments.output, calibration.profile)
    if arguments.json:
        print(msgspec.json.encode(calibration).decode())
        return 0
    rows = [
        (curve.policies[0], *row)
        for curve in calibration.curves
        for row in zip(curve.asked_mhz, curve.mhz, curve.measured_watts, curve.fitted_watts, strict=True)
    ]
    print(f"{calibration.idle_watts:.2f} W idle by {' + '.join(calibration.sensors)}; a working CPU adds:\n")
    headers = ["kind", "MHz asked", "delivered", "measured W", "fitted W"]
    print(tabulate(rows, headers, floatfmt=("", "g", "g", ".3f", ".3f")))
    return 0
