"""Run stream programs on as little energy as their latency allows."""

from __future__ import annotations

import argparse
import contextlib
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType

from lpel import __version__
from lpel.cli import passwords
from lpel.runtime.head_start import head_start
from lpel.wire.hashing import hash_seed
from lpel.wire.modules.namesakes import claim_standard_names

# Each is a module with a docstring, `add_arguments(parser)` and `main(arguments)`, and imports little.
_SHARING = ("serve", "submit", "jobs", "cancel", "stop", "top")
_ENERGY = ("simulate", "compare", "tune", "doctor", "calibrate", "demo", "reproduce")
_COMMANDS = ("run", *_SHARING, *_ENERGY, "check", "graph")


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="lpel", description=__doc__)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    is_own_process, words = words is None, passwords.own_arguments() if words is None else words
    for name in words[:1] if words and words[0] in _COMMANDS else _COMMANDS:
        module = import_module(f"lpel.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    arguments = parser.parse_args(words)
    if is_own_process and arguments.command == "run" and arguments.inline and arguments.checkpoint:
        _hash_as_cores_do()
    if is_own_process:
        claim_standard_names()
    os.environ.pop(passwords.VARIABLE, None)
    with head_start(vars(arguments)) if arguments.command in ("run", "serve") else contextlib.nullcontext():
        if arguments.command in ("run", "submit"):
            _import_client()
        return _carry_out(arguments)


def _hash_as_cores_do() -> None:
    """Start again with their seed, so that the next run can resume a program that calls `hash`."""
    if os.name == "posix" and os.environ.get("PYTHONHASHSEED") != hash_seed():
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": hash_seed()})


def _import_client() -> None:
    """Out of the collector's sight, which saves time at the start and again at the exit."""
    gc.disable()
    for module in ("api.read_write", "client.session"):
        import_module(f"lpel.{module}")
    gc.freeze()
    gc.enable()


def _carry_out(arguments: argparse.Namespace) -> int:
    from lpel.errors import EXPLAINED

    signal.signal(signal.SIGTERM, _exit_cleanly)
    try:
        status: int = arguments.main(arguments)
        sys.stdout.flush()
    except EXPLAINED as error:
        print(f"lpel: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lpel: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + getattr(signal, "SIGPIPE", 13)
    return status


def _exit_cleanly(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)
