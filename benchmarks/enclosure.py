"""Runs a command in a network namespace that has loopback only. Tests use this too."""

from __future__ import annotations

import os
import sys


def enclosed(*words: str, apart: tuple[str, ...] = (), setup: str = "true") -> list[str]:
    """`apart` has further options of `unshare`, and `setup` is a shell command that runs inside first."""
    script = f'PATH=$PATH:/usr/sbin; ip link set lo up && {setup} && exec "$@"'
    return ["unshare", "--map-root-user", "--net", *apart, "sh", "-c", script, "sh", *words]


def isolate(*apart: str) -> None:
    """Runs this program again in such a namespace, and returns only there: peers listen, and call home."""
    if "BENCHMARK_IS_ISOLATED" not in os.environ:
        words = enclosed(sys.executable, *sys.orig_argv[1:], apart=apart)
        os.execvpe(words[0], words, os.environ | {"BENCHMARK_IS_ISOLATED": "1"})
