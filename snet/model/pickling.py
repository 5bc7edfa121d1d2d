"""Pickles anything that cloudpickle can, so that it behaves at the other end as it did at this one."""

from __future__ import annotations

import functools
import gc
import importlib
import marshal
import pickle
import random
import struct
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from snet.model.users_files import SCRIPT_NAMES, SPAWNED_SCRIPT

_DISPATCHER_CODE = functools.singledispatch(repr).__code__  # type: ignore[attr-defined]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if (reduce := _REDUCERS.get(type(value))) and (reduced := reduce(value)):
            return reduced
        is_code = isinstance(value, (type, FunctionType))
        if is_code and value.__module__ == SPAWNED_SCRIPT and (script := sys.modules.get(SPAWNED_SCRIPT)):
            cloudpickle.register_pickle_by_value(script)
        # NumPy makes a twin of an array's type, for which `add.at` and its kin are twenty times as slow.
        if (numpy := numpy_of(value)) and isinstance(value, numpy.dtype) and value.isbuiltin == 1:
            return numpy.dtype, (value.str,)
        if type(value).__name__ == "RandomState" and value is _global_generator(
            "numpy.random.mtrand", "_rand"
        ):
            return _global_generator, ("numpy.random.mtrand", "_rand")
        return super().reducer_override(value)


class QuickPickler(Pickler):
    """Enters no Python code unless it meets an object, since a small batch costs less than that would."""

    __init__, dump, proto = pickle.Pickler.__init__, pickle.Pickler.dump, pickle.HIGHEST_PROTOCOL

    @functools.cached_property
    def globals_ref(self) -> dict[int, dict[str, object]]:
        return {}


def numpy_of(value: object) -> Any:
    """NumPy, if the value is one of its own. `sys.modules` may hold one that another thread is importing."""
    return type(value).__module__ in ("numpy", "numpy.dtypes") and _numpy()


@functools.cache
def _numpy() -> Any:
    return importlib.import_module("numpy")


def _global_generator(module: str, name: str) -> Any:
    """`from random import random` gives a method of this object. Each process is to draw from its own."""
    return getattr(importlib.import_module(module), name)


def _is_importable(function: Any) -> bool:
    found = None if function.__module__ in SCRIPT_NAMES else sys.modules.get(function.__module__)
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is function


# These make anew what holds a lock, a weak reference or a cache. Each core then fills a cache of its own.


def _cache(cache: Any) -> Any:
    if _is_importable(cache):
        return None
    attributes = {name: value for name, value in vars(cache).items() if name != "cache_parameters"}
    return _new_cache, (cache.__wrapped__, cache.cache_parameters()), attributes


def _new_cache(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _function(function: Any) -> Any:
    if function.__code__ is not _DISPATCHER_CODE or _is_importable(function):
        return None
    return functools.singledispatch, (function.__wrapped__,), dict(function.registry), None, None, _register


def _dispatching_method(method: Any) -> Any:
    return type(method), (method.func,), dict(method.dispatcher.registry), None, None, _register


def _register(dispatcher: Any, registry: Mapping[type, Any]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def _sort_key(key: Any) -> Any:
    [compare, *value] = [each for each in gc.get_referents(key) if each is not type(key)]
    return None if value else (functools.cmp_to_key, (compare,))


_REDUCERS: dict[type, Callable[[Any], Any]] = {
    # cloudpickle blanks the file name of code, and a traceback would then show neither file nor line.
    CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
    FunctionType: _function,
    type(functools.cache(repr)): _cache,
    type(functools.cmp_to_key(max)): _sort_key,
    functools.singledispatchmethod: _dispatching_method,
    # Python 3.14 cannot make one without its function.
    functools.partialmethod: lambda method: (type(method), (method.func,), vars(method)),
    functools.cached_property: lambda cached: (type(cached), (cached.func,), {"attrname": cached.attrname}),
    random.Random: lambda each: each is random._inst and (_global_generator, ("random", "_inst")),
    struct.Struct: lambda layout: (struct.Struct, (layout.format,)),
}
