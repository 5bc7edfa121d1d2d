"""Draws a plan as Mermaid or DOT: its nodes, grouped by the stage that runs them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Literal

from snet.engine.graph import EXIT, Graph
from snet.engine.routers import Choice
from snet.model.net import Step
from snet.planner.loop import AfterLoop, Loop
from snet.planner.plan import Plan
from snet.planner.region import Region
from snet.steps.to import To

Look = Literal["end", "router", "state", "step"]

_MERMAID_BRACKETS = {"end": ("([", "])"), "router": ("{{", "}}"), "state": ("[(", ")]"), "step": ("[", "]")}
_MERMAID_UNSAFE = re.compile(r"[^\w .,=+{}()\[\]|!?/-]")
_ENTITIES = {"<": "lt", ">": "gt", '"': "quot", "&": "amp"}
_DOT_SHAPES = {"end": "oval", "router": "hexagon", "state": "cylinder", "step": "box"}
_WAYS = {"star": ("leaves", "stays"), "branch": ("yes", "no")}


@dataclass
class _Group:
    label: str
    nodes: list[tuple[str, Look, str]] = field(default_factory=list)


class _Drawing:
    """Only names made here identify nodes and groups; a program's text appears in labels alone."""

    def __init__(self, plan: Plan) -> None:
        self.top = _Group("")
        self.stages: dict[str, _Group] = {}
        self.edges: list[tuple[str, str, str]] = []
        self._numbers = count()
        start, end = self._node(self.top, "end", "input"), self._node(self.top, "end", "output")
        self._sinks: dict[str, str] = {}
        homes: dict[int, _Group] = {}
        for stage in plan.stages:
            if stage.nodes:
                label = f"stage {len(self.stages) + 1}" + (" (keeps state)" if stage.operator else "")
                homes |= dict.fromkeys(stage.nodes, self.stages.setdefault(self._name(), _Group(label)))
        self.edges.insert(0, (start, self._draw(plan.graph, self.top, homes, end), ""))
        if self._sinks and not any(edge[1] == end for edge in self.edges):
            self.top.nodes.remove((end, "end", "output"))

    def _name(self) -> str:
        return f"n{next(self._numbers)}"

    def _node(self, group: _Group, look: Look, label: str) -> str:
        name = self._name()
        group.nodes.append((name, look, label))
        return name

    def _draw(self, graph: Graph, group: _Group, homes: dict[int, _Group], end: str) -> str:
        """Draw `graph` with its output going to `end`, and return its entry."""
        entries = {EXIT: end}
        # Targets come before their sources, except those of a star's test, whose edges can wait.
        for number, node in enumerate(graph.nodes[1:], start=1):
            step, home = node.step, homes.get(number, group)
            if step.kind == "replica" or isinstance(step, AfterLoop):
                entries[number] = entries[node.targets[0]]
            elif isinstance(step, To):
                if step.name not in self._sinks:
                    self._sinks[step.name] = self._node(self.top, "end", step.name)
                entries[number] = self._sinks[step.name]
            elif isinstance(step, Region):
                entries[number] = self._draw(step.body, home, {}, entries[node.targets[0]])
            elif isinstance(step, Loop):
                test = self._node(home, "router", step.name)
                entries[number] = self._draw(step.body, home, {}, test)
                self.edges += [(test, entries[number], "again"), (test, entries[node.targets[0]], "leaves")]
            else:
                entries[number] = self._node(home, _look(step), step.name)
        for number, node in enumerate(graph.nodes[1:], start=1):
            if node.step.kind != "replica" and not isinstance(node.step, AfterLoop | Region | Loop | To):
                ways = _WAYS[node.step.kind] if isinstance(node.step, Choice) else [""] * len(node.targets)
                self.edges += [
                    (entries[number], entries[to], way) for to, way in zip(node.targets, ways, strict=True)
                ]
        return entries[graph.entry]


def _look(step: Step) -> Look:
    return "router" if step.is_router else "state" if step.has_state and not step.starts else "step"


def mermaid(plan: Plan) -> str:
    def text(label: str) -> str:
        return '"' + _MERMAID_UNSAFE.sub(lambda m: f"#{_ENTITIES.get(m[0], ord(m[0]))};", label) + '"'

    def nodes(group: _Group, indent: str) -> Iterator[str]:
        for name, look, label in reversed(group.nodes):
            yield f"{indent}{name}{text(label).join(_MERMAID_BRACKETS[look])}"

    drawing = _Drawing(plan)
    lines = ["flowchart LR", *nodes(drawing.top, "  ")]
    for name, group in drawing.stages.items():
        lines += [f"  subgraph {name}[{text(group.label)}]", *nodes(group, "    "), "  end"]
    lines += [f"  {start} -->{way and f'|{way}|'} {end}" for start, end, way in drawing.edges]
    return "\n".join(lines) + "\n"


def dot(plan: Plan) -> str:
    def text(label: str) -> str:
        plain = "".join(character if character.isprintable() else " " for character in label)
        return '"' + plain.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'

    def nodes(group: _Group, indent: str) -> Iterator[str]:
        for name, look, label in reversed(group.nodes):
            yield f"{indent}{name} [shape={_DOT_SHAPES[look]}, label={text(label)}];"

    drawing = _Drawing(plan)
    lines = ["digraph net {", "  rankdir=LR;", *nodes(drawing.top, "  ")]
    for name, group in drawing.stages.items():
        lines += [f"  subgraph cluster_{name} {{", f"    label={text(group.label)};"]
        lines += [*nodes(group, "    "), "  }"]
    lines += [f"  {start} -> {end}{way and f' [label={way}]'};" for start, end, way in drawing.edges]
    return "\n".join([*lines, "}"]) + "\n"
