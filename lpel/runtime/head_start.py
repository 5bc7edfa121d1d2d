"""Starts the supervisor's interpreter, so that it can import the runtime while the caller imports the client.

That saves a third of the time to a first result. For the same reason this module imports little.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING

from lpel.runtime.environment import core_environment

if TYPE_CHECKING:
    import subprocess

_BOOTSTRAP = os.path.join(os.path.dirname(__file__), "bootstrap.py")
# At most one supervisor that waits to be used, with the environment that it was given.
_spares: ContextVar[list[tuple[subprocess.Popen[bytes], dict[str, str]]]] = ContextVar("spares")


@contextlib.contextmanager
def head_start(options: Mapping[str, object]) -> Iterator[None]:
    """For a block that is going to launch with these options. A supervisor that it leaves unused is ended."""
    is_on_host = options.get("chip", "host") == "host" and not is_ray_running()
    engine = options.get("engine") or ("processes" if is_on_host else None)
    is_elsewhere = options.get("inline") or options.get("address") is not None
    if engine != "processes" or is_elsewhere or not hasattr(os, "fork") or _spares.get(None):
        yield
        return
    token = _spares.set([(_start(), dict(os.environ))])
    try:
        yield
    finally:
        call_off()
        _spares.reset(token)


def call_off() -> None:
    """End the supervisor that waits to be used, if there is one."""
    if spares := _spares.get([]):
        with spares.pop()[0] as supervisor:
            supervisor.kill()


def take_supervisor() -> subprocess.Popen[bytes]:
    spares = _spares.get([])
    # A program that was loaded meanwhile may have set variables for its boxes.
    return spares.pop()[0] if spares and spares[0][1] == dict(os.environ) else _start()


def is_ray_running() -> bool:
    # Another thread may be half way through importing it.
    return bool(getattr(sys.modules.get("ray"), "is_initialized", bool)())


def _start() -> subprocess.Popen[bytes]:
    import subprocess

    return subprocess.Popen(
        [sys.executable, "-P", _BOOTSTRAP, str(os.getpid()), *map(os.path.abspath, sys.path)],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if sys.__stderr__ else subprocess.DEVNULL,
        # Out of reach of Ctrl-C, which is for the owner to act on.
        start_new_session=True,
        env=os.environ | core_environment(),
    )
