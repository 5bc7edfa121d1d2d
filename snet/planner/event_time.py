"""Works out which timed steps take the results of which, and gives each its rules for one job."""

from __future__ import annotations

import inspect
from collections import Counter, defaultdict

from msgspec.structs import replace

from snet.engine.graph import Graph
from snet.engine.routers import Copy
from snet.model.net import Step
from snet.planner.plan import Plan
from snet.state.partitions import Input
from snet.steps.box import Box
from snet.steps.explode import Explode
from snet.steps.functions import FlatMap

# Stands for the job's source among the stages that records can come from.
_SOURCE = -1


def use_input(plan: Plan, input: Input) -> None:
    """The stages get copies of their operators, because one step may stand in several places and jobs."""
    if not any(stage.operator for stage in plan.stages):
        return
    graph, stage_of = plan.graph, plan.stage_of
    from snet.state.timed import Timed

    steps = {n: node.step for n, node in enumerate(graph.nodes) if isinstance(node.step, Timed)}
    holders = {node for node, step in steps.items() if step.holds_results}
    fed_by: dict[int, set[int]] = defaultdict(set)
    for node in graph.reached([graph.entry, *graph.starts], holders) if steps else ():
        fed_by[node].add(_SOURCE)
    after_timed: set[int] = set()
    for node in steps:
        reached = graph.reached(graph.nodes[node].targets, holders)
        after_timed |= reached
        for later in reached if node in holders else ():
            fed_by[later].add(stage_of[node])
    bound = {
        stage_of[node]: step.in_job(
            input,
            stage_of[node],
            tuple(sorted(fed_by[node] - {_SOURCE})),
            is_after_timed=node in after_timed,
            is_direct=_SOURCE in fed_by[node],
        )
        for node, step in steps.items()
    }
    for node in steps.keys() & _reached_by_copies(graph, holders) if steps else ():
        operator = bound[stage_of[node]]
        # Results of an earlier timed step are held back by that step's watermark.
        operator.rules = replace(operator.rules, has_copies=not operator.rules.follows)
    for stage, operator in bound.items():
        plan.stages[stage].operator = operator
        for earlier in operator.rules.follows:
            bound[earlier].is_followed = True


def _reached_by_copies(graph: Graph, ends: set[int]) -> set[int]:
    """The nodes that may get several records for one input record, as far as the program shows."""
    found: set[int] = set()
    for node in graph.nodes:
        if isinstance(node.step, Copy):
            branches = Counter(later for target in node.targets for later in graph.reached([target], ends))
            found.update(later for later, count in branches.items() if count > 1)
        elif _gives_several(node.step):
            found |= graph.reached(node.targets, ends)
    return found


def _gives_several(step: Step) -> bool:
    if isinstance(step, Box):
        return inspect.isgeneratorfunction(step.code.__call__ if inspect.isclass(step.code) else step.code)
    return isinstance(step, Explode | FlatMap)
