"""Reserves a node's GPUs from Ray as jobs come to need them, and deals them out to the node's cores."""

from __future__ import annotations

import threading

from lpel.cluster.actor_group import ActorGroup, own_node
from lpel.cluster.reservations import GRANT_SECONDS, free_on_nodes
from lpel.wire.messages import Load


class GpuHolder:
    """Ray says which GPUs it has granted only to whoever has them."""

    def names(self) -> list[str]:
        import ray

        return list(map(str, ray.get_gpu_ids()))


class NodeGpus:
    """They stay reserved until this process ends, since CUDA never lets go of a core's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: list[ActorGroup] = []
        self._names: list[str] = []
        self._cores: list[int] = []
        self._jobs: set[int] = set()

    def join(self, core: int) -> None:
        if core not in self._cores:
            self._cores.append(core)

    def forget_cores(self) -> None:
        self._cores = []

    def give(self, load: Load) -> None:
        """It does nothing on a node where Ray knows of no GPU."""
        import ray

        with self._lock:
            nodes = ray.nodes()  # type: ignore[no-untyped-call]
            if not any(node["NodeID"] == own_node() and node["Resources"].get("GPU") for node in nodes):
                return
            # Once for each job, since Ray is slow to say that a GPU is no longer free.
            if load.job not in self._jobs:
                self._jobs.add(load.job)
                usable = load.gpus * len(self._cores)
                self._reserve(min(load.most_gpus or usable, usable) - len(self._names))
            shares = len(self._names) // load.gpus
            first = self._cores.index(load.core) % max(shares, 1) * load.gpus
            load.given_gpus = self._names[first : first + load.gpus] if shares else []

    def _reserve(self, wanted: int) -> None:
        import ray

        if wanted > 0 and (count := min(wanted, free_on_nodes("GPU")[own_node()])):
            group = ActorGroup(own_node())
            try:
                self._names += ray.get(
                    group.start(GpuHolder, num_gpus=count)[0].names.remote(), timeout=GRANT_SECONDS
                )
                self._holders.append(group)
            except ray.exceptions.RayError:
                group.close()  # Another program was quicker.
