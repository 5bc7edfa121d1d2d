"""What the cores' interpreters are told when they start."""

from __future__ import annotations

import os


def hash_seed() -> str:
    """The same on every core and in every run, or `hash(text)` and the order of a set would differ."""
    chosen = os.environ.get("PYTHONHASHSEED", "")
    return chosen if chosen.isdecimal() else "0"


def core_environment() -> dict[str, str]:
    # Each core is one CPU, so BLAS must not start threads.
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return {"PYTHONHASHSEED": hash_seed(), **one_thread}
