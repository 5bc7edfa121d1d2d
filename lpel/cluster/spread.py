"""An instance whose cores are spread over a cluster's nodes, which may come and go."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from typing import Any

from governor import Policy
from hwmodel import Chip, load_chip
from hwmodel.throttle import host_slowdown
from lpel.cluster.actor_group import own_node
from lpel.cluster.instance import RayEngine
from lpel.cluster.joining import cluster_cpus
from lpel.cluster.layout import Layout
from lpel.cluster.node_handle import NodeHandle
from lpel.errors import InstanceError
from lpel.runtime.setup import Setup
from lpel.wire.mailbox import Mailbox
from lpel.wire.messages import AgentLost, Grown
from lpel.wire.pickled import Pickled

# A core on another node idles for a round trip through Ray, some 3 ms, after each firing.
_BUDGET_SECONDS = 0.1
_WATCH_SECONDS = 0.5
_FAILURES_TO_GIVE_UP = 3

_log = logging.getLogger("lpel")


class ClusterEngine(RayEngine):
    """If it `grows`, the host gets a core for every CPU that joins."""

    is_shared = True

    def __init__(self, chip: Chip, policy: Policy, cpus: dict[str, int], *, grows: bool) -> None:
        placed = Layout().fill(chip, cpus)
        slowdown = max(host_slowdown(chip, cpus[node], cores) for node, cores in placed.items())
        super().__init__(Setup.of(chip, policy, slowdown))
        self._setup.remote_budget = _BUDGET_SECONDS
        # The CPUs of each node that is alive, and of each that can be given cores.
        self._living = self._cpus = cpus
        self._grows = grows
        self._layout = Layout()
        self._outposts: dict[str, NodeHandle] = {}
        # By node, since its tunnel last worked.
        self._failures: Counter[str] = Counter()
        self._is_over = threading.Event()

    def start(
        self,
    ) -> Mailbox:
        super().start()
        # A node without cores is not waited for otherwise.
        for outpost in self._outposts.values():
            self._get(outpost.address)
            outpost.has_opened = True
        watcher = threading.Thread(target=self._watch, name="lpel-nodes", daemon=True)
        watcher.start()
        self._cleanup.callback(watcher.join, 10 * _WATCH_SECONDS)
        self._cleanup.callback(self._is_over.set)
        return self._mailbox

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
            for outpost in self._outposts.values():
                if fault := outpost.fault():
                    raise InstanceError(f"the instance could not start on {outpost.name}: {fault}") from None
            raise

    def _fill(self, conductor: Any) -> list[Any]:
        """Start what is missing, and give the futures of its end."""
        if self._grows and (total := sum(self._cpus.values())) > self.chip.cores:
            self._grow(load_chip("host", cluster_cpus=total))
        serving = self._open_own(conductor)
        for node, cores in self._layout.fill(self.chip, self._cpus).items():
            if node not in self._outposts:
                serving += self._open(node, conductor)
            outpost = self._outposts[node]
            serving += outpost.crew.start_cores(outpost.address, cores, self.chip.emulated)
        return serving

    def _grow(self, chip: Chip) -> None:
        self.chip = chip
        self._send(Grown(Pickled(chip)))

    def _open_own(self, conductor: Any) -> list[Any]:
        """The conductor and the clients use energy too, so their node is metered even if it has no core."""
        node = own_node()
        return [] if node in self._outposts or self._failures[node] else self._open(node, conductor)

    def _open(self, node: str, conductor: Any) -> list[Any]:
        outpost = self._outposts[node] = NodeHandle(node)
        if not self.chip.emulated:
            outpost.hire_steward()
        outpost.connect(conductor)
        return [*outpost.stewarding]

    def _vacate(self, node: str) -> None:
        self._layout.vacate(node)

    def _is_given_up(self, node: str) -> bool:
        return self._failures[node] >= _FAILURES_TO_GIVE_UP

    def _watch(self) -> None:
        while not self._is_over.wait(_WATCH_SECONDS):
            try:
                self._follow_nodes()
            except Exception as error:
                _log.warning("lpel: cannot follow the cluster's nodes: %s", error)

    def _follow_nodes(self) -> None:
        import ray

        living = self._living = cluster_cpus()
        alive = {own_node(), *living}
        for node, outpost in list(self._outposts.items()):
            if fault := outpost.fault() if node in alive else "it has left the cluster":
                self._replace(node, fault, is_alive=node in alive)
            elif outpost.has_opened:
                del self._failures[node]
        self._cpus = {node: cpus for node, cpus in living.items() if not self._failures[node]}
        if started := self._fill(self.address):
            _, running = ray.wait(self._serving[1:], num_returns=len(self._serving) - 1, timeout=0)
            self._serving = [self._serving[0], *running, *started]

    def _replace(self, node: str, cause: object, *, is_alive: bool) -> None:
        """Ray is slow to give a node up for dead, so it gets cores again only once a new tunnel opens."""
        outpost = self._outposts.pop(node)
        outpost.close()
        self._send(AgentLost(outpost.role))
        self._vacate(node)
        self._failures[node] += 1
        if outpost.has_opened:
            _log.warning("lpel: lost the cores on %s: %s", outpost.name, cause)
        if self._is_given_up(node):
            _log.warning("lpel: cannot use %s: %s", outpost.name, cause)
        elif is_alive:
            self._open(node, self.address)
