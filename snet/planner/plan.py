"""Cuts a graph into stages, the units that the scheduler hands to cores."""

from __future__ import annotations

from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING

from msgspec import Struct, field

from snet.columns.gathering import GatheringMachine
from snet.engine.graph import EXIT
from snet.engine.keyed import Operator
from snet.engine.machine import Context, Machine
from snet.model.allotment import Allotment
from snet.model.labels import ALL, NONE, Labels
from snet.model.net import Net, _not_a_net
from snet.planner.provisional import require_final_input
from snet.planner.wiring import wire

if TYPE_CHECKING:
    from snet.state.combiner import Combiner


class Stage(Struct):
    """Either any number of stateless nodes, or one operator."""

    nodes: list[int] = field(default_factory=list)
    operator: Operator | None = None
    # Of a box that only some cores have, and which is therefore the stage's only node.
    allotment: Allotment | None = None


class Plan:
    """Stages in the order of flow. The first, the last, and the one after each operator are stateless.

    Fused, the graph is cut only around state and around boxes with an allotment.
    With `fuse=False` every box is a stage.
    """

    def __init__(self, net: Net, *, fuse: bool = True) -> None:
        if not isinstance(net, Net):
            raise _not_a_net(net)
        self.net = net
        self.graph = wire(net)
        require_final_input(self.graph)
        self.stages = [Stage()]
        self.stage_of: dict[int, int] = {}
        self._fuse = fuse
        for node in range(len(self.graph.nodes) - 1, EXIT, -1):
            step = self.graph.nodes[node].step
            if step.is_router:
                continue
            if isinstance(step, Operator):
                self.stages.append(Stage(operator=step))
            elif step.allotment:
                self.stages.append(Stage(allotment=step.allotment))
                self._fuse = False
            elif self.stages[-1].nodes and (self.stages[-1].allotment or not fuse):
                self.stages.append(Stage())
            self.stages[-1].nodes.append(node)
            self.stage_of[node] = len(self.stages) - 1
            if isinstance(step, Operator):
                self.stages.append(Stage())
        # A record that has left the net is at the stage after the last.
        self.stage_of[EXIT] = len(self.stages)

    @property
    def has_aggregates(self) -> bool:
        """Whether it has a fold or window. Other programs need not load the code for those."""
        return any(hasattr(stage.operator, "aggregates") for stage in self.stages)

    @property
    def begins_with_combining(self) -> bool:
        """Whether the first state is a fold or window whose records never leave the core that made them."""
        if not self.has_aggregates:
            return False
        first = next(stage.operator for stage in self.stages if stage.operator)
        from snet.state.windowing import Window

        if isinstance(first, Window):
            return first.combines and first.rules.lateness is None
        from snet.state.fold import Fold

        return isinstance(first, Fold) and first.combines

    @cached_property
    def needed(self) -> list[Labels]:
        """By node: the labels of the records that enter it which can make a difference to the results."""
        needed = [ALL] * len(self.graph.nodes)
        # A star's way back leads to a node that has not had its turn, and so counts as needing all.
        for number, node in enumerate(self.graph.nodes[1:], 1):
            needed[number] = node.step.needed_labels(reduce(or_, map(needed.__getitem__, node.targets), NONE))
        return needed

    def name(self, stage: int) -> str:
        names = [self.graph.nodes[node].step.name for node in self.stages[stage].nodes]
        return " >> ".join(names if len(names) <= 4 else [*names[:3], "...", names[-1]]) or "route"

    def successors(self, stage: int) -> set[int]:
        """The stages that take this one's output."""
        if self.stages[stage].operator:
            return {stage + 1}
        feeding = self.stages[stage - 1].nodes if self.stages[stage - 1].operator else []
        open_nodes = [self.graph.entry] if stage == 0 else []
        open_nodes += [
            t for node in self.stages[stage].nodes + feeding for t in self.graph.nodes[node].targets
        ]
        seen: set[int] = set()
        while open_nodes:
            node = open_nodes.pop()
            if node not in seen:
                seen.add(node)
                if node not in self.stage_of:
                    open_nodes += self.graph.nodes[node].targets
        return {self.stage_of[node] for node in seen if node in self.stage_of} - {stage}

    def machine(self, stage: int, context: Context, combiner: Combiner | None = None) -> Machine:
        """What runs a stateless stage: its own nodes, and every router that it meets.

        `combiner` is that of a fold which is the next stage. Where it can, the machine fills that itself.
        """
        only_exits = stage == len(self.stages) - 1 and (self._fuse or stage == 0)

        def runs(node: int) -> bool:
            return self.stage_of.get(node, stage) == stage

        if gathering := [node for node in self.stages[stage].nodes if self.graph.nodes[node].step.gathers]:
            return GatheringMachine(self.graph, context, runs, gathering)
        machine = Machine(self.graph, context, runs, marks_places=not only_exits)
        if combiner is not None and not context.charge:
            [fold] = self.stages[stage + 1].nodes
            if fold not in self.graph.replicated:
                machine.combiners[fold] = combiner
        return machine
