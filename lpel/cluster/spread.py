"""An instance whose cores are spread over a cluster's nodes, which may come and go."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

from governor import Policy, choose_policy
from governor.choice import GovernorLike
from hwmodel import Chip, load_chip
from hwmodel.throttle import host_slowdown
from lpel.cluster.crew import Crew, own_node
from lpel.cluster.instance import RayLink
from lpel.cluster.joining import cluster_cpus, cluster_joined, node_name
from lpel.cluster.layout import Layout
from lpel.cluster.tunnel import Gateway, Relay
from lpel.errors import InstanceError
from lpel.link import Lost, Receive
from lpel.options import ChipLike
from lpel.wire.messages import Grown
from lpel.wire.sealed import Sealed

# A core on another node idles for a round trip through Ray, some 3 ms, after each firing.
_BUDGET_SECONDS = 0.1
_WATCH_SECONDS = 0.5
_FAILURES_TO_GIVE_UP = 3
# One thread serves and one carries. Ray would report each of the many calls to its head.
_TUNNEL_END = {"max_concurrency": 2, "enable_task_events": False}

_log = logging.getLogger("lpel")


@contextlib.contextmanager
def cluster_link(
    address: str, chip: ChipLike, cores: int | None, governor: GovernorLike
) -> Iterator[ClusterLink]:
    """A link that is started inside the block stays joined to the cluster after it."""
    with cluster_joined(address):
        if not (cpus := cluster_cpus()):
            raise InstanceError(f"no node of the Ray cluster at {address} has a CPU")
        loaded = load_chip(chip, cores=cores, cluster_cpus=sum(cpus.values()))
        yield ClusterLink(loaded, choose_policy(governor, loaded), cpus, grows=chip == "host" and not cores)


class _Outpost:
    """The actors on another node, and their gateway on this one."""

    def __init__(self, node: str, conductor: Any) -> None:
        self.crew, self._beside = Crew(node), Crew(own_node())
        [relay], [gateway] = self.crew.start(Relay, **_TUNNEL_END), self._beside.start(Gateway, **_TUNNEL_END)
        self.address = relay.open.remote(gateway, gateway.open.remote(conductor, relay))
        self.has_opened = False
        self._serving = [relay.serve.remote(), gateway.serve.remote()]

    def fault(self) -> Exception | None:
        """What has gone wrong, as far as is known without waiting."""
        import ray

        awaited = [self.address, *self._serving]
        done, _ = ray.wait(awaited, num_returns=len(awaited), timeout=0)
        try:
            ray.get(done)
        except ray.exceptions.RayError as error:
            return error
        self.has_opened = bool(done)
        return None

    def close(self) -> None:
        self._beside.close()
        self.crew.close()


class ClusterLink(RayLink):
    """If it `grows`, the host gets a core for every CPU that joins."""

    is_shared = True
    _remote_budget = _BUDGET_SECONDS

    def __init__(self, chip: Chip, policy: Policy, cpus: dict[str, int], *, grows: bool) -> None:
        super().__init__(chip, policy)
        self._cpus = cpus
        self._grows = grows
        self._layout = Layout()
        self._outposts: dict[str, _Outpost] = {}
        # By node, since its tunnel last worked.
        self._failures: Counter[str] = Counter()
        self._is_over = threading.Event()

    def start(self, receive: Receive, lost: Lost) -> None:
        super().start(receive, lost)
        watcher = threading.Thread(target=self._watch, name="lpel-nodes", daemon=True)
        watcher.start()
        self._cleanup.callback(watcher.join, 10 * _WATCH_SECONDS)
        self._cleanup.callback(self._is_over.set)

    def _slowdown(self) -> float:
        placed = Layout().fill(self.chip, self._cpus)
        return max(host_slowdown(self.chip, self._cpus[node], cores) for node, cores in placed.items())

    def _start_cores(self, address: Any) -> list[Any]:
        self._cleanup.callback(self._close_outposts)
        return self._fill(address)

    def _close_outposts(self) -> None:
        for outpost in self._outposts.values():
            outpost.close()

    def _get(self, future: Any) -> Any:
        try:
            return super()._get(future)
        except InstanceError:
            for node, outpost in self._outposts.items():
                if fault := outpost.fault():
                    raise InstanceError(
                        f"the instance could not start on {node_name(node)}: {fault}"
                    ) from None
            raise

    def _fill(self, conductor: Any) -> list[Any]:
        serving = []
        for node, cores in self._layout.fill(self.chip, self._cpus).items():
            crew, address = self._crew, conductor
            if node != own_node():
                if node not in self._outposts:
                    self._outposts[node] = _Outpost(node, conductor)
                crew, address = self._outposts[node].crew, self._outposts[node].address
            serving += crew.start_cores(address, cores, self.chip.emulated)
        return serving

    def _watch(self) -> None:
        while not self._is_over.wait(_WATCH_SECONDS):
            try:
                self._follow_nodes()
            except Exception as error:
                _log.warning("lpel: cannot follow the cluster's nodes: %s", error)

    def _follow_nodes(self) -> None:
        import ray

        living = cluster_cpus()
        for node, outpost in list(self._outposts.items()):
            if fault := outpost.fault() if node in living else "it has left the cluster":
                self._replace(node, fault, is_alive=node in living)
            elif outpost.has_opened:
                del self._failures[node]
        self._cpus = {node: cpus for node, cpus in living.items() if not self._failures[node]}
        if self._grows and (total := sum(self._cpus.values())) > self.chip.cores:
            self.chip = load_chip("host", cluster_cpus=total)
            self.send(Grown(Sealed(self.chip)))
        if started := self._fill(self.path):
            _, running = ray.wait(self._serving[1:], num_returns=len(self._serving) - 1, timeout=0)
            self._serving = [self._serving[0], *running, *started]

    def _replace(self, node: str, cause: object, *, is_alive: bool) -> None:
        """Ray is slow to give a node up for dead, so it gets cores again only once a new tunnel opens."""
        outpost = self._outposts.pop(node)
        outpost.close()
        self._layout.vacate(node)
        self._failures[node] += 1
        if outpost.has_opened:
            _log.warning("lpel: lost the cores on %s: %s", node_name(node), cause)
        if self._failures[node] == _FAILURES_TO_GIVE_UP:
            _log.warning("lpel: cannot use %s: %s", node_name(node), cause)
        elif is_alive:
            self._outposts[node] = _Outpost(node, self.path)
