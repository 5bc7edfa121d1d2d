"""The seed of `hash(text)`, on which the cores of a job and the runs of a checkpoint must agree."""

from __future__ import annotations

import os
import sys

_PROBE = "lpel"


def hash_seed() -> str:
    """That of the cores."""
    chosen = os.environ.get("PYTHONHASHSEED", "")
    return chosen if chosen.isdecimal() else "0"


def hash_print(*, of_cores: bool) -> str:
    """Tells seeds apart, the cores' or this process's own, which Python does not reveal."""
    if not of_cores:
        return str(hash(_PROBE))
    words = [sys.executable, "-S", "-c", f"print(hash({_PROBE!r}))"]
    import subprocess

    return subprocess.check_output(words, env=os.environ | {"PYTHONHASHSEED": hash_seed()}, text=True).strip()
