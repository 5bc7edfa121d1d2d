"""The actor that reads a node's sensors, and owns the keeper of its frequencies."""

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
from lpel.energy.site import Site, prepared
from lpel.energy.station import Station
from lpel.wire import messages as m
from lpel.wire.mailbox import Mailbox
from lpel.wire.pickled import Pickled


@dataclass
class Survey:
    machine: str = ""
    # Why the node cannot be used.
    refusal: str | None = None
    # With control: the node's cores as a chip, and the CPU of each.
    chip: Chip | None = None
    cpus: Sequence[int] = ()


class NodeAgent:
    """Its methods are called once each, in their order. However it ends, the machine's settings come back."""

    def prepare(self, controlled_cores: int, profile: Chip | None) -> Survey:
        """Changes no setting. It controls fewer cores if this process may use fewer CPUs."""
        self._held, self._survey = contextlib.ExitStack(), Survey()
        try:
            self._prepare(controlled_cores, profile)
        except ChipError as error:
            self._survey.refusal = str(error)
        return self._survey

    def join(self, address: str, role: str, node: str, tiles: tuple[int, ...]) -> str:
        """Gives the address back once the conductor knows of this node, so that no core works unmetered."""
        survey = self._survey
        if survey.refusal:
            raise ChipError(survey.refusal)
        self._mailbox = self._held.enter_context(contextlib.closing(Mailbox.connect(address)))
        self._orders = iter(self._mailbox)
        self._mailbox.send(m.Hello(role, pid=os.getpid()))
        chip = Pickled(survey.chip) if survey.chip else None
        self._mailbox.send(m.AgentJoined(role, node, survey.machine, self._obstacle, tiles, chip))
        self._obey(next(self._orders))
        return address

    def serve(self) -> None:
        with self._held, contextlib.suppress(ConnectionError):
            for order in self._orders:
                self._obey(order)

    def _prepare(self, cores: int, profile: Chip | None) -> None:
        root, survey = system_root(), self._survey
        # Containers on one machine have names of their own, but share its kernel.
        survey.machine = read_or(root / "proc/sys/kernel/random/boot_id", socket.gethostname())
        host = load_chip("host", cores=min(cores, usable_count(root)) or None)
        chip, site = self._held.enter_context(
            prepared(profile if cores and profile else host, control=cores > 0)
        )
        site = site or Site([])
        self._station = self._held.enter_context(contextlib.closing(Station(site)))
        self._obstacle = None if site.sensors else find_sensors(root).obstacles[0].cause
        if cores:
            survey.chip, survey.cpus = chip, site.cpus

    def _obey(self, order: m.Message) -> None:
        match order:
            case m.Steer(mhz=mhz):
                self._station.steer(mhz)
            case m.Read():
                self._mailbox.send(m.Reading(order.steward, order.round, self._station.sense()))
