"""Describes the user's functions, classes and modules, and the variables that they use."""

from __future__ import annotations

import ast
import enum
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from snet.model.bytecode import names_in
from snet.model.callables import enclosed_by
from snet.model.users_files import RUNTIME_PACKAGES, imports_in, users_file_named
from snet.planner.fingerprint.ownership import file_of, wrapped
from snet.planner.fingerprint.syntax import globals_of, plain
from snet.planner.fingerprint.variables import is_passing, takes_order_of_set
from snet.planner.fingerprint.walk import Walk, digest, has_own_name

Namespace = dict[str, Any]


def describe_function(walk: Walk, function: FunctionType) -> Any:
    if not has_own_name(function):
        return _body(walk, function)
    name = function.__code__.co_qualname
    label = f"the {'method' if '.' in name else 'function'} {name!r}"
    return walk.as_part(label, function, partial(_body, walk, function))


def describe_class(walk: Walk, kind: type) -> Any:
    def describe() -> Any:
        with walk.at(file=walk.source_file(file_of(kind) or walk.file.name)):
            members = [_member(walk, kind, name, value) for name, value in _members(walk, kind)]
            return list(map(walk.of, kind.__bases__)), walk.file.fields_of(kind.__name__), members

    return walk.as_part(f"the class {kind.__name__!r}", kind, describe)


def describe_module(walk: Walk, module: ModuleType, user: CodeType | None = None) -> str:
    """Of one of the user's own, the members that the code `user` names, or else all."""
    if not _is_users_module(walk, module):
        return module.__name__
    namespace, names = vars(module), names_in(user) if user else ()
    members = []
    with walk.at(file=walk.source_file(namespace.get("__file__"))):
        for name in names if user and "getattr" not in names else list(namespace):
            # Modules may import each other.
            if isinstance(value := namespace.get(name), ModuleType):
                if (visit := (id(value), user)) in walk.modules:
                    continue
                walk.modules.add(visit)
            if name in namespace and not walk.is_written(f".{name}"):
                members.append(_variable(walk, name, value, namespace, user))
    return digest(members)


def _body(walk: Walk, function: FunctionType) -> Any:
    code, namespace = function.__code__, function.__globals__
    if not walk.in_class:
        walk.functions.add(code)
    # What `__hash__` gives is worked out anew when a set or dict is unpickled.
    if code.co_name != "__hash__" and "hash" not in namespace and "hash" in globals_of(code):
        walk.of(hash)
    if not walk.first_folder and os.path.isfile(code.co_filename):
        walk.first_folder = os.path.dirname(os.path.abspath(code.co_filename))
    last_parameters = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(last_parameters, reversed(function.__defaults__ or ()), strict=False))
    own = {
        f"{code.co_name}/{name}": each for name, each in (defaults | (function.__kwdefaults__ or {})).items()
    }
    own |= {f".{name}": each for name, each in vars(function).items()}
    used = {name: namespace[name] for name in globals_of(code) if name in namespace}
    with walk.at(file=walk.source_file(code.co_filename), in_library=False, in_class=False):
        return [
            walk.file.text_of(code),
            [walk.of(each) for name, each in own.items() if not walk.is_written(name)],
            [
                _variable(walk, *pair, namespace, code, is_enclosed=True)
                for pair in enclosed_by(function).items()
            ],
            [_variable(walk, *pair, namespace, code) for pair in used.items()],
            _imported(walk, imports_in(code, namespace.get("__package__"))),
        ]


def _variable(
    walk: Walk, name: str, value: Any, namespace: Namespace, user: CodeType | None, is_enclosed: bool = False
) -> str:
    """By its value and the statements that assign it, or by those alone if its value says nothing."""
    if isinstance(value, ModuleType):
        return describe_module(walk, value, user)
    if name[:2] == "__" == name[-2:]:
        return name
    within = user if is_enclosed else None
    assigned = walk.file.assigned(name, within)
    if not (assigned or walk.is_written(name)) and (has_own_name(value) or wrapped(value)):
        return walk.of(value)
    if not assigned and (home := _home_of(walk, name, value, namespace)):
        with walk.at(file=walk.source_file(home["__file__"])):
            return _variable(walk, name, value, home, user)

    def ingredients() -> list[str]:
        names = [node.id for each in assigned for node in ast.walk(each) if isinstance(node, ast.Name)]
        return [
            _variable(walk, each, namespace[each], namespace, user) for each in names if each in namespace
        ]

    def describe() -> Any:
        text = list(map(plain, assigned))
        if walk.is_written(name) or any(is_passing(each, walk.file) for each in assigned):
            return text, ingredients()
        members = value.pattern if isinstance(value, re.Pattern) else value
        if isinstance(members, list | tuple | str) and any(
            takes_order_of_set(e, namespace) for e in assigned
        ):
            return text, sorted(map(walk.of, members))
        return text, walk.of(value), ingredients() if id(value) in walk.resources else None

    identity = (name, id(value), id(namespace), within and within.co_qualname)
    return walk.as_part(f"the value {name!r}", identity, describe)


def _home_of(walk: Walk, name: str, value: Any, namespace: Namespace) -> Namespace | None:
    """The globals of the user's module from which this value was imported, and which assigns it."""
    for imported in imports_in(walk.file.code, namespace.get("__package__")):
        module = sys.modules.get(imported)
        if isinstance(module, ModuleType) and vars(module).get(name, module) is value:
            path = vars(module).get("__file__")
            if _is_users_module(walk, module) and walk.source_file(path).assigned(name):
                return vars(module)
    return None


def _is_users_module(walk: Walk, module: ModuleType) -> bool:
    if module.__name__.partition(".")[0] in RUNTIME_PACKAGES:
        return False
    paths = [path] if (path := vars(module).get("__file__")) else list(vars(module).get("__path__", ()))
    return any(map(walk.owner.is_users_file, paths))


def _imported(walk: Walk, names: Iterable[str]) -> list[str]:
    """A function imports these when it runs, so only their text is sure to be known."""

    def describe(name: str, path: str) -> Any:
        package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
        file = walk.source_file(path)
        return plain(file.tree), _imported(walk, imports_in(file.code, package))

    paths = {name: path for name in names if (path := users_file_named(name))}
    return [walk.as_part(f"the module {n!r}", path, partial(describe, n, path)) for n, path in paths.items()]


def _members(walk: Walk, kind: type) -> Iterator[tuple[str, Any]]:
    """Without what Python and libraries keep in a class, or generate for it."""
    if issubclass(kind, enum.Enum):
        yield from ((name, member.value) for name, member in kind.__members__.items())
    for name, value in sorted(vars(kind).items()):
        code = getattr((wrapped(value) or [value])[0], "__code__", None)
        is_in_file = code.co_filename == walk.file.name if code else bool(walk.file.assigned(name))
        is_special = name.startswith(("__", "_abc_")) or name[0] == "_" == name[-1]
        if (is_in_file or not is_special) and not (type(value) is kind or isinstance(value, enum.property)):
            yield name, value


def _member(walk: Walk, kind: type, name: str, value: Any) -> Any:
    if functions := [each for each in wrapped(value) or [value] if isinstance(each, FunctionType)]:
        walk.methods.update(each.__code__ for each in functions)
        with walk.at(in_class=True):
            return name, walk.of(value)

    def describe() -> Any:
        assigned = walk.file.assigned(name)
        is_variable = walk.is_written(f".{name}") or any(is_passing(each, walk.file) for each in assigned)
        return list(map(plain, assigned)) if is_variable else walk.of(value)

    return walk.as_part(f"the attribute '{kind.__name__}.{name}'", (kind, name), describe)
