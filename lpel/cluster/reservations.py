"""Reserves a Ray CPU for each core, so that an instance can share a cluster."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from typing import Any

from lpel.errors import InstanceError

# What Ray says of free CPUs and GPUs may be so old.
STALE_SECONDS = 2.0
_POLL_SECONDS = 0.1
GRANT_SECONDS = 30


def free_on_nodes(resource: str) -> Counter[str]:
    from ray._private.state import available_resources_per_node

    nodes = available_resources_per_node()  # type: ignore[no-untyped-call]
    return Counter({node: int(free.get(resource, 0)) for node, free in nodes.items()})


class Reservations:
    """Placement groups hold the CPUs. A core's own claim would lapse each time that Ray restarts it."""

    def __init__(self) -> None:
        self._groups: defaultdict[str, list[Any]] = defaultdict(list)
        self._held: Counter[str] = Counter()
        self._asked_at: dict[str, float] = {}

    def await_free(self, cpus: dict[str, int], cores: int | None) -> dict[str, int]:
        """As `usable`, at the start. An instance that has just ended may still seem to hold its CPUs."""
        total, until = sum(cpus.values()), time.monotonic() + (0 if self._groups else STALE_SECONDS)
        while sum((free := self.usable(cpus)).values()) < (cores or total) and time.monotonic() < until:
            time.sleep(_POLL_SECONDS)
        if (count := sum(free.values())) < (cores or 1):
            raise InstanceError(
                f"{f'cores={cores}, but only {count}' if count else 'none'} of the cluster's {total} CPUs "
                f"{'is' if count < 2 else 'are'} free. To share a cluster, give each instance its cores=, "
                "or submit your jobs to one `lpel serve`."
            )
        return free

    def usable(self, cpus: dict[str, int]) -> dict[str, int]:
        """Of these CPUs, by node: those that this instance holds or nobody does."""
        usable, settled = self._held.copy(), time.monotonic() - STALE_SECONDS
        unsure = [n for n in cpus if usable[n] < cpus[n] and self._asked_at.get(n, settled) <= settled]
        if unsure:
            free = free_on_nodes("CPU")
            usable.update({node: free[node] for node in unsure})
        return {node: min(usable[node], count) for node, count in cpus.items() if usable[node]}

    def hold(self, node: str, cpus: int) -> None:
        """So many in all. Ray grants them when they are free."""
        from ray.util.placement_group import placement_group

        if cpus < self._held[node]:
            self.release(node)
        if cpus := cpus - self._held[node]:
            group = placement_group([{"CPU": cpus}], bundle_label_selector=[{"ray.io/node-id": node}])
            self._groups[node].append(group)
            self._held[node] += cpus
            self._asked_at[node] = time.monotonic()

    def require_granted(self) -> None:
        if not all(group.wait(GRANT_SECONDS) for groups in self._groups.values() for group in groups):
            raise InstanceError("another program took the cluster's free CPUs while the instance started")

    def release(self, node: str) -> None:
        import ray
        from ray.util.placement_group import remove_placement_group

        del self._held[node]
        for group in self._groups.pop(node, ()):
            if ray.is_initialized():
                remove_placement_group(group)
