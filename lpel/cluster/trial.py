"""A Ray cluster of several nodes on this machine, as private as the Ray that an instance starts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import psutil

from lpel.cluster.caller import caller_kept, variables_set
from lpel.cluster.private_ray import NODE_OPTIONS, guarded, node_variables, require_loopback
from lpel.runtime.janitor import kill, processes_of


class TrialCluster:
    def __init__(self, folder: str) -> None:
        from ray.cluster_utils import Cluster

        self._folder = folder
        self._cluster: Any = Cluster(shutdown_at_exit=False)
        self._nodes: dict[str, Any] = {}

    @property
    def address(self) -> str:
        return str(self._cluster.address)

    def add_node(self, cpus: int, environment: Mapping[str, str] | None = None, gpus: int = 0) -> str:
        """Returns its id. The first is the head. Its processes get these variables too."""
        # Ray would make this the cluster that "auto" finds, for every program of this user.
        with (
            mock.patch("ray._private.utils.write_ray_address"),
            variables_set({**node_variables(), **(environment or {})}),
            caller_kept(),
        ):
            node = self._cluster.add_node(num_cpus=cpus, num_gpus=gpus, temp_dir=self._folder, **NODE_OPTIONS)
        self._nodes[node.node_id] = node
        require_loopback(self._folder, node.node_ip_address)
        return str(node.node_id)

    def kill_node(self, node: str) -> None:
        """As a power cut would: all its processes at once."""
        doomed = self._nodes.pop(node)
        [raylet] = doomed.all_processes["raylet"]
        process = psutil.Process(raylet.process.pid)
        kill([process, *process.children(recursive=True)])
        self._cluster.remove_node(doomed, allow_graceful=False)


@contextlib.contextmanager
def trial_cluster(*cpus: int) -> Iterator[TrialCluster]:
    """One node for each number. This process, and those that it starts in the block, may join it."""
    with contextlib.ExitStack() as cleanup, guarded(cleanup) as folder:
        cleanup.callback(lambda: kill(processes_of(folder, psutil.Process().children())))
        cluster = TrialCluster(folder)
        for count in cpus:
            cluster.add_node(count)
        yield cluster
