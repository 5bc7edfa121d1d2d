"""Keeps a block in columns for as far into the net as its steps allow."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING

from snet.engine.codegen import Code
from snet.engine.graph import EXIT
from snet.engine.machine import Machine
from snet.planner.plan import Plan
from snet.state.fold import Fold
from snet.state.windowing import Window
from snet.steps.explode import Explode

if TYPE_CHECKING:
    from snet.columns.table import Batch, Table


class LeadingSteps:
    """The steps at the entry of a net that can take a table: column boxes, `explode` and S-Net's filters."""

    def __init__(self, plan: Plan, machine: Machine, *, sink_takes_tables: bool) -> None:
        self._graph = graph = plan.graph
        self._steps: dict[int, Callable[[Table], Batch | None]] = {}
        node = graph.entry
        while plan.stage_of.get(node) == 0 and (step := _on_tables(machine, node)):
            self._steps[node] = step
            [node] = graph.nodes[node].targets
        last = graph.nodes[node].step
        ends_well = sink_takes_tables if node == EXIT else isinstance(last, Fold) and last.takes_tables
        # No file gives the lists that `explode` needs.
        self._may_want_tables = not self._explodes(graph.entry)
        self._needs_no_records = bool(self._steps) or ends_well
        self._window = plan.stages[plan.stage_of[node]].operator if isinstance(last, Window) else None

    @property
    def want_tables(self) -> bool:
        is_for_window = isinstance(self._window, Window) and self._window.wants_tables
        return self._may_want_tables and (self._needs_no_records or is_for_window)

    def run(self, table: Table) -> tuple[int, Batch]:
        """What `table` has become, and the node that it has reached."""
        node = self._graph.entry
        batch: Batch = table
        while node in self._steps and not isinstance(batch, list):
            if (result := self._steps[node](batch)) is None:
                break
            batch, [node] = result, self._graph.nodes[node].targets
            if not isinstance(batch, list) and not self._explodes(node):
                batch = batch.without_nested_arrays()
        return node, batch

    def _explodes(self, node: int) -> bool:
        return isinstance(self._graph.nodes[node].step, Explode)


def _on_tables(machine: Machine, node: int) -> Callable[[Table], Batch | None] | None:
    step = machine.graph.nodes[node].step
    # A grouped box is slow enough to need the machine, which stops between groups when time is up.
    if step.gathers and not step.group:
        return step.calls(Code(machine, node)).on_table  # type: ignore[attr-defined,no-any-return]
    if isinstance(step, Explode):
        return methodcaller("exploded", step.label)
    return partial(_filtered, step) if step.kind == "filter" else None


def _filtered(step: object, table: Table) -> Batch | None:
    from snet.lang.column_filters import filtered

    return filtered(step, table)  # type: ignore[arg-type]
