"""Reserves a node's GPUs from Ray while its cores offer them to a job, and keeps those that get used."""

from __future__ import annotations

import contextlib
import threading
import time
from collections import Counter
from itertools import chain
from math import inf

from lpel.cluster.actor_group import ActorGroup, own_node
from lpel.cluster.reservations import GRANT_SECONDS, STALE_SECONDS, free_on_nodes
from lpel.wire.messages import Load


class GpuHolder:
    """Ray says which GPU it has granted only to whoever has it."""

    def name(self) -> str:
        import ray

        return str(ray.get_gpu_ids()[0])


class ReservedGpus:
    """Those that Ray has granted on this node, each to a holder of its own."""

    def __init__(self) -> None:
        self._holders: dict[str, ActorGroup] = {}
        self._changed_at = -inf

    @property
    def names(self) -> list[str]:
        return list(self._holders)

    def exist(self) -> bool:
        import ray

        nodes = ray.nodes()  # type: ignore[no-untyped-call]
        return any(node["NodeID"] == own_node() and node["Resources"].get("GPU") for node in nodes)

    def take(self, most: float) -> None:
        """So many more, as far as they are free. Ray does not let anyone choose which."""
        import ray

        if most <= 0:
            return
        time.sleep(max(self._changed_at + STALE_SECONDS - time.monotonic(), 0))
        groups = [ActorGroup(own_node()) for _ in range(int(min(most, free_on_nodes("GPU")[own_node()])))]
        futures = [group.start(GpuHolder, num_gpus=1)[0].name.remote() for group in groups]
        ray.wait(futures, num_returns=len(futures), timeout=GRANT_SECONDS)
        for group, future in zip(groups, futures, strict=True):
            try:
                self._holders[ray.get(future, timeout=0)] = group
            except ray.exceptions.RayError:
                group.close()  # Another program was quicker.
            self._changed_at = time.monotonic()

    def keep_only(self, names: set[str]) -> None:
        for name in self._holders.keys() - names:
            self._holders.pop(name).close()
            self._changed_at = time.monotonic()


class NodeGpus:
    """A core must be shown its GPUs before it imports a program, and so before it is known to be a host.

    CUDA lets it neither change them nor let go of one that it has used. Any thread may call this.
    """

    def __init__(self, reserved: ReservedGpus) -> None:
        self._reserved = reserved
        self._lock = threading.Lock()
        # By core: what it has been shown, if anything.
        self._shown: dict[int, list[str]] = {}
        # The cores that have built a box on theirs.
        self._users: set[int] = set()
        # By job and core.
        self._offers: dict[int, dict[int, list[str]]] = {}

    def join(self, core: int) -> None:
        """It is a new process."""
        with self._lock:
            self._shown[core] = []
            self._users.discard(core)
            for offers in self._offers.values():
                offers.pop(core, None)

    def forget_cores(self) -> None:
        with self._lock:
            self._shown, self._users, self._offers = {}, set(), {}

    def give(self, load: Load) -> None:
        """It does nothing on a node where Ray knows of no GPU."""
        with self._lock:
            if load.core not in self._shown:
                return  # It was the last conductor's.
            if load.hosted:
                self._users.add(load.core)
            elif self._reserved.exist():
                # The scheduler asks all cores at once, but for one that joins a running job.
                is_alone = load.program and load.job in self._offers
                offers = self._offers.setdefault(load.job, {})
                if load.core not in offers:
                    self._deal([load.core] if is_alone else sorted(self._shown.keys() - offers.keys()), load)
                load.given_gpus = offers[load.core]
                self._shown[load.core] = self._shown[load.core] or load.given_gpus

    def withdraw(self, job: int, core: int | None = None) -> None:
        """The job has no use for what this core, or any, has offered."""
        if job in self._offers:
            with self._lock, contextlib.suppress(KeyError):
                if core is None:
                    del self._offers[job]
                else:
                    del self._offers[job][core]
                self._release_unused()

    def _deal(self, cores: list[int], load: Load) -> None:
        reserved, offers = self._reserved, self._offers[load.job]
        shown = {name for core in cores for name in self._shown[core]}
        usable = load.gpus * len(self._shown) * any(not self._shown[core] for core in cores)
        wanted = min(load.most_gpus or usable, usable) - len(reserved.names)
        reserved.take(max(wanted, len(shown.difference(reserved.names))))
        if not shown.issubset(reserved.names):
            reserved.take(inf)
        names = reserved.names
        shares = [names[end - load.gpus : end] for end in range(load.gpus, len(names) + 1, load.gpus)]
        for core in sorted(cores, key=lambda core: not self._shown[core]):
            if own := self._shown[core]:
                offers[core] = own if set(own) <= set(names) else []
            else:
                taken = Counter(chain(*offers.values()))
                offers[core] = min(shares, key=lambda share: taken[share[0]], default=[])
        self._release_unused()

    def _release_unused(self) -> None:
        offered = (names for offers in self._offers.values() for names in offers.values())
        self._reserved.keep_only(set(chain(*offered, *(self._shown[core] for core in self._users))))
