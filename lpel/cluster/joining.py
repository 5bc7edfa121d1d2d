"""Connects this process to a Ray cluster that someone else runs. It needs only Ray's public API."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Iterator
from functools import partial

from lpel.cluster.actor_group import own_node
from lpel.cluster.caller import import_ray, init_ray, shut_down_ray
from lpel.cluster.private_ray import ray_running
from lpel.errors import InstanceError, OptionError

_CONNECT_SECONDS = 5.0


@contextlib.contextmanager
def cluster_joined(address: str) -> Iterator[None]:
    head = None if address == "auto" else _host_and_port(address)
    with ray_running(join=partial(_join, address, head)):
        import ray

        # One host has many names, so only the ports are compared.
        joined = ray.get_runtime_context().gcs_address
        if head and head[1] != _host_and_port(joined)[1]:
            raise InstanceError(f"cannot join {address}: this process already uses the Ray at {joined}")
        yield


def cluster_cpus() -> dict[str, int]:
    """By id, for each living node that has any. This process's node comes first."""
    import ray

    nodes = sorted(ray.nodes(), key=lambda node: node["NodeID"] != own_node())  # type: ignore[no-untyped-call]
    cpus = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"]}
    return {node: count for node, count in cpus.items() if count}


def node_name(node: str) -> str:
    import ray

    hosts = {each["NodeID"]: each["NodeManagerHostname"] for each in ray.nodes()}  # type: ignore[no-untyped-call]
    return f"{hosts.get(node, 'unknown')} ({node[:8]})"


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = str(address).rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536) or "://" in host:
        raise OptionError(f"address is 'auto' or the HOST:PORT of a Ray cluster's head, not {address!r}")
    return host.strip("[]"), int(port)


def _join(address: str, head: tuple[str, int] | None, cleanup: contextlib.ExitStack) -> None:
    import_ray()
    import ray

    cleanup.callback(shut_down_ray)
    try:
        if head:
            # Ray itself would go on trying for minutes.
            socket.create_connection(head, _CONNECT_SECONDS).close()
        init_ray(address=address)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise InstanceError(
            f"cannot join the Ray cluster at {address}: {error}\n"
            "The cluster must be running, with a node on this machine."
        ) from None
