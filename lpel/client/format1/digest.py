"""The digests of a program and of a source that checkpoints of format 1 hold.

That format hashed the text of each function that it found among a step's attributes, and looked less far
into one that it found deeper. So the steps with state are here given the attributes that they had then.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import operator
import re
from collections.abc import Iterator
from typing import Any

import xxhash

from lpel.io.generate import Generated
from lpel.io.merge import Merged
from lpel.io.source import Source
from snet.engine.graph import Graph
from snet.model.callables import enclosed_by
from snet.model.keys import key_name
from snet.model.net import Step
from snet.planner.plan import Plan
from snet.planner.region import Region
from snet.state.aggregates import Aggregate
from snet.state.fold import Aggregating, Fold
from snet.state.join import Join
from snet.state.timed import Timed
from snet.steps.box import Box

_PLAIN = (str, bytes, int, float, bool, type(None))
_MAX_DEPTH = 6
_UNCHANGED = "def _unchanged(value: Any) -> Any:\n    return value\n"
# The start and merge of each built-in aggregate, where those were not functions of the runtime.
_BUILT_IN: dict[str, tuple[Any, Any]] = {
    "count": (int, operator.add),
    "sum": (int, operator.add),
    "min": (type(None), [operator.lt]),
    "max": (type(None), [operator.gt]),
    "collect": (list, operator.iadd),
    "collect changes": (list, None),
}


def code_of(plan: Plan) -> str:
    words = [
        (step.kind, re.sub(r"lambda at \S+:\d+", "lambda", step.name), sorted(set(_users_parts(step, 0))))
        for step in _steps(plan.graph)
    ]
    return hashlib.sha256(repr(words).encode()).hexdigest()


def source_of(source: Source) -> str | None:
    if isinstance(source, Generated):
        return xxhash.xxh3_128_hexdigest(repr((_source_text(source.functions[0], 0), source.items)).encode())
    if isinstance(source, Merged):
        return repr(({name: source_of(each) for name, each in source.sources.items()}, key_name(source.by)))
    return source.fingerprint()


def _steps(graph: Graph) -> Iterator[Step]:
    for node in reversed(graph.nodes):
        if isinstance(body := getattr(node.step, "body", None), Graph):
            yield from _steps(body)
        if not isinstance(node.step, Region):
            yield node.step


def _users_parts(value: Any, depth: int) -> Iterator[str]:
    if depth > _MAX_DEPTH or isinstance(value, Graph):
        return
    if isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _users_parts(member, depth + 1)
    elif (getattr(value, "__module__", None) or "").partition(".")[0] != "snet":
        if callable(value):
            yield _source_text(value, depth)
    elif inspect.isfunction(value):
        # A function that is checked for coroutines stood there by itself.
        is_check = value.__qualname__.startswith("finishing.")
        yield from _users_parts(enclosed_by(value), depth - is_check)
    elif not inspect.isclass(value):
        yield from _users_parts(_attributes(value), depth)
        if isinstance(value, Box):
            yield repr((_plain(*value._arguments), value.required, value.drop))


def _attributes(value: Any) -> Any:
    if not isinstance(value, Aggregating | Timed):
        return getattr(value, "__dict__", None)
    found = [getattr(value, name, None) for name in ("key", "time", "step")]
    if isinstance(value, Join):
        found += [value.left, value.right]
    if named := getattr(getattr(value, "aggregates", None), "named", None):
        aggregates = [_aggregate(each, is_in_fold=isinstance(value, Fold)) for each in named.values()]
        found.append([aggregates, [start for start, *_ in aggregates]])
    return found


def _aggregate(aggregate: Aggregate, *, is_in_fold: bool) -> list[Any]:
    if not aggregate.kind:
        return [aggregate.start, aggregate.add, aggregate.merge, aggregate.finish, aggregate.of]
    if is_in_fold and aggregate.kind == "sum":
        return [[0].copy, aggregate.of]
    return [*_BUILT_IN.get(aggregate.kind, [None]), aggregate.of]


def _source_text(code: Any, depth: int) -> str:
    if isinstance(code, functools.partial):
        given = [*_users_parts([code.args, code.keywords], depth), *_plain(code.args, code.keywords)]
        is_initial = getattr(code.func, "__name__", "") == "_unchanged"
        return (_UNCHANGED if is_initial else _source_text(code.func, depth)) + repr(given)
    try:
        text = inspect.getsource(code)
    except (OSError, TypeError):
        text = getattr(code, "__qualname__", type(code).__qualname__)
        if inspect.isfunction(code):
            # The compiled expressions of an S-Net program had this name.
            text = "function" if code.__code__.co_filename.startswith("<snet ") else text
            constants = [value for value in code.__code__.co_consts if isinstance(value, _PLAIN)]
            text += repr((code.__code__.co_code, code.__code__.co_names, constants))
    if inspect.isfunction(code) and depth < _MAX_DEPTH:
        text += "".join(_plain(code.__defaults__ or (), code.__kwdefaults__ or {}))
        used = inspect.getclosurevars(code)
        for name, value in sorted({**used.globals, **used.nonlocals}.items()):
            if isinstance(value, _PLAIN):
                text += f"{name}={value!r}"
            elif inspect.isfunction(value) and value.__globals__ is code.__globals__ and value is not code:
                text += _source_text(value, depth + 2)
    return text


def _plain(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[str]:
    return [repr(each) for each in (*args, *kwargs.values()) if isinstance(each, _PLAIN)]
