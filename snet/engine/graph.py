"""A net as one static graph. Replicas are not nodes: they are told apart by a record's path."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from snet.model.net import Step

EXIT = 0


class Node(Struct):
    step: Step
    targets: tuple[int, ...]


class Graph:
    """Nodes are numbered against the flow, so apart from a star's way back, targets have lower numbers."""

    def __init__(self, nodes: list[Node], entry: int, starts: list[int], replicated: set[int]) -> None:
        self.nodes = nodes
        self.entry = entry
        # Where to put a `Start` record when this graph's instance is made.
        self.starts = starts
        # The nodes inside a split.
        self.replicated = replicated
        self.has_tee = any(node.step.kind == "tee" for node in nodes)
        self.sources = Counter(target for node in nodes for target in node.targets)

    def reached(self, starts: Iterable[int], ends: set[int]) -> set[int]:
        """The nodes that records can get to from `starts`, going no further than `ends`."""
        reached: set[int] = set()
        open_nodes = list(starts)
        while open_nodes:
            if (node := open_nodes.pop()) not in reached:
                reached.add(node)
                open_nodes += () if node in ends else self.nodes[node].targets
        return reached

    def with_state(self) -> list[int]:
        """The nodes that have state, in the order of flow."""
        return [node for node in range(len(self.nodes) - 1, EXIT, -1) if self.nodes[node].step.has_state]

    def state_name(self, node: int) -> str:
        """What the names of its stores begin with. Steps without state may come and go, and it stays."""
        return f"{self.with_state().index(node) + 1}/"
