"""Says in words what a step's state is laid out by. Saved state fits only a step of the same layout."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

from snet.engine.graph import Graph
from snet.engine.keyed import Operator
from snet.model.keys import key_labels, keyed_name
from snet.model.net import Step
from snet.planner.fingerprint import plain_name
from snet.planner.plan import Plan
from snet.planner.region import Region
from snet.state.calendar_windows import CalendarWindow
from snet.state.cell import Cell
from snet.state.count_window import CountWindow
from snet.state.dedupe import DedupeWithin
from snet.state.expiring import Expiring
from snet.state.fixed_windows import FixedWindow
from snet.state.fold import Fold
from snet.state.join import Join
from snet.state.provisional_windows import ProvisionalWindow
from snet.state.sessions import SessionWindow
from snet.state.sides import TwoSided
from snet.state.silence import Silence
from snet.state.timed import Timed


class Layout(Struct):
    """Checkpoints hold it, so its words must stay as they are."""

    # What the state is filed under, and what messages call the step.
    name: str
    title: str
    facts: dict[str, str]
    # These may come and go.
    aggregates: list[str]


def layouts(plan: Plan) -> dict[int, Layout]:
    """By stage, for each step that has state."""
    found = {}
    for index, stage in enumerate(plan.stages):
        if (operator := stage.operator) and not operator.concurrency:
            facts = {"kind": operator.kind, **dict(_facts(operator))}
            facts["place"] = "inside a split" if stage.nodes[0] in plan.graph.replicated else "in no split"
            aggregates = operator.aggregates.settings() if hasattr(operator, "aggregates") else []
            found[index] = Layout(
                _name(operator), f"the {operator.kind} {plain_name(operator)!r}", facts, aggregates
            )
    return found


def differences(before: Layout, now: Layout) -> list[str]:
    return [
        f"its {fact} was {before.facts.get(fact, 'none')} and is now {now.facts.get(fact, 'none')}"
        for fact in before.facts | now.facts
        if before.facts.get(fact) != now.facts.get(fact)
    ]


def _name(operator: Operator) -> str:
    # A fold that has no name is called after its aggregates, and must stay itself when those change.
    if isinstance(operator, Fold) and operator.name == operator.usual_name:
        return keyed_name("fold", key_labels(operator.key) or None)
    return plain_name(operator)


def _facts(operator: Operator) -> Iterator[tuple[str, str]]:
    if isinstance(operator, TwoSided):
        for side in (operator.left, operator.right):
            yield f"key for {side.name!r}", _labels(side.key)
            if isinstance(operator, Join):
                yield f"reach after a record of {side.name!r}", _span(side.reach)
            yield f"choice for a lone record of {side.name!r}", "to emit it" if side.alone else "to drop it"
        yield "left source", repr(operator.left.name)
        return
    yield "key", _labels(operator.key)
    if isinstance(operator, Timed):
        yield "time", "the arrival" if operator.time is None else _labels(operator.time)
        yield "time unit", repr(operator.time_unit)
    if isinstance(operator, ProvisionalWindow):
        yield (
            "kind of provisional results",
            f"updates for {_span(operator.update_for)}" if operator.update_for else "early ones",
        )
    match operator:
        case CalendarWindow(calendar=calendar):
            months = calendar.months
            yield "size", f"{months * calendar.steps} months" if months else _span(operator.duration)
            yield "step", f"{months} months" if months else _span(operator.every)
            yield "origin", str(operator.scale.write(calendar.origin, "zoned datetime"))
            yield "zone", calendar.zone.key
        case FixedWindow():
            yield "size", _span(operator.duration)
            yield "step", _span(operator.every)
            yield (
                "origin",
                str(datetime.fromtimestamp(0, UTC) + timedelta(0, 0, operator.origin % operator.every)),
            )
        case SessionWindow():
            yield "gap", _span(operator.duration)
        case Expiring():
            yield "time to live", _span(operator.duration)
        case Silence() | DedupeWithin():
            yield "duration", _span(operator.duration)
        case CountWindow():
            yield "size", f"{operator.shape.size} records"
            yield "step", f"{operator.shape.every} records"
        case Region():
            yield "state", _state_in(operator.body)
            yield "number of splits around it", str(operator.splits)


def _state_in(graph: Graph) -> str:
    return f"[{', '.join(_words(graph.nodes[node].step) for node in graph.with_state())}]"


def _words(step: Step) -> str:
    if isinstance(body := getattr(step, "body", None), Graph):
        return f"a loop with {_state_in(body)}"
    if isinstance(step, Cell):
        return f"a cell of {' and '.join('{' + ', '.join(sorted(p.labels)) + '}' for p in step.patterns)}"
    if step.is_router:
        return f"replicas ({step.name})"
    return f"a {step.kind} by {_labels(getattr(step, 'key', None))}"


def _labels(key: Any) -> str:
    return (
        "none"
        if key is None
        else "a function"
        if callable(key)
        else repr(key if isinstance(key, str) else tuple(key))
    )


def _span(microseconds: int) -> str:
    whole, fraction = divmod(microseconds, 1_000_000)
    return f"{whole}.{fraction:06}".rstrip("0").rstrip(".") + " s"
