"""Decides which node runs each core of a chip."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from hwmodel import Chip, load_chip
from hwmodel.linux.chip import side_by_side


class Offer(NamedTuple):
    cpus: int
    # Of a node whose frequencies are set: its cores as a chip.
    make: Chip | None = None


@dataclass
class Slot:
    """Cores that stay together: an island, or a whole machine of some `make`."""

    cores: list[int]
    tiles: tuple[int, ...]
    make: Chip | None = None
    node: str | None = None


class Placement:
    """A slot stays on its node for as long as that lives. A vacant one goes to the node with most room.

    Slots are never given up or renumbered. Without a `chip` to begin with, the nodes' makes add up to one.
    """

    chip: Chip

    def __init__(self, chip: Chip | None = None) -> None:
        self._slots: list[Slot] = []
        if chip:
            self._add_islands(chip)

    @property
    def vacant(self) -> list[Slot]:
        return [slot for slot in self._slots if slot.node is None]

    def cores_on(self, node: str) -> int:
        return sum(len(slot.cores) for slot in self._slots if slot.node == node)

    def vacate(self, node: str) -> None:
        for slot in self._slots:
            if slot.node == node:
                slot.node = None

    def fill(self, offers: Mapping[str, Offer], *, grows: bool = False) -> dict[str, list[Slot]]:
        """The slots that each node gains. If the chip `grows`, it gets slots for all that is on offer."""
        if grows:
            self._grow(offers)
        load: Counter[str | None] = Counter()
        for slot in self._slots:
            load[slot.node] += len(slot.cores)
        gained: dict[str, list[Slot]] = {}
        for slot in self.vacant:
            if fitting := [node for node in offers if self._fits(slot, offers[node], load[node])]:
                node = min(fitting, key=lambda node: (load[node] / offers[node].cpus, -offers[node].cpus))
                slot.node = node
                load[node] += len(slot.cores)
                gained.setdefault(node, []).append(slot)
        return gained

    def _fits(self, slot: Slot, offer: Offer, load: int) -> bool:
        if slot.make:
            return offer.make == slot.make and not load
        # A core of the host is a CPU. Emulated cores share CPUs.
        return self.chip.emulated or load + len(slot.cores) <= offer.cpus

    def _grow(self, offers: Mapping[str, Offer]) -> None:
        spare = [slot.make for slot in self.vacant]
        for offer in offers.values():
            if offer.make and offer.make in spare:
                spare.remove(offer.make)
            elif offer.make:
                self._add_machine(offer.make)
        if (cpus := sum(offer.cpus for offer in offers.values() if not offer.make)) > self.chip.cores:
            self._add_islands(load_chip("host", cluster_cpus=cpus))

    def _add_machine(self, make: Chip) -> None:
        core, tile = (self.chip.cores, len(self.chip.tiles)) if self._slots else (0, 0)
        self.chip = chip = side_by_side([self.chip, make] if self._slots else [make])
        self._slots.append(Slot(list(range(core, chip.cores)), tuple(range(tile, len(chip.tiles))), make))

    def _add_islands(self, chip: Chip) -> None:
        self.chip = chip
        for island in chip.islands[len(self._slots) :]:
            cores = [core for tile in island.tiles for core in chip.tiles[tile].cores]
            self._slots.append(Slot(cores, island.tiles))


def cores_of(slots: list[Slot]) -> list[int]:
    return [core for slot in slots for core in slot.cores]
