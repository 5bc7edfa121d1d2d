"""Gives a box the number of threads that it asked for, in BLAS and OpenMP, and so in NumPy and PyTorch."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from lpel.wire.threads import thread_variables


@contextlib.contextmanager
def thread_limit(threads: int, *, is_core: bool) -> Iterator[None]:
    """In the user's own process, the environment is left alone."""
    # A library that is loaded meanwhile, or that sets itself up on its first call, reads these.
    os.environ.update(thread_variables(threads) if is_core else {})
    try:
        with _libraries(len(sys.modules)).limit(limits=threads):
            yield
    finally:
        if is_core:
            os.environ.update(thread_variables(1))
            _libraries(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding them takes milliseconds, and there are new ones only when there are new modules."""
    return ThreadpoolController()
