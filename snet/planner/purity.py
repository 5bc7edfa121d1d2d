"""Tells nets that plainly only compute, so that nothing shows where they have run, or how often.

Their functions reach only their arguments, plain values, each other and a few of Python's own. They change
nothing that outlives the job, and loop only over data that they have. Whatever is in doubt counts as impure.
"""

from __future__ import annotations

import builtins
import copy
import datetime
import functools
import gc
import inspect
import math
import operator
import re
import sys
from collections.abc import Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, MethodDescriptorType, MethodType, ModuleType
from typing import Any

from snet.model.bytecode import Operation, nested, operations
from snet.model.callables import enclosed_by
from snet.model.net import Feedback, Star, Step
from snet.model.patterns import IMMUTABLE

# Looking at more would take longer than it can save.
_MAX_VALUES = 5000
_MAX_EXPONENT = 64
_UNKNOWN_BYTECODE = (3, 15)

_TIMES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta, datetime.timezone)
_CONSTANTS = {*IMMUTABLE, *_TIMES}
# Not `range` and `pow`, which make long work of a small number, nor `set` and `hash`, which go by the seed.
_BUILT_IN = {
    abs, all, any, bool, bytes, chr, dict, divmod, enumerate, filter, float, format, int, isinstance, len,
    list, map, max, min, next, ord, repr, reversed, round, sorted, str, sum, tuple, zip, *_TIMES,
}  # fmt: skip
_MODULES = {"datetime", "json", "math"}
_CHANGING = {
    "append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse", "setdefault", "sort",
    "update",
}  # fmt: skip
_ATTRIBUTES = {
    name
    for owner in (str, bytes, int, float, list, dict, re.Pattern, re.Match, math, datetime, *_TIMES)
    for name in dir(owner)
    if name[0] != "_" and name not in ("comb", "factorial", "perm", "sys")
}
# Those of `json`, and of the timers of `snet.process`.
_ATTRIBUTES |= {"dumps", "loads", "after", "at", "cancel", "key", "name"}
_FORBIDDEN = (
    "BUILD_SET", "DELETE_ATTR", "DELETE_GLOBAL", "IMPORT_", "LOAD_BUILD_CLASS", "LOAD_NAME", "LOAD_SUPER",
    "LOOP", "MATCH_CLASS", "STORE_ATTR", "STORE_GLOBAL",
)  # fmt: skip


class _Impure(Exception):
    pass


def is_pure(*roots: object) -> bool:
    """Of nets, and of functions that are given records."""
    if sys.version_info >= _UNKNOWN_BYTECODE:
        return False
    survey = _Survey()
    try:
        survey.look_through(list(roots))
    except (_Impure, RecursionError, re.error):
        return False
    return not (survey.sees_mutable and survey.changes_something)


def _require(condition: object) -> None:
    if not condition:
        raise _Impure


