"""Leaves out the parts of a private Ray that an instance never uses. They cost a second at the start, 150 MB,
and most of the CPU time of an idle instance."""

from __future__ import annotations

import contextlib
import importlib
import os
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

_SELDOM_MS = "60000"
_ENVIRONMENT = {
    "RAY_enable_metrics_collection": "0",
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
# The raylet insists on starting two agents. This one waits for the raylet's end of a pipe to close.
_IDLE_AGENT = "/bin/sh -c 'exec cat'"
_NO_PORT = -1


@contextlib.contextmanager
def lean() -> Iterator[None]:
    """For around `ray.init`. The Ray that it starts has no metrics and no runtime environments."""
    from ray._private import services

    start_process, get_node = services.start_ray_process, services.get_node

    def start_lean_process(command: list[str], *args: Any, **kwargs: Any) -> Any:
        is_raylet = any(word.startswith("--dashboard_agent_command=") for word in command)
        return start_process(_lean_raylet(command) if is_raylet else command, *args, **kwargs)

    def get_node_promptly(gcs_address: str, node_id: str) -> Any:
        _await_node(gcs_address)
        return get_node(gcs_address, node_id)  # type: ignore[no-untyped-call]

    with (
        mock.patch.dict(os.environ, _ENVIRONMENT),
        mock.patch.multiple(services, start_ray_process=start_lean_process, get_node=get_node_promptly),
    ):
        yield


def _lean_raylet(command: list[str]) -> list[str]:
    raylet: Any = importlib.import_module("ray._raylet")
    options = {option: value for option, _, value in (word.partition("=") for word in command)}
    for name in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN", "RUNTIME_ENV_AGENT"):
        port_name = getattr(raylet, f"{name}_PORT_NAME")
        raylet.persist_port(options["--session_dir"], options["--node_id"], port_name, _NO_PORT)
    # Of an option that is given twice, the later counts.
    return [
        *command,
        f"--dashboard_agent_command={_IDLE_AGENT}",
        f"--runtime_env_agent_command={_IDLE_AGENT}",
        f"--maximum_startup_concurrency={options['--num_prestart_python_workers']}",
    ]


def _await_node(gcs_address: str) -> None:
    """If Ray does not find the node at its first try, it sleeps for a whole second."""
    raylet: Any = importlib.import_module("ray._raylet")
    client, deadline = raylet.GcsClient(address=gcs_address), time.monotonic() + 1
    while not client.get_all_node_info() and time.monotonic() < deadline:
        time.sleep(0.005)
