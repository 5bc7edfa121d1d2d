"""Drops provisional results."""

from __future__ import annotations

from snet.model.errors import Refusal
from snet.model.net import Net
from snet.model.patterns import Record
from snet.steps.functions import Where


class Finals(Where):
    """The planner knows that no provisional result gets past it."""


def finals() -> Net:
    """Keep only the final results of a window or fold that has `emit_every=` or `update_for=`.

    It must stand between such a step and any later step with state, which would otherwise count the same
    records again with each provisional result. Records that `late="emit"` has passed on are kept.
    """
    return Finals(_is_final, "finals")


def _is_final(record: Record) -> bool:
    if "final" not in record and not record.get("late"):
        raise Refusal(
            "needs the label 'final'. Put it straight after the step that has emit_every= or update_for=."
        )
    return bool(record.get("final", True))
