"""Keeps an instance's cores on the nodes of a cluster, which may come and go."""

from __future__ import annotations

import itertools
import logging
import secrets
from collections import Counter
from collections.abc import Callable
from typing import Any

from hwmodel import Chip, ChipError, load_chip
from hwmodel.throttle import host_slowdown
from lpel.client.options import ChipLike
from lpel.cluster.actor_group import own_node
from lpel.cluster.joining import cluster_cpus
from lpel.cluster.node_handle import NodeHandle
from lpel.cluster.reservations import Reservations
from lpel.errors import InstanceError
from lpel.runtime.placement import Offer, Placement, Slot, cores_of
from lpel.wire.messages import AgentLost, Crashed, Grown, Message, Vacant
from lpel.wire.pickled import Pickled

_FAILURES_TO_GIVE_UP = 3

_log = logging.getLogger("lpel")


class Nodes:
    """Call `plan`, then `start`, and then `follow` now and then. This process has joined the cluster.

    After `vacate`, the same may be done for the next conductor.
    """

    def __init__(self) -> None:
        self.handles: dict[str, NodeHandle] = {}
        self.slowdown = 1.0
        # Whether the instance has started. Only then are its handles known to be worth keeping.
        self.have_opened = False
        self._kept: dict[str, NodeHandle] = {}
        self._instance, self._numbers = secrets.token_hex(8), itertools.count(1)
        self._reservations = Reservations()
        # By node, since its tunnel last worked.
        self._failures: Counter[str] = Counter()

    @property
    def chip(self) -> Chip:
        return self._placement.chip

    def plan(self, chip: ChipLike, cores: int | None, *, control: bool) -> None:
        """With `control`, raises unless each chosen node can be controlled. That changes no setting."""
        if self.handles:
            self.close()  # The last plan has failed.
        cpus = cluster_cpus()
        # Ray is slow to give a node up for dead.
        if not (cpus := {node: count for node, count in cpus.items() if not self._failures[node]} or cpus):
            raise InstanceError("no node of the Ray cluster has a CPU")
        loaded, self._cpus = load_chip(chip, cores=cores, cluster_cpus=sum(cpus.values())), cpus
        # Emulated cores share CPUs, with each other and with other programs.
        self._needs_cpus = control or not loaded.emulated
        if self._needs_cpus:
            cpus = self._reservations.await_free(cpus, cores)
            loaded = load_chip(chip, cores=cores, cluster_cpus=sum(cpus.values()))
        self._control, self._grows = control, not cores and (control or chip == "host")
        self._profile = loaded if loaded.emulated else None
        self._placement = Placement(loaded)
        self._planned = self._placement.fill({node: Offer(count) for node, count in cpus.items()})
        shares = {node: cores_of(slots) for node, slots in self._planned.items()}
        if control:
            offers = self._take_hold({node: len(own) for node, own in shares.items()} if cores else cpus)
            self._placement = Placement()
            self._planned = self._placement.fill(offers, grows=True)
        else:
            self.slowdown = max(host_slowdown(loaded, cpus[node], own) for node, own in shares.items())
        # The conductor and the clients use energy too, so their node is metered even if it has no core.
        self._only_metered = None if control and own_node() in self._planned else own_node()

    def start(self, conductor: Any) -> list[Any]:
        """Futures of the actors' ends."""
        ends = self._start({own_node(): [], **self._planned}, conductor)
        self._close(self._kept)
        if self._needs_cpus:
            self._reservations.require_granted()
        return ends

    def follow(self, conductor: str, send: Callable[[Message], None], vacant: Vacant) -> list[Any]:
        """Make up for nodes that have left and use those that have come. Gives futures, as `start` does."""
        self._send, living, cores = send, cluster_cpus(), self.chip.cores
        alive = {own_node(), *living}
        for node, handle in list(self.handles.items()):
            if fault := handle.fault() if node in alive else "it has left the cluster":
                self._give_up(node, fault)
            elif fault := handle.cores.fault(vacant):
                # Ray has made the further tries already.
                self._failures[node] = _FAILURES_TO_GIVE_UP
                self._give_up(node, fault)
                if all(self._failures[other] >= _FAILURES_TO_GIVE_UP for other in living):
                    send(Crashed(f"No node can run a core. On {handle.name}, {fault}"))
            elif handle.has_opened:
                del self._failures[node]
        unused = [node for node in alive - self.handles.keys() if self._failures[node] < _FAILURES_TO_GIVE_UP]
        self._cpus = living
        if self._needs_cpus:
            living = self._reservations.usable(living) if self._grows or self._placement.vacant else {}
        if self._control:
            offers = self._controlled_offers(living, unused)
            probed = [node for node in unused if node == self._only_metered]
        else:
            offers = {node: Offer(cpus) for node, cpus in living.items() if not self._failures[node]}
            # Ray is slow to give a node up for dead, so it gets cores again only once a new tunnel opens.
            probed = [node for node in unused if self._failures[node]]
        gained = self._placement.fill(offers, grows=self._grows)
        if self.chip.cores > cores:
            send(Grown(Pickled(self.chip)))
        for node in offers.keys() - gained.keys() if self._control else ():
            if self._placement.vacant:
                self._give_up(node, "its cores and frequencies are not those of a node that has left")
            else:
                self.handles.pop(node).close()  # Another spare was quicker.
        return self._start({node: [] for node in probed} | gained, conductor)

    def vacate(self) -> None:
        """The conductor has gone. Its cores go too, and what else is sound on each node stays."""
        if not self.have_opened:
            return self.close()
        self.have_opened = False
        for node, handle in list(self.handles.items()):
            if handle.end_cores():
                self._kept[node] = self.handles.pop(node)
        return self._close(self.handles)

    def close(self) -> None:
        self._close(self.handles)
        self._close(self._kept)

    def _close(self, handles: dict[str, NodeHandle]) -> None:
        while handles:
            node, handle = handles.popitem()
            handle.close()
            self._reservations.release(node)

    def _start(self, gained: dict[str, list[Slot]], conductor: Any) -> list[Any]:
        ends = []
        for node, slots in gained.items():
            handle = self.handles.get(node) or self._open(node)
            self._reservations.hold(node, min(self._placement.cores_on(node), self._cpus.get(node, 0)))
            ends += handle.start_cores(conductor, slots, self.chip.emulated)
        return ends

    def _open(self, node: str, controlled_cores: int = 0) -> NodeHandle:
        handle = self._kept.pop(node, None) or NodeHandle(node, self._instance, next(self._numbers))
        self.handles[node] = handle
        if controlled_cores:
            handle.start_agent(controlled_cores, self._profile)
        elif not self.chip.emulated:
            handle.start_agent()
        return handle

    def _take_hold(self, cores: dict[str, int]) -> dict[str, Offer]:
        handles = {node: self._open(node, count) for node, count in cores.items()}
        found = {handle.name: handle.inventory() for handle in handles.values()}
        first: dict[str, str] = {}
        for name, inventory in found.items():
            if (other := first.setdefault(inventory.machine, name)) != name:
                raise ChipError(
                    f"{other} and {name} are nodes of one machine. "
                    "Control needs one Ray node for each machine."
                )
        if refusals := [f"on {name}: {one.refusal}" for name, one in found.items() if one.refusal]:
            raise ChipError("\n".join(refusals))
        return {node: Offer(cores[node], found[handle.name].make) for node, handle in handles.items()}

    def _controlled_offers(self, living: dict[str, int], unused: list[str]) -> dict[str, Offer]:
        """A node is on offer only once its agent holds the machine."""
        offers = {}
        for node, cpus in living.items():
            if node in unused and node != self._only_metered:
                wanted = [len(slot.cores) for slot in self._placement.vacant if len(slot.cores) <= cpus]
                if cores := cpus if self._grows else max(wanted, default=0):
                    self._open(node, cores)
            elif (handle := self.handles.get(node)) and handle.address is None and handle.has_inventory():
                if (inventory := handle.inventory()).refusal:
                    self._give_up(node, inventory.refusal)
                else:
                    offers[node] = Offer(cpus, inventory.make)
        return offers

    def _give_up(self, node: str, cause: object) -> None:
        """The node is tried again a few times, if it is alive."""
        handle = self.handles.pop(node)
        handle.close()
        self._send(AgentLost(handle.role))
        self._placement.vacate(node)
        self._reservations.release(node)
        self._failures[node] += 1
        if handle.has_opened:
            _log.warning("lpel: lost the cores on %s: %s", handle.name, cause)
        if self._failures[node] >= _FAILURES_TO_GIVE_UP:
            _log.warning("lpel: cannot use %s: %s", handle.name, cause)
