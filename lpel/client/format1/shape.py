"""The text by which format 1 told whether a program's state was laid out like the saved one."""

from __future__ import annotations

from snet.model.keys import key_labels
from snet.model.net import Step
from snet.planner.plan import Plan


def shape_of(plan: Plan) -> str:
    stages = enumerate(plan.stages)
    return "; ".join(f"{n}: {_describe(stage.operator)}" for n, stage in stages if stage.operator)


def _describe(step: Step) -> str:
    if body := getattr(step, "body", None):
        steps = ((n, node.step) for n, node in enumerate(body.nodes) if not node.step.is_router)
        return f"({', '.join(f'{n} {_describe(inner)}' for n, inner in steps if inner.has_state)})"
    key = ", ".join(key_labels(getattr(step, "key", None)))
    settings = "" if step.settings() is None else f" {step.settings()}"
    return step.kind + (f" by {key}" if key else "") + settings
