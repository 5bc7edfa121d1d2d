"""What the cores' interpreters are told when they start."""

from __future__ import annotations

from lpel.wire.hashing import hash_seed
from lpel.wire.threads import thread_variables


def core_environment() -> dict[str, str]:
    # Each core is one CPU, so BLAS must not start threads.
    return {"PYTHONHASHSEED": hash_seed(), **thread_variables(1)}
