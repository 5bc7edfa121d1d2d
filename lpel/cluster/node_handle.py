"""The actors of one node of a cluster, which stand and fall together."""

from __future__ import annotations

import secrets
from typing import Any

from hwmodel import Chip
from lpel.cluster.actor_group import ActorGroup, own_node
from lpel.cluster.joining import node_name
from lpel.cluster.node_agent import NodeAgent
from lpel.cluster.tunnel import open_tunnel


class NodeHandle:
    """Call `hire_steward` if the node's machine matters, and then `connect`."""

    def __init__(self, node: str) -> None:
        self.name = node_name(node)
        self.crew, self._beside = ActorGroup(node), ActorGroup(own_node())
        self.role = f"steward {secrets.token_hex(8)}"
        self.has_opened = False
        # Futures: of the steward's `Survey`, of the address for the node's cores, and of its actors' ends.
        self.survey: Any = None
        self.address: Any = None
        self.stewarding: list[Any] = []
        self._tunnelling: list[Any] = []
        self._is_remote = node != own_node()
        self._steward: Any = None

    def hire_steward(self, controlled_cores: int = 0, profile: Chip | None = None) -> None:
        [self._steward] = self.crew.start(NodeAgent)
        self.survey = self._steward.prepare.remote(controlled_cores, profile)

    def connect(self, conductor: Any, tiles: tuple[int, ...] = ()) -> None:
        self.address = conductor
        if self._is_remote:
            self.address, self._tunnelling = open_tunnel(self.crew, self._beside, conductor)
        if self._steward:
            self.address = self._steward.join.remote(self.address, self.role, self.name, tiles)
            self.stewarding = [self._steward.serve.remote()]

    def fault(self) -> object:
        """What has gone wrong, as far as is known without waiting."""
        import ray

        futures = [self.survey, self.address, *self._tunnelling, *self.stewarding]
        awaited = [future for future in futures if isinstance(future, ray.ObjectRef)]
        done = ray.wait(awaited, num_returns=len(awaited), timeout=0)[0]
        try:
            ray.get(done)
        except ray.exceptions.RayError as error:
            return getattr(error, "cause", None) or error
        self.has_opened = self.address in done
        return None

    def close(self) -> None:
        self._beside.close()
        self.crew.close()
