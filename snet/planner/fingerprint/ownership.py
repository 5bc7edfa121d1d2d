"""Whose a function or class is, and what it holds."""

from __future__ import annotations

import copyreg
import functools
import sys
from types import FunctionType, MappingProxyType, MethodType
from typing import Any

from snet.model.users_files import RUNTIME_PACKAGES, is_installed

_IMMUTABLE_TYPE = 1 << 8


class Ownership:
    """Tells the user's code from that of libraries."""

    def __init__(self) -> None:
        self._installed_files: set[str] = set()
        # A large value asks about the same few classes again and again.
        self._classes: dict[int, tuple[type, bool]] = {}

    def note_given(self, value: Any) -> None:
        """What a step is given is the user's code even if it has been installed, and so is its file."""
        function = vars(value).get("__call__") if isinstance(value, type) else value
        if isinstance(function, FunctionType) and not is_ours(function):
            package = str(function.__globals__.get("__name__")).partition(".")[0]
            if package not in sys.stdlib_module_names:
                self._installed_files.add(function.__code__.co_filename)
                self._classes.clear()

    def is_users_file(self, path: str) -> bool:
        return path in self._installed_files or not (is_installed(path) or path.startswith("<snet "))

    def is_users_code(self, value: Any) -> bool:
        if isinstance(value, FunctionType):
            return not is_ours(value) and self.is_users_file(value.__code__.co_filename)
        if isinstance(value, functools.partial | MethodType):
            return self.is_users_code(value.func if isinstance(value, functools.partial) else value.__func__)
        if functions := wrapped(value):
            return any(map(self.is_users_code, functions))
        return self.is_users_class(value if isinstance(value, type) else type(value))

    def is_users_class(self, kind: type) -> bool:
        if id(kind) not in self._classes:
            self._classes[id(kind)] = kind, self._is_users_class(kind)
        return self._classes[id(kind)][1]

    def _is_users_class(self, kind: type) -> bool:
        module = str(kind.__module__)
        if module.partition(".")[0] in RUNTIME_PACKAGES:
            return False
        # A class that is written in C cannot be changed, and may name a module that does not exist.
        return not kind.__flags__ & _IMMUTABLE_TYPE and self.is_users_file(file_of(kind) or "")


def file_of(kind: type) -> str | None:
    if path := getattr(sys.modules.get(kind.__module__), "__file__", None):
        return str(path)
    methods = [each for each in vars(kind).values() if isinstance(each, FunctionType)]
    own = [each for each in methods if each.__code__.co_qualname.startswith(f"{kind.__qualname__}.")]
    return own[0].__code__.co_filename if own else None


def is_ours(code: Any) -> bool:
    if isinstance(code, FunctionType):
        module = code.__globals__.get("__name__")
        return (
            code.__code__.co_filename.startswith("<snet ")
            or str(module).partition(".")[0] in RUNTIME_PACKAGES
        )
    return str(code.__module__).partition(".")[0] in RUNTIME_PACKAGES


def wrapped(value: Any) -> list[Any]:
    """The functions behind a decorator's object, such as a cache or a property."""
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [each for each in (value.fget, value.fset, value.fdel) if each]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, functools.singledispatchmethod):
        return wrapped(value.dispatcher)
    attributes = own_attributes(value)
    if "__wrapped__" not in attributes:
        return []
    if isinstance(registry := attributes.get("registry"), MappingProxyType):
        return [*registry.values(), *registry]
    return [attributes["__wrapped__"]]


def own_attributes(value: Any) -> dict[str, Any]:
    """Without those that a `cached_property` has filled in."""
    try:
        attributes = dict(object.__getattribute__(value, "__dict__"))
    except AttributeError:
        return {}
    kind = type(value)
    return {
        name: each
        for name, each in attributes.items()
        if not isinstance(getattr(kind, str(name), None), functools.cached_property)
    }


def slots(value: Any) -> dict[str, Any]:
    names = copyreg._slotnames(type(value))  # type: ignore[attr-defined]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}
