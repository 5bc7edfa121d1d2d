"""Decides which node of a cluster plays each island of a chip."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from hwmodel import Chip


class Layout:
    """An island is never split, and stays on its node for as long as that lives."""

    def __init__(self) -> None:
        self._homes: dict[int, str] = {}

    def vacate(self, node: str) -> None:
        self._homes = {island: home for island, home in self._homes.items() if home != node}

    def fill(self, chip: Chip, cpus: Mapping[str, int]) -> dict[str, list[int]]:
        """Give vacant islands to the nodes with most room, the earliest in a tie. Returns their new cores.

        A core of the host is a CPU, and stays vacant if there is none. Emulated cores share CPUs.
        """
        load: Counter[str] = Counter()
        for island, node in self._homes.items():
            load[node] += len(_cores_of(chip, island))
        placed: dict[str, list[int]] = {}
        for island in range(len(chip.islands)):
            if island in self._homes:
                continue
            cores = _cores_of(chip, island)
            nodes = [node for node in cpus if chip.emulated or load[node] + len(cores) <= cpus[node]]
            if nodes:
                node = min(nodes, key=lambda node: (load[node] / cpus[node], -cpus[node]))
                self._homes[island] = node
                load[node] += len(cores)
                placed.setdefault(node, []).extend(cores)
        return placed


def _cores_of(chip: Chip, island: int) -> list[int]:
    return [core for tile in chip.islands[island].tiles for core in chip.tiles[tile].cores]
