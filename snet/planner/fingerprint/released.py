"""Tells whether a program is the one whose state was saved."""

from __future__ import annotations

import functools
import hashlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

from snet.engine.graph import Graph
from snet.model.keys import key_labels
from snet.model.net import Step
from snet.planner.plan import Plan
from snet.planner.region import Region
from snet.steps.box import Box

_PLAIN = (str, bytes, int, float, bool, type(None))
_MAX_DEPTH = 6


def shape_of(plan: Plan) -> str:
    """The nodes with state, in words. Saved state can only be loaded into a program of the same shape."""
    return "; ".join(
        f"{n}: {_describe(stage.operator)}" for n, stage in enumerate(plan.stages) if stage.operator
    )


def code_of(plan: Plan) -> str:
    """Changes with the steps and their order, with the text of their functions, and with the plain values
    that those use. What a function calls, other than functions of its own file, is not looked into."""
    words = [
        (step.kind, _without_line(step.name), sorted(set(_users_parts(step, 0))))
        for step in _steps(plan.graph)
    ]
    return hashlib.sha256(repr(words).encode()).hexdigest()


def source_text(code: Any, depth: int = 0) -> str:
    if isinstance(code, functools.partial):
        given = [*_users_parts([code.args, code.keywords], depth), *_plain(code.args, code.keywords)]
        return source_text(code.func, depth) + repr(given)
    try:
        text = inspect.getsource(code)
    except (OSError, TypeError):
        text = getattr(code, "__qualname__", type(code).__qualname__)
        if inspect.isfunction(code):
            constants = [value for value in code.__code__.co_consts if isinstance(value, _PLAIN)]
            text += repr((code.__code__.co_code, code.__code__.co_names, constants))
    if inspect.isfunction(code) and depth < _MAX_DEPTH:
        text += "".join(_plain(code.__defaults__ or (), code.__kwdefaults__ or {}))
        used = inspect.getclosurevars(code)
        for name, value in sorted({**used.globals, **used.nonlocals}.items()):
            if isinstance(value, _PLAIN):
                text += f"{name}={value!r}"
            elif inspect.isfunction(value) and value.__globals__ is code.__globals__ and value is not code:
                text += source_text(value, depth + 2)
    return text


def _describe(step: Step) -> str:
    if body := getattr(step, "body", None):
        inner = [f"{n} {_describe(node.step)}" for n, node in enumerate(body.nodes) if node.step.has_state]
        return f"({', '.join(inner)})"
    key = ", ".join(key_labels(getattr(step, "key", None)))
    return (
        step.kind + (f" by {key}" if key else "") + ("" if step.settings() is None else f" {step.settings()}")
    )


def _steps(graph: Graph) -> Iterator[Step]:
    for node in reversed(graph.nodes):
        if isinstance(body := getattr(node.step, "body", None), Graph):
            yield from _steps(body)
        if not isinstance(node.step, Region):
            yield node.step


def _users_parts(value: Any, depth: int) -> Iterator[str]:
    """The text of the user's functions and classes within one of our objects, and the arguments of boxes."""
    module = getattr(value, "__module__", None) or ""
    if depth > _MAX_DEPTH or isinstance(value, Graph):
        return
    if isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _users_parts(member, depth + 1)
    elif module.partition(".")[0] != "snet":
        if callable(value):
            yield source_text(value, depth)
    elif inspect.isfunction(value):
        yield from _users_parts([cell.cell_contents for cell in value.__closure__ or ()], depth)
    elif not inspect.isclass(value):
        yield from _users_parts(getattr(value, "__dict__", None), depth)
        if isinstance(value, Box):
            yield repr((_plain(*value._arguments), value.required, value.drop))


def _plain(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    return [repr(each) for each in (*args, *kwargs.values()) if isinstance(each, _PLAIN)]


def _without_line(name: str) -> str:
    return re.sub(r"lambda at \S+:\d+", "lambda", name)