class _Survey:
    def __init__(self) -> None:
        # Whether the user's code can reach a list or dict that outlives the job, and whether it changes any.
        self.sees_mutable = self.changes_something = False
        self._looks = 0
        self._has_passed: dict[FunctionType, bool] = {}

    def look_through(self, values: list[Any]) -> None:
        """Finds the user's code among what the steps hold."""
        seen = {}
        while values:
            if type(value := values.pop()) not in _CONSTANTS and id(value) not in seen:
                seen[id(value)] = value
                values += self._held_by(value)
                _require(len(seen) + len(values) < _MAX_VALUES)

    def _held_by(self, value: Any) -> list[Any]:
        if isinstance(value, Step):
            _require(not (value.allotment or value.concurrency or value.gathers or value.group))
            _require(not ((guard := getattr(value, "guard", None)) and (guard.retries or guard.timeout)))
            if value.kind == "lookup":
                _require(value._is_immutable)  # type: ignore[attr-defined]
                return [value.key]  # type: ignore[attr-defined]
        _require(not isinstance(value, Star | Feedback))
        # As an `initial` state, a set that is filled would show its order.
        self.sees_mutable |= value is set
        kind = value if isinstance(value, type) else type(value)
        if type(value) is FunctionType and _is_ours(value.__globals__.get("__name__")):
            return [*enclosed_by(value).values(), value.__defaults__, value.__kwdefaults__]
        if _is_ours(kind.__module__) or kind in (dict, list, tuple, set, frozenset, MethodType, type(None)):
            return [] if value is kind else gc.get_referents(value)
        if type(value) is functools.partial and _is_ours(getattr(value.func, "__module__", None)):
            return [value.func, value.args, value.keywords]
        if type(value) is functools.partial and value.func is copy.deepcopy:
            # Each key gets a copy of its `initial` state.
            self._offer(value.args, is_copied=True)
            return []
        if type(value) is BuiltinFunctionType and type(value.__self__) in (dict, list):
            _require(value.__name__ not in _CHANGING)
            # A copy shares its members with the original.
            self.sees_mutable |= not _CONSTANTS.issuperset(map(type, gc.get_referents(value.__self__)))
            return [value.__self__]
        is_operator = type(value) is BuiltinFunctionType and value.__module__ == "_operator"
        # A box's parameters are looked at with its function.
        if not (is_operator or kind is inspect.Parameter or kind.__module__ == "typing"):
            self._offer(value)
        return []

    def _offer(self, value: Any, *, is_copied: bool = False) -> None:
        """Checks what the user's code can reach."""
        self._looks += 1
        _require(self._looks < _MAX_VALUES)
        kind = type(value)
        if kind is FunctionType:
            self._check_function(value)
        elif kind in (tuple, list, dict):
            self.sees_mutable |= not (kind is tuple or is_copied)
            for member in (*value, *value.values()) if kind is dict else value:
                self._offer(member, is_copied=is_copied)
        elif kind is functools.partial:
            self._offer((value.func, *value.args, *value.keywords.values()))
        elif kind is operator.itemgetter:
            self._offer(value.__reduce__()[1])
        elif kind is re.Pattern:
            # Only a group that repeats can take exponential time, in which nothing else would run.
            _require(not (value.flags & re.VERBOSE or re.search(r"\)[*+{]", repr(value.pattern))))
        elif kind is ModuleType:
            _require(value.__name__ in _MODULES)
        elif kind is MethodDescriptorType or (
            isinstance(value, BuiltinFunctionType) and value not in _BUILT_IN
        ):
            self._offer(value.__objclass__ if kind is MethodDescriptorType else value.__self__)
            _require(getattr(value, "__self__", 0) is not None)
            self._use_attribute(value.__name__)
        elif kind.__module__ == "zoneinfo":
            return
        elif kind is type and issubclass(value, Exception):
            _require(getattr(builtins, value.__name__, None) is value)
        else:
            _require(kind in _CONSTANTS or (kind in (type, BuiltinFunctionType) and value in _BUILT_IN))

    def _check_function(self, function: FunctionType) -> None:
        if function in self._has_passed:
            return _require(self._has_passed[function])  # Otherwise it calls itself.
        self._has_passed[function] = False
        self._offer((*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()))
        self._offer((*enclosed_by(function).values(), *vars(function).values()))
        for code in nested(function.__code__):
            _require(code is function.__code__ or code.co_name.startswith("<"))
            run = operations(code)
            for at in range(len(run)):
                self._check_operation(function, code, run, at)
        self._has_passed[function] = True
        return None

    def _check_operation(
        self, function: FunctionType, code: CodeType, run: Sequence[Operation], at: int
    ) -> None:
        what, on = run[at]
        _require(not what.startswith(_FORBIDDEN))
        self.changes_something |= what in ("DELETE_SUBSCR", "INPLACE_OP", "STORE_SLICE", "STORE_SUBSCR")
        if what == "LOAD_GLOBAL":
            names = function.__globals__ if on in function.__globals__ else vars(builtins)
            self._load(names.get(on, _Impure), run[at + 1 : at + 4])
        elif what == "LOAD_CONST" and type(on) is frozenset:
            self._load(on, run[at + 1 : at + 2])
        elif what in ("STORE_DEREF", "DELETE_DEREF"):
            _require(on not in function.__code__.co_freevars)
        elif what == "LOAD_ATTR":
            self._use_attribute(on)
        elif what in ("BINARY_OP", "INPLACE_OP") and on in ("**", "<<"):
            load, power = run[at - 1]
            _require(load == "LOAD_CONST" and type(power) in (int, float) and power <= _MAX_EXPONENT)
        elif what in ("BINARY_OP", "INPLACE_OP") and on in "&|^-":
            # These make sets of a dict's views.
            _require({"keys", "items"}.isdisjoint(code.co_names))

    def _load(self, value: Any, after: Sequence[Operation]) -> None:
        match after:
            case [("CONTAINS_OP", _), *_] if type(value) in (set, frozenset):
                # The order of a set does not show in a test of what is in it.
                self._offer(tuple(value))
            case [("LOAD_ATTR", _), ("LOAD_CONST", str(pattern)), (then, _)] if value is re:
                _require(then.startswith(("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_CONST")))
                self._offer(re.compile(pattern))
            case _:
                self._offer(value)

    def _use_attribute(self, name: str) -> None:
        _require(name in _ATTRIBUTES)
        self.changes_something |= name in _CHANGING


def _is_ours(module: object) -> bool:
    return isinstance(module, str) and module.startswith("snet.")
