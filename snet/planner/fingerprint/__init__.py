"""Tells whether a program is the one whose state was saved, and if not, what has changed."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from snet.engine.graph import Graph
from snet.model.net import Identity, Named, Net, Serial, Step
from snet.planner.fingerprint.parts import Parts, Reading, is_same, parts_of
from snet.planner.plan import Plan

# By step, such as "box 'check'": a digest of each part, such as "the value 'LIMITS'". Checkpoints hold it.
Fingerprint = dict[str, Parts]

_PROGRAM, _ORDER = "program", "the order of the steps"
_MOST_NAMED = 3

# The attributes of steps and combinators that decide their results, in the user's words. Those that only
# tune them, such as retries or the allowed lateness, may change between runs.
_DEFINING = {
    "code": "the function",
    "function": "the function",
    "_initial": "the initial state",
    "key": "the key",
    "time": "the time",
    "test": "the test",
    "exits": "the pattern",
    "again": "the pattern",
    "patterns": "the pattern",
    "required": "the list of inputs",
    "inputs": "the list of inputs",
    "outputs": "the list of outputs",
    "drop": "the list of labels to drop",
    "types": "the list of types",
}


def fingerprint(plan: Plan, source_functions: Iterable[Any] = ()) -> Fingerprint:
    """Covers the user's functions and classes in any of their own modules, and the values that those use."""
    nets = _numbered((_title(net), net) for net in _nets(plan.net))
    roots = {title: _defining(net) for title, net in nets.items()}
    roots[_PROGRAM] = {_ORDER: Reading([_layout(plan.net)])}
    if functions := list(source_functions):
        roots["source"] = {"the function": Reading(functions)}
    return parts_of(roots)


def changes(before: Fingerprint, now: Fingerprint) -> list[str]:
    """What differs, in phrases that can follow one another in an error. Empty for the same program."""
    found = [f"the {step} is gone" for step in before if step not in now]
    found += [f"the {step} is new" for step in now if step not in before]
    steps_by_change: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for step, parts in now.items():
        if step in before and not (step == _PROGRAM and found):
            for change in _changed_parts(before[step], parts):
                steps_by_change[change].append(step)
    for (part, fate), steps in steps_by_change.items():
        more = f" and {len(steps) - _MOST_NAMED} more" if len(steps) > _MOST_NAMED else ""
        where = "" if part == _ORDER else f" in the {' and the '.join(steps[:_MOST_NAMED])}{more}"
        found.append(f"{part}{where} {fate}")
    return found


def renamed(program: Fingerprint, titles: Mapping[str, str]) -> Fingerprint:
    """With new titles for old ones, each as in "the box 'check'"."""
    return {titles.get(f"the {step}", step).removeprefix("the "): parts for step, parts in program.items()}


def digest_of(value: Any) -> str:
    """Of plain data, whatever the order of its sets and the addresses of its objects."""
    return parts_of({"": {"": Reading([value])}})[""][""].split()[0]


def step_names(plan: Plan) -> dict[str, Step]:
    """Every step but the routers, in the order of flow. A name does not depend on files or lines."""
    return _numbered((plain_name(step), step) for step in _steps(plan.graph) if not step.is_router)


def _changed_parts(before: Parts, now: Parts) -> list[tuple[str, str]]:
    changed = [
        (part, "has changed") for part in now if part in before and not is_same(before[part], now[part])
    ]
    # Parts mostly come and go because other code has changed, which says more.
    return changed or [
        *((part, "is gone") for part in before if part not in now),
        *((part, "is new") for part in now if part not in before),
    ]


def _defining(net: Net) -> dict[str, Reading]:
    step = getattr(net, "_box", None) or getattr(net, "step", None)
    attributes = vars(step) | vars(net) if isinstance(step, Step) else vars(net)
    parts: defaultdict[str, list[Any]] = defaultdict(list)
    for name, words in _DEFINING.items():
        if attributes.get(name) is not None:
            parts[words].append(attributes[name])
    for name, aggregate in getattr(attributes.get("aggregates"), "named", {}).items():
        parts[f"the aggregate {name!r}"] = [aggregate]
    if any(arguments := attributes.get("_arguments", ())):
        parts["an argument"] = [partial(attributes["code"], *arguments[0], **arguments[1])]
    if isinstance(net, Step):
        parts["an option"] = [net.settings()]
    rest = [
        value
        for name, value in attributes.items()
        if name not in (*_DEFINING, "_arguments", "aggregates", "parts", "body", "_original")
        and value is not step
    ]
    return {words: Reading(values) for words, values in parts.items()} | {
        "a function": Reading(rest, only_code=True)
    }


def _nets(net: Net) -> Iterator[Net]:
    if not isinstance(net, Serial | Identity):
        yield net
    for part in net.parts:
        yield from _nets(part)


def _layout(net: Net) -> Any:
    if isinstance(net, Named):
        return _layout(net.body)
    return [net.name, *map(_layout, net.parts)] if net.parts else _title(net)


def _title(net: Net) -> str:
    if isinstance(net, Step | Named):
        return f"{getattr(net, 'kind', 'net')} {plain_name(net)!r}"
    return net.name


def plain_name(net: Net) -> str:
    return re.sub(r"lambda at .+?:\d+", "lambda", net.name)


def _numbered(named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    counts = Counter[str]()
    numbered = {}
    for name, value in named:
        counts[name] += 1
        numbered[name if counts[name] == 1 else f"{name} #{counts[name]}"] = value
    return numbered


def _steps(graph: Graph) -> Iterator[Step]:
    for node in reversed(graph.nodes):
        yield node.step
        if isinstance(body := getattr(node.step, "body", None), Graph):
            yield from _steps(body)
