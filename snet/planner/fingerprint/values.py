"""Describes a value by what it holds, leaving out addresses, the order of sets, and caches."""

from __future__ import annotations

import copyreg
import enum
import functools
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from snet.model.callables import enclosed_by
from snet.model.patterns import Pattern, Predicate
from snet.model.shared_data import Shared
from snet.planner.fingerprint.code import describe_class, describe_function, describe_module
from snet.planner.fingerprint.ownership import file_of, is_ours, own_attributes, slots, wrapped
from snet.planner.fingerprint.variables import is_passing
from snet.planner.fingerprint.walk import HASH_SEED, PLAIN, Resource, Walk, digest
from snet.state.aggregates import Aggregate

_HANDLES = re.compile(
    r"_?(asyncio|concurrent|io|multiprocessing|os|queue|socket|tempfile|thread|threading)\b"
)
# The state of these says nothing either, but a model that holds one is still a value.
_MOVING = re.compile(r"_?(itertools|logging|numpy\.random|random|weakref)\b")
# Libraries keep caches and addresses in such attributes.
_PASSING_ATTRIBUTE = re.compile(r".*cache.*|_.*_id")


def describe(walk: Walk, value: Any) -> Any:
    kind, of = type(value), walk.of
    if value is hash:
        return walk.as_part(HASH_SEED, hash, str)
    if kind in (list, tuple):
        return [kind.__name__, *map(of, value)]
    if kind in (set, frozenset):
        return sorted(map(of, sorted(value, key=_rough_order)))
    if kind in (dict, MappingProxyType):
        # One that was filled from a set has an order of its own in each process.
        return sorted((of(key), of(value[key])) for key in sorted(value, key=_rough_order))
    if kind is FunctionType:
        return _function(walk, value)
    if isinstance(value, type):
        return describe_class(walk, value) if walk.owner.is_users_class(value) else value.__name__
    if isinstance(value, ModuleType):
        return describe_module(walk, value)
    if kind is MethodType or (kind is BuiltinFunctionType and value.__self__ is not None):
        if isinstance(function := getattr(value, "__func__", value.__name__), FunctionType):
            walk.functions.add(function.__code__)
        return of(value.__self__), of(function)
    if is_ours(kind):
        return _our_object(walk, value)
    if walk.owner.is_users_class(kind):
        with walk.at(in_library=False):
            return of(kind), _users_object(walk, value)
    return _library_object(walk, value)


def code_in(walk: Walk, root: Any) -> str:
    """The user's functions within the runtime's objects, however those hold them."""
    found, seen, digests = [root], {id(root)}, dict[str, None]()
    for value in found:
        members: Iterable[Any] = ()
        if isinstance(value, functools.partial) and not walk.owner.is_users_code(value.func):
            # An initial value, which the runtime copies.
            members = [value.func]
            digests[walk.of([value.args, value.keywords])] = None
        elif isinstance(value, list | tuple | dict):
            members = value.values() if isinstance(value, dict) else value
        elif isinstance(value, FunctionType) and is_ours(value):
            members = enclosed_by(value).values()
        elif is_ours(type(value)):
            members = [*own_attributes(value).values(), *slots(value).values()]
        elif callable(value) and walk.owner.is_users_code(value):
            digests[walk.of(value)] = None
        found += [each for each in members if id(each) not in seen and type(each) not in PLAIN]
        seen.update(map(id, members))
    return digest(list(digests))


def _function(walk: Walk, function: FunctionType) -> Any:
    if walk.owner.is_users_code(function):
        return describe_function(walk, function)
    if is_ours(function):
        return code_in(walk, function)
    enclosed = wrapped(function) or list(enclosed_by(function).values())
    return function.__name__, _unless_resource(walk, function, lambda: walk.of(enclosed))


def _our_object(walk: Walk, value: Any) -> Any:
    if isinstance(value, Shared):
        return walk.of(value._load())
    if isinstance(value, Pattern):
        return walk.of(value.guard) if isinstance(value, Predicate) else str(value)
    if isinstance(value, Aggregate):
        own = [] if value.kind else [value.start, value.add, value.merge, value.finish]
        return value.kind, walk.of([value.of, *own]), code_in(walk, value)
    return code_in(walk, value)


