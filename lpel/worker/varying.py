"""Tells the steps that run users' code, and among them those that plainly draw on chance or the clock.

It only decides how much care is taken in advance. Whatever it says, every replay is checked.
"""

from __future__ import annotations

import functools
from types import FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from snet.engine.graph import Graph
from snet.engine.keyed import Operator
from snet.model.bytecode import names_in
from snet.model.callables import enclosed_by
from snet.model.net import Step

if TYPE_CHECKING:
    from snet.planner.fingerprint.ownership import Ownership

# As attributes or globals: `time.time`, `datetime.now`, `np.random`, or a name that was imported.
_NAMES = {
    "default_rng", "getpid", "monotonic", "monotonic_ns", "now", "perf_counter", "perf_counter_ns", "random",
    "secrets", "time", "time_ns", "today", "urandom", "utcnow", "uuid1", "uuid4", "uuid7",
}  # fmt: skip
_MODULES = ("random", "_random", "secrets", "time", "numpy.random")


def runs_users_code(operator: Operator) -> bool:
    """In its lanes. Keys, times and values are read before that, and travel with the records."""
    if (aggregates := getattr(operator, "aggregates", None)) is not None:
        return not all(aggregate.kind for aggregate in aggregates.named.values())
    return operator.kind not in ("asof", "dedupe", "join", "silence")


def varies(step: Step) -> bool:
    from snet.planner.fingerprint.ownership import Ownership

    ownership, seen = Ownership(), {}
    values: list[Any] = [step]
    while values:
        if id(value := values.pop()) in seen:
            continue
        seen[id(value)] = value
        owner = getattr(value, "__self__", None) if callable(value) else None
        modules = [type(value).__module__, type(owner).__module__]
        modules += [str(getattr(value, "__module__", ""))] if callable(value) else []
        if any(f"{module}.".startswith(f"{name}.") for module in modules for name in _MODULES):
            return True
        if isinstance(value, FunctionType) and ownership.is_users_code(value):
            names = set(names_in(value.__code__))
            if names & _NAMES - _of_timers(step, value, names):
                return True
            used = [value.__globals__[name] for name in names if name in value.__globals__]
            values += used + _captured(value)
            for module in (each for each in used if isinstance(each, ModuleType)):
                values += [vars(module)[name] for name in names if name in vars(module)]
        else:
            values += _members(value, ownership)
    return False


def _of_timers(step: Step, function: FunctionType, names: set[str]) -> set[str]:
    """`timers.now` and `timer.time` are the step's own, and the same in a replay."""
    modules = names & {"datetime", "Timestamp"} or ("time" in names and "time" in function.__globals__)
    return {"now", "time"} if step.kind == "process" and not modules else set()


def _captured(function: FunctionType) -> list[Any]:
    return [*enclosed_by(function).values(), *(function.__defaults__ or ())]


def _members(value: Any, ownership: Ownership) -> list[Any]:
    """The code that a value can lead to. Large collections are data, and are not searched."""
    if isinstance(value, FunctionType):
        return _captured(value)
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, Graph):
        return [node.step for node in value.nodes]
    if isinstance(value, dict | list | tuple):
        return [*(value.values() if isinstance(value, dict) else value)] if len(value) < 100 else []
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__] if ownership.is_users_class(value) else []
    kind = type(value)
    if kind.__module__.startswith("snet.") or ownership.is_users_class(kind):
        return [kind, *getattr(value, "__dict__", {}).values()]
    from snet.planner.fingerprint.ownership import wrapped

    return wrapped(value) if callable(value) or isinstance(value, property) else []
