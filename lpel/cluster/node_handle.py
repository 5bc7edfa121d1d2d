"""The actors of one node of a cluster, which stand and fall together."""

from __future__ import annotations

import secrets
from typing import Any

from hwmodel import Chip
from lpel.cluster.actor_group import ActorGroup, own_node
from lpel.cluster.actors import CoreActors
from lpel.cluster.joining import node_name
from lpel.cluster.node_relay import RelayHandle
from lpel.errors import InstanceError
from lpel.runtime.agent_process import AgentProcess, Inventory
from lpel.runtime.placement import Slot, cores_of


class NodeHandle:
    """Call `start_agent` if the node's machine matters, and then `start_cores`, even for none.

    `number` is what the instance calls the node. It gets another each time that it is opened.
    """

    def __init__(self, node: str, instance: str, number: int) -> None:
        self._names = instance, number
        self.name = node_name(node)
        self.role = f"agent {secrets.token_hex(8)}"
        self.has_opened = False
        # A future of the address at which the node's cores reach the conductor.
        self.address: Any = None
        self._there, self._beside = ActorGroup(node), ActorGroup(own_node())
        self.cores = CoreActors(node)
        self._is_remote = node != own_node()
        self._relay: RelayHandle | None = None
        self._has_depot = False
        self._agent: Any = None
        # Futures: of the agent's `Inventory`, and of the ends of the agent and the tunnel.
        self._inventory: Any = None
        self._watched: list[Any] = []

    def start_agent(self, controlled_cores: int = 0, profile: Chip | None = None) -> None:
        self._agent = self._agent or self._there.start(AgentProcess)[0]
        self._inventory = self._agent.prepare.remote(controlled_cores, profile)

    def has_inventory(self) -> bool:
        import ray

        return bool(ray.wait([self._inventory], timeout=0)[0])

    def inventory(self) -> Inventory:
        import ray

        try:
            found: Inventory = ray.get(self._inventory)
        except ray.exceptions.RayError as error:
            raise InstanceError(f"the instance could not start on {self.name}: {error}") from None
        return found

    def start_cores(self, conductor: Any, slots: list[Slot], emulated: bool) -> list[Any]:
        """Futures that are done when each actor that this starts has ended for good."""
        is_controlled, ends = any(slot.make for slot in slots), []
        if self.address is None:
            self.address = conductor
            if self._is_remote:
                self._open_relay(self._beside)
            if self._agent:
                tiles = slots[0].tiles if is_controlled else ()
                self.address = self._agent.join.remote(self.address, self.role, self.name, tiles)
                ends.append(self._agent.serve.remote())
                self._watched += ends
        if slots and not self._has_depot:
            self._open_relay(None)
        cpus = self.inventory().cpus if is_controlled else ()
        return ends + self.cores.start(self.address, cores_of(slots), emulated, cpus)

    def fault(self) -> object:
        """What has gone wrong, as far as is known without waiting."""
        import ray

        futures = [self._inventory, self.address, *self._watched]
        awaited = [future for future in futures if isinstance(future, ray.ObjectRef)]
        done = ray.wait(awaited, num_returns=len(awaited), timeout=0)[0]
        try:
            for outcome in ray.get(done):
                if isinstance(outcome, InstanceError):
                    return outcome
        except ray.exceptions.RayError as error:
            return getattr(error, "cause", None) or error
        self.has_opened = self.address in done
        return None

    def end_cores(self) -> bool:
        """Whether its other actors can serve the next conductor. A core might be stuck in a box."""
        import ray

        self.cores.close()
        is_sound = ray.is_initialized() and not self.fault() and self.has_opened
        self.address, self.has_opened, self._has_depot = None, False, False
        return is_sound

    def close(self) -> None:
        self.cores.close()
        self._beside.close()
        self._there.close()

    def _open_relay(self, beside: ActorGroup | None) -> None:
        if self._relay:
            self._relay.lead_to(self.address)
        else:
            self._relay = RelayHandle(self._there, beside, self.address, *self._names)
            self._watched += self._relay.ends
        self.address, self._has_depot = self._relay.address, True