def _users_object(walk: Walk, value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    kind = type(value)
    file = walk.source_file(file_of(kind))
    attributes = [
        (name, walk.of(each))
        for name, each in sorted((own_attributes(value) | slots(value)).items())
        if not (name[:2] == "__" or walk.is_written(f".{name}"))
        and not any(is_passing(assigned, file) for assigned in file.assigned(f".{name}"))
    ]
    for base in (dict, list, tuple, set, frozenset, deque):
        if isinstance(value, base) and not any(walk.is_written(f"{method}/self") for method in vars(kind)):
            return attributes, walk.of(base(value))
    return attributes, [base.__repr__(value) for base in (str, bytes, int, float) if isinstance(value, base)]


def _library_object(walk: Walk, value: Any) -> Any:
    if isinstance(value, PurePath):
        return "path", walk.of(str(value))
    if isinstance(value, functools.partial):
        return walk.of(value.func), _arguments(walk, value)
    if functions := wrapped(value):
        return list(map(walk.of, functions))
    if isinstance(value, defaultdict):
        return _default_dict(walk, value)
    if type(value).__module__ == "argparse":
        # Options that no step reads, such as the number of cores, may change.
        walk.has_options, mentioned = True, walk.known.mentioned or ()
        return walk.of({name: each for name, each in vars(value).items() if name in mentioned})
    return type(value).__name__, _unless_resource(walk, value, lambda: _state(walk, value))


def _arguments(walk: Walk, call: functools.partial[Any]) -> list[Any]:
    is_class = isinstance(call.func, type)
    code = getattr(call.func.__init__ if is_class else call.func, "__code__", None)
    names = [*(code.co_varnames[is_class : code.co_argcount] if code else ()), *[""] * len(call.args)]
    return [
        (name, walk.of(each))
        for name, each in [*zip(names, call.args, strict=False), *sorted(call.keywords.items())]
        if not (code and walk.is_written(f"{code.co_name}/{name}"))
    ]


def _default_dict(walk: Walk, table: defaultdict[Any, Any]) -> Any:
    """Reading it adds entries, which count for nothing."""
    make: Any = table.default_factory
    is_constant = isinstance(make, FunctionType) and not make.__code__.co_names
    blank = walk.of(make()) if is_constant or make in (int, float, str, list, set, dict) else None
    return walk.of(make), walk.of({key: each for key, each in table.items() if walk.of(each) != blank})


def _unless_resource(walk: Walk, value: Any, describe: Callable[[], Any]) -> Any:
    try:
        with walk.at(in_library=True):
            return describe()
    except Resource:
        if walk.in_library:
            raise
        walk.resources.add(id(value))
        return "resource"


def _state(walk: Walk, value: Any) -> Any:
    """What a pickle would hold, without the paths of classes, which change between releases of a library."""
    kind = type(value)
    if _HANDLES.match(kind.__module__):
        raise Resource
    if _MOVING.match(kind.__module__) or isinstance(value, Iterator):
        walk.resources.add(id(value))
        return None
    try:
        if kind.__module__.partition(".")[0] in ("numpy", "torch") and hasattr(kind, "__array__"):
            array = (value.detach().cpu() if hasattr(kind, "detach") else value).__array__()
            return str(array.dtype), array.shape, walk.of(_contents(array))
        reduce = copyreg.dispatch_table.get(kind)
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:
        raise Resource from None
    if isinstance(reduced, str):
        return reduced
    _, arguments, state, members, items = (*reduced, None, None, None)[:5]
    if type(state) is dict:
        cached = getattr(value, "__dict__", {}).keys() - own_attributes(value).keys()
        state = {n: v for n, v in state.items() if not (n in cached or _PASSING_ATTRIBUTE.fullmatch(str(n)))}
    return [walk.of(each) for each in (arguments, state, list(members or ()), list(items or ()))]


def _contents(array: Any) -> Any:
    # The padding between the fields of a structure is whatever the memory held before.
    if array.dtype.names:
        return [_contents(array[name]) for name in array.dtype.names]
    return array.tolist() if array.dtype.hasobject else array.tobytes()


def _rough_order(value: Any) -> str:
    """Enough to meet the functions in a set in the same order every time."""
    return "" if type(value) in PLAIN else getattr(value, "__qualname__", "")
