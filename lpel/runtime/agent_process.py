"""The process of a node agent on a cluster. It finds out what its machine has, and takes hold of it."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass

from hwmodel import Chip, ChipError, load_chip
from hwmodel.linux.cpus import usable_count
from hwmodel.linux.sensors import find_sensors
from hwmodel.linux.tree import read_or, system_root
from lpel.energy.agent import NodeAgent
from lpel.energy.site import Site, prepared
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.pickled import Pickled


@dataclass
class Inventory:
    machine: str
    # Why the node cannot be used.
    refusal: str | None = None
    # With control: the node's cores as a chip, and the CPU of each.
    make: Chip | None = None
    cpus: Sequence[int] = ()


class AgentProcess:
    """Its methods are called in their order, for each conductor. However it ends, the settings come back."""

    def prepare(self, controlled_cores: int, profile: Chip | None) -> Inventory:
        """Changes no setting. It controls fewer cores if this process may use fewer CPUs."""
        root, self._held = system_root(), contextlib.ExitStack()
        # Containers on one machine have names of their own, but share its kernel.
        self._inventory = found = Inventory(
            read_or(root / "proc/sys/kernel/random/boot_id", socket.gethostname())
        )
        try:
            host = load_chip("host", cores=min(controlled_cores, usable_count(root)) or None)
            chip, site = self._held.enter_context(prepared(profile or host, control=controlled_cores > 0))
        except ChipError as error:
            found.refusal = str(error)
            return found
        site = site or Site([])
        self._agent = self._held.enter_context(contextlib.closing(NodeAgent(site)))
        self._obstacle = None if site.sensors else find_sensors(root).obstacles[0].cause
        if controlled_cores:
            found.make, found.cpus = chip, site.cpus
        return found

    def join(self, address: str, role: str, node: str, tiles: tuple[int, ...]) -> str:
        """Gives the address back once the conductor knows of this node, so that no core works unmetered."""
        found = self._inventory
        if found.refusal:
            raise ChipError(found.refusal)
        self._mailbox = self._held.enter_context(contextlib.closing(Mailbox.connect(address)))
        self._orders = iter(self._mailbox)
        self._mailbox.send(m.Hello(role, pid=os.getpid()))
        make = Pickled(found.make) if found.make else None
        self._mailbox.send(m.AgentJoined(role, node, found.machine, self._obstacle, tiles, make))
        self._agent.handle(next(self._orders))
        return address

    def serve(self) -> None:
        with self._held, contextlib.suppress(ConnectionError):
            for order in self._orders:
                if reading := self._agent.handle(order):
                    self._mailbox.send(reading)
