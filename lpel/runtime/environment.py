"""What the cores' interpreters are told when they start."""

from __future__ import annotations

from lpel.wire.hashing import hash_seed


def core_environment() -> dict[str, str]:
    # Each core is one CPU, so BLAS must not start threads.
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return {"PYTHONHASHSEED": hash_seed(), **one_thread}
