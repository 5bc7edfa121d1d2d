"""Starts a Ray that listens on loopback only, wants a token, contacts nothing, and leaves nothing behind.

Ray has no public switch for some of this. So this module patches it, and then checks where it listens.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from lpel.cluster.caller import import_ray, init_ray, shut_down_ray, variables_set
from lpel.errors import InstanceError
from lpel.runtime.environment import core_environment
from lpel.runtime.head_start import is_ray_running
from lpel.runtime.janitor import kill, private_folder, processes_of

# For every process that starts or joins this Ray.
_PRIVACY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this makes Ray bind to loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": None,
    # The port of Ray's metrics wants no token.
    "RAY_enable_metrics_collection": "0",
}
_SELDOM_MS = "60000"
# Ray's housekeeping, which an instance never uses, would be most of its CPU time when it is idle.
_QUIET = {
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_debug_dump_period_milliseconds": "0",
    "RAY_kill_idle_workers_interval_ms": "0",
    # Where memory runs out, the kernel picks the process that took it. Ray might pick the conductor.
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_io_context_event_loop_lag_collection_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "2000",
    "RAY_raylet_check_gc_period_milliseconds": _SELDOM_MS,
    "RAY_gcs_pull_resource_loads_period_milliseconds": _SELDOM_MS,
    "RAY_local_fs_monitor_interval_ms": _SELDOM_MS,
    "RAY_report_worker_backlog_interval_ms": _SELDOM_MS,
}
NODE_OPTIONS: dict[str, Any] = {
    "resources": {"TPU": 0},  # Detecting TPUs is another query to a metadata address.
    "object_store_memory": 100_000_000,
    "include_dashboard": False,
}
_REMEDY = 'Use engine="processes", or install a release of Ray from 2.56 to 2.61.'

_lock = threading.Lock()
_users = 0
_is_private = False
_daemons: list[int] = []
_cleanup = contextlib.ExitStack()


@contextlib.contextmanager
def ray_running(
    actors: int = 0,
    object_store_bytes: int | None = None,
    join: Callable[[contextlib.ExitStack], None] | None = None,
) -> Iterator[bool]:
    """Ray runs inside this block, which is told whether it is a private one.

    One that the user started is used as it is, and left running.
    With `object_store_bytes` it is a whole Ray, fit for other work than an instance's.
    `join` connects to a cluster, where otherwise a private Ray would start.
    """
    global _users, _is_private
    try:
        with _lock:
            _users += 1
            if not is_ray_running():
                try:
                    join(_cleanup) if join else _start(actors, object_store_bytes)
                except BaseException:
                    # No other thread may go on with a Ray that was refused.
                    _cleanup.close()
                    raise
                _is_private = not join
        yield _is_private
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _is_private = False
                _cleanup.close()


def daemons() -> list[int]:
    """The processes of this process's private Ray that are no workers."""
    return _daemons


def daemons_of(node: str) -> list[int]:
    """Ray's processes that serve a node of this machine, and are no workers. Each is told the node's id."""
    found = psutil.process_iter(["cmdline"])
    return [
        each.pid
        for each in found
        if any(word.startswith("--") and word.endswith(f"={node}") for word in each.info["cmdline"] or ())
        and not _is_worker(each)
    ]


def node_variables() -> dict[str, str]:
    return {
        # Ray would wait longer each time before it starts a core again, up to five seconds.
        "RAY_task_actor_unavailable_retry_max_delay_ms": "100",
        # Boxes see the GPUs that the user's own process sees.
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
        # By default Ray gives its workers a lower priority than the user's other programs.
        "RAY_worker_niceness": "0",
        **core_environment(),
    }


@contextlib.contextmanager
def guarded(cleanup: contextlib.ExitStack) -> Iterator[str]:
    """Nodes that start in this block are private. Gives their folder, which lasts as long as `cleanup`."""
    import_ray()
    folder = cleanup.enter_context(private_folder())
    token = Path(folder, "token")
    token.touch(0o600)
    token.write_text(secrets.token_hex(32))
    with variables_set(_PRIVACY | {"RAY_AUTH_TOKEN_PATH": str(token)}), contextlib.ExitStack() as patches:
        try:
            from ray._private import node, ray_constants
            from ray._private.authentication_test_utils import reset_auth_token_state

            # Ray has read its variables already, and would keep our token for the next cluster.
            reset_auth_token_state()
            cleanup.callback(reset_auth_token_state)
            cleanup.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
            # One asks cloud metadata addresses who it is. The other opens a port that wants no token.
            for unwanted in ("start_api_server", "start_monitor"):
                patches.enter_context(mock.patch.object(node.Node, unwanted))
        except (ImportError, AttributeError) as error:
            raise InstanceError(f"this release of Ray cannot be kept private: {error}. {_REMEDY}") from None
        # Ray opens its own folder to every user, so that lies inside one which it does not know of.
        yield os.path.join(folder, "ray")


def require_loopback(folder: str, node_address: str) -> None:
    """Refuses a Ray that other machines could reach. Workers that start later bind to the node's address."""
    listening = {node_address}
    for process in processes_of(folder, psutil.Process().children()):
        with contextlib.suppress(psutil.NoSuchProcess):
            listening |= {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"}
    if exposed := sorted(address for address in listening if not _is_loopback(address)):
        raise InstanceError(
            f"a private Ray must listen on loopback alone, but this one listened on {', '.join(exposed)}. "
            f"It has been stopped. {_REMEDY}"
        )


def _is_loopback(text: str) -> bool:
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _start(actors: int, object_store_bytes: int | None) -> None:
    options = NODE_OPTIONS | ({"object_store_memory": object_store_bytes} if object_store_bytes else {})
    with (
        guarded(_cleanup) as folder,
        variables_set({**node_variables(), **({} if object_store_bytes else _QUIET)}),
    ):
        import ray

        _cleanup.callback(_stop, folder)
        init_ray(address="local", num_cpus=actors, _temp_dir=folder, **options)
        require_loopback(folder, ray.util.get_node_ip_address())  # type: ignore[no-untyped-call]
        _daemons[:] = [
            each.pid for each in processes_of(folder, psutil.Process().children()) if not _is_worker(each)
        ]


def _is_worker(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        words = process.cmdline()
        return not words or any(word.startswith("ray::IDLE") or word.endswith("_worker.py") for word in words)
    return True


def _stop(folder: str) -> None:
    # Ray's own shutdown leaves two of its agents running for a minute.
    ours = processes_of(folder, psutil.Process().children())
    shut_down_ray()
    kill(ours)
