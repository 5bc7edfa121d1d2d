"""Finds the net, boxes or policy in a file that was named on the command line."""

from __future__ import annotations

import contextlib
import os
import runpy
import sys
import traceback
from typing import Any

import snet
from governor import GovernorError, Policy
from governor.choice import GovernorLike
from lpel.errors import EXPLAINED


def load_program(path: str, net: str | None = None, boxes: str | None = None) -> snet.Net:
    """The net of a `.snet` file, or the variable `net` of a Python file."""
    if path.lower().endswith(".snet"):
        return snet.load(path, net, None if boxes is None else run_file(boxes))
    if boxes is not None:
        raise snet.ProgramError(f"--boxes is for .snet programs, and {path} is not one")
    names = run_file(path)
    found = names.get(net or "net")
    if not isinstance(found, snet.Net):
        nets = [name for name, value in names.items() if isinstance(value, snet.Net)]
        advice = f"Choose one with --net: {', '.join(nets)}." if nets else "Add a line such as: net = a >> b"
        raise snet.ProgramError(f"{path} defines no net called {net or 'net'!r}. {advice}")
    return found


def load_governor(asked: str | None) -> GovernorLike:
    """A governor's name as it is, or the policy that FILE.py:NAME means."""
    path, _, name = (asked or "").rpartition(":")
    if not path:
        return asked
    found = run_file(path).get(name)
    if isinstance(found, Policy) or (isinstance(found, type) and issubclass(found, Policy)):
        return found
    raise GovernorError(f"{path} defines no governor.Policy called {name!r}")


def run_file(path: str) -> dict[str, Any]:
    """The globals of a Python file. It is not `__main__`, and can import the modules beside it."""
    if not os.path.isfile(path):
        raise snet.ProgramError(f"cannot read {path}: there is no such file")
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return runpy.run_path(path, run_name="__lpel__")
    except EXPLAINED as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        raise snet.ProgramError(f"{path}, line {lines[-1]}: {error}") from None
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        while report.stack and report.stack[0].filename != path:
            del report.stack[0]
        raise snet.ProgramError(f"cannot load {path}:\n{''.join(report.format()).rstrip()}") from None
