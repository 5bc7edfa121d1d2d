"""Starts Ray in the caller's process, and puts back what that changes there."""

from __future__ import annotations

import contextlib
import logging
import os
import random
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

from lpel.errors import InstanceError
from lpel.wire.modules.namesakes import advice, namesake

_SET_BY_RAY = ("PYTHONBREAKPOINT", "RAY_CLIENT_MODE", "RAY_USAGE_STATS_ENABLED")


@contextlib.contextmanager
def variables_set(values: Mapping[str, str | None]) -> Iterator[None]:
    """None unsets a variable. What other threads set meanwhile stays, even under one of these names."""
    before = {name: os.environ.get(name) for name in values}
    for name, value in values.items():
        _set(name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            if os.environ.get(name) == values[name]:
                _set(name, value)


def import_ray() -> None:
    # Under `uv run`, Ray would copy the working directory. It reads this as it is imported.
    with caller_kept(), variables_set({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}):
        import ray  # noqa: F401


def init_ray(**options: Any) -> None:
    import ray

    if file := namesake("lpel", [os.getcwd()]):
        raise InstanceError(
            f"Ray's processes import from the working folder first, and {advice('lpel', file)}"
        )
    with caller_kept(), _notices_muted():
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)


def shut_down_ray() -> None:
    import ray

    with caller_kept():
        ray.shutdown()


@contextlib.contextmanager
def caller_kept() -> Iterator[None]:
    on_error, on_termination = sys.excepthook, signal.getsignal(signal.SIGTERM)
    variables = {name: os.environ.get(name) for name in _SET_BY_RAY}
    try:
        with _drawing_apart("getrandbits"), _drawing_apart("randrange"):
            yield
    finally:
        sys.excepthook = on_error
        for name, value in variables.items():
            _set(name, value)
        # Ray's handler, which exits cleanly, is better than none.
        if callable(on_termination) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)


def _notices_muted() -> contextlib.AbstractContextManager[object]:
    """Ray prints notices, such as that a core has died, among the results on standard output.

    It has no switch for that. Nothing depends on this: a release without the function just prints them.
    """
    worker = sys.modules.get("ray._private.worker")
    has_them = hasattr(worker, "listen_error_messages")
    return mock.patch.object(worker, "listen_error_messages") if has_them else contextlib.nullcontext()


def _drawing_apart(name: str) -> contextlib.AbstractContextManager[object]:
    """Ray draws from `random`. To set its state back would repeat what other threads drew meanwhile."""
    shared, apart, thread = getattr(random, name), getattr(random.Random(), name), threading.get_ident()

    def draw(*args: Any, **kwargs: Any) -> Any:
        return (apart if threading.get_ident() == thread else shared)(*args, **kwargs)

    return mock.patch.object(random, name, draw)


def _set(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
