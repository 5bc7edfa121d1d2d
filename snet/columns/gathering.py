"""A machine in which records wait for each other at the steps that take many at once."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice, repeat
from typing import TYPE_CHECKING, cast

from snet.engine.codegen import Code, Entry, Place
from snet.engine.graph import Graph
from snet.engine.machine import Context, Grouped, Machine, Run, runs_of
from snet.model.patterns import Record

if TYPE_CHECKING:
    from snet.columns.box import ColumnBox


class GatheringMachine(Machine):
    """Records leave the compiled code at such a step, and go back on the stack in order once it has run.

    This changes the order of the work but not of its results, so it suits only nodes without state.
    """

    def __init__(self, graph: Graph, context: Context, runs: Callable[[int], bool], nodes: list[int]) -> None:
        self._boxes = {node: cast("ColumnBox", graph.nodes[node].step) for node in nodes}
        super().__init__(
            graph, context, lambda node: node not in self._boxes and runs(node), marks_places=True
        )
        self._calls = {node: box.calls(Code(self, node)) for node, box in self._boxes.items()}
        self._groups = {node: box.group for node, box in self._boxes.items() if box.group}

    def run(
        self, stack: list[Entry], out: list[Record], places: list[Place], *, until_several: bool = False
    ) -> None:
        # Sharing work as soon as there is some would break up the groups.
        until_several = until_several and not self._groups
        while stack:
            runs = self._advance(stack, until_several)
            if waiting := [node for node, _, _ in runs if node in self._boxes]:
                # Upstream first, so that branches which meet again fill the later step together.
                runs = self._apply(max(waiting), runs)
            done = next((n for n, run in enumerate(runs) if self._stays(run[0])), len(runs))
            for node, path, records in runs[:done]:
                out += records
                places += repeat((node, path), len(records))
            stack += [(node, path, iter(records)) for node, path, records in reversed(runs[done:])]
            if self._is_late() or (until_several and not waiting):
                return

    def _advance(self, stack: list[Entry], until_several: bool) -> list[Run]:
        """Run the other steps: until the deadline, or beyond it for as long as a group may wait to fill."""
        out: list[Record] = []
        places: list[Place] = []
        clock = self.context.clock
        began = clock()
        super().run(stack, out, places, until_several=until_several)
        for node, (size, wait) in self._groups.items():
            seen = 0
            while stack and clock() < began + wait:
                size -= sum(place[0] == node for place in places[seen:])
                seen = len(places)
                if size <= 0:
                    return runs_of(places, out)
                super().run(stack, out, places)
        return runs_of(places, out)

    def _apply(self, node: int, runs: list[Run]) -> list[Run]:
        """Take the records that wait at `node` through it. Groups that there is no time for stay there."""
        box, [target] = self._boxes[node], self.graph.nodes[node].targets
        waiting = [record for at, _, records in runs if at == node for record in records]
        size = box.group[0] if box.group else len(waiting)
        results: list[Record | None] = []
        began = self.context.clock()
        while len(results) < len(waiting) and not (results and self._is_late()):
            group = waiting[len(results) : len(results) + size]
            if charge := self.context.charge:
                for record in group:
                    charge(box, record)
            results += self._calls[node].on_records(group)
        if box.group:
            self.context.grouped.append(Grouped(node, size, len(results), self.context.clock() - began))
        remaining = iter(results)
        after: list[Run] = []
        for at, path, records in runs:
            if at == node:
                answered = list(islice(remaining, len(records)))
                after.append((target, path, [record for record in answered if record is not None]))
                records = records[len(answered) :]
            after.append((at, path, records))
        return [run for run in after if run[2]]

    def _stays(self, node: int) -> bool:
        return node in self._boxes or self.runs(node)

    def _is_late(self) -> bool:
        return self.context.clock() > self.context.deadline
