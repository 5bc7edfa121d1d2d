"""Refuses a net in which a step with state could count provisional results."""

from __future__ import annotations

from snet.engine.graph import Graph
from snet.model.errors import ProgramError


def require_final_input(graph: Graph) -> None:
    if sum(node.step.has_state for node in graph.nodes) < 2:
        return
    from snet.state.fold import RunningFold
    from snet.state.provisional_windows import ProvisionalWindow
    from snet.steps.finals import Finals

    ends = {number for number, node in enumerate(graph.nodes) if isinstance(node.step, Finals)}
    for node in graph.nodes:
        if not isinstance(node.step, RunningFold | ProvisionalWindow):
            continue
        for number in sorted(graph.reached(node.targets, ends), reverse=True):
            later = graph.nodes[number].step
            if later.has_state and not (later.is_router or later.concurrency):
                raise ProgramError(
                    f"{later.title} would count records more than once, because {node.step.title} emits its "
                    "totals again and again (emit_every= or update_for=). Put snet.finals() between the two. "
                    "To keep the provisional results as well, give them a branch of their own with snet.tee."
                )
