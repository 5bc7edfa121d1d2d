"""Check an S-Net program without running it; it needs neither the boxes nor Ray."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("programs", nargs="+", type=Path, metavar="PROGRAM", help="a .snet file")


def main(arguments: argparse.Namespace) -> int:
    from snet.lang.check import check

    for path in arguments.programs:
        warnings = check(path)
        for warning in warnings:
            print(warning, file=sys.stderr)
        plural = "" if len(warnings) == 1 else "s"
        print(f"{path}: ok" + (f", with {len(warnings)} warning{plural}" if warnings else ""))
    return 0
