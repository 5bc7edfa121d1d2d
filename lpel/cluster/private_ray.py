"""Starts a Ray that listens on loopback only, contacts nothing, and leaves nothing behind.

Ray has no public switch for some of this, so the version is bounded and tests/runtime/test_processes.py
watches the result from outside.
"""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from lpel.cluster.lean_ray import lean
from lpel.runtime.janitor import kill, private_folder, processes_of

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this makes Ray bind to loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, Ray would copy the working directory.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    # Ray would wait longer each time before it starts a core again, up to five seconds.
    "RAY_task_actor_unavailable_retry_max_delay_ms": "100",
    # Boxes see the GPUs that the user's own process sees.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    # By default Ray gives its workers a lower priority than the user's other programs.
    "RAY_worker_niceness": "0",
    # Each core is one CPU, so BLAS must not start threads.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}
NODE_OPTIONS: dict[str, Any] = {
    "resources": {"TPU": 0},  # Detecting TPUs is another query to a metadata address.
    "object_store_memory": 100_000_000,
    "include_dashboard": False,
}

_lock = threading.Lock()
_users = 0
_cleanup = contextlib.ExitStack()


@contextlib.contextmanager
def ray_running(
    actors: int = 0,
    object_store_bytes: int | None = None,
    join: Callable[[contextlib.ExitStack], None] | None = None,
) -> Iterator[None]:
    """Ray runs inside this block. One that the user started is used as it is, and left running.

    With `object_store_bytes` it is a whole Ray, fit for other work than an instance's.
    `join` connects to a cluster, where otherwise a private Ray would start.
    """
    global _users
    try:
        with _lock:
            _users += 1
            if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
                join(_cleanup) if join else _start(actors, object_store_bytes)
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _cleanup.close()


@contextlib.contextmanager
def guarded(cleanup: contextlib.ExitStack) -> Iterator[str]:
    """Nodes that start in this block are private. Gives their folder, which lasts as long as `cleanup`."""
    folder = cleanup.enter_context(private_folder())
    token = Path(folder, "token")
    token.touch(0o600)
    token.write_text(secrets.token_hex(32))
    with mock.patch.dict(os.environ, _ENVIRONMENT, RAY_AUTH_TOKEN_PATH=str(token)):
        os.environ.pop("RAY_AUTH_TOKEN", None)
        from ray._private import node, ray_constants
        from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

        AuthenticationTokenLoader.instance().reset_cache()
        cleanup.callback(AuthenticationTokenLoader.instance().reset_cache)
        cleanup.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # The API server asks cloud metadata addresses who it is. The other two only cost time and energy.
        unwanted = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT)
        with mock.patch.multiple(node.Node, **unwanted):
            # Ray opens its own folder to every user, so that lies inside one which it does not know of.
            yield os.path.join(folder, "ray")


def init_quietly(**options: Any) -> None:
    with _hooks_kept():
        import ray
        from ray._private import worker

        # Ray would print its notices, such as that a core has died, among the results on standard output.
        with mock.patch.object(worker, "listen_error_messages"):
            ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)


def _start(actors: int, object_store_bytes: int | None) -> None:
    options = NODE_OPTIONS | ({"object_store_memory": object_store_bytes} if object_store_bytes else {})
    with guarded(_cleanup) as folder, contextlib.nullcontext() if object_store_bytes else lean():
        _cleanup.callback(_stop, folder)
        init_quietly(address="local", num_cpus=actors, _temp_dir=folder, **options)


@contextlib.contextmanager
def _hooks_kept() -> Iterator[None]:
    """Ray replaces these. Its SIGTERM handler, which exits cleanly, is better than none."""
    on_error, on_termination = sys.excepthook, signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        sys.excepthook = on_error
        if callable(on_termination) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)


def _stop(folder: str) -> None:
    import ray

    # Ray's own shutdown leaves two of its agents running for a minute.
    ours = processes_of(folder, psutil.Process().children())
    ray.shutdown()
    kill(ours)
