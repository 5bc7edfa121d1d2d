"""Works out which timed steps take the results of which, and gives each its rules for one job."""

from __future__ import annotations

from collections import defaultdict

from snet.planner.plan import Plan
from snet.state.partitions import Input
from snet.state.timed import Timed

# Stands for the job's source among the stages that records can come from.
_SOURCE = -1


def use_input(plan: Plan, input: Input) -> None:
    """The stages get copies of their operators, because one step may stand in several places and jobs."""
    graph, stage_of = plan.graph, plan.stage_of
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
    for stage, operator in bound.items():
        plan.stages[stage].operator = operator
        for earlier in operator.rules.follows:
            bound[earlier].is_followed = True
