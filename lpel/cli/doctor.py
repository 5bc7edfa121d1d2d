"""Say what this machine can measure and control, and how to mend what it cannot."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--restore", action="store_true", help="first put back the settings that a killed instance left"
    )
    parser.add_argument("--cores", type=int, metavar="N", help="show the CPUs that so many cores would take")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def main(arguments: argparse.Namespace) -> int:
    from hwmodel.linux.tree import system_root
    from lpel.energy.diagnosis import diagnose

    root = system_root()
    is_whole = _restore(root) if arguments.restore else True
    diagnosis = diagnose(root, arguments.cores)
    print(diagnosis.to_json() if arguments.json else diagnosis)
    return 0 if is_whole else 1


def _restore(root: Path) -> bool:
    from hwmodel.linux.custody import restore_abandoned, saved_states

    saved = saved_states(root)
    failures = restore_abandoned(root)
    for name, state in saved.items():
        outcome = f"is back at {state}"
        if name in failures:
            outcome = f"is not restored ({failures[name]}). If its CPUs are offline, bring them online first."
        print(f"lpel: {name} {outcome}", file=sys.stderr)
    if not saved:
        print("lpel: there is nothing to restore", file=sys.stderr)
    return not failures
