"""Finds the names whose values may differ between two runs of one program, and so say nothing of edits."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

from snet.model.bytecode import names_in, operations_within
from snet.planner.fingerprint.syntax import SourceFile, assignments, name_of

_CHANGING_CALLS = frozenset(
    "add append appendleft clear discard extend extendleft fill insert move_to_end pop popitem popleft put "  # noqa: SIM905
    "put_nowait remove reverse rotate setdefault sort subtract update write".split()
)
_CHANGING_FUNCTIONS = frozenset({"heappop", "heappush", "heappushpop", "heapreplace", "insort", "shuffle"})
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__", "__setstate__", "__init_subclass__"})
# They give what belongs to one process: its clock, its place, or a name made up for it.
_PASSING_CALLS = frozenset(
    "cwd getcwd gethostname getpid id mkdtemp mkstemp monotonic monotonic_ns now perf_counter "  # noqa: SIM905
    "perf_counter_ns process_time TemporaryDirectory time time_ns today token_bytes token_hex token_urlsafe "
    "urandom utcnow uuid1 uuid4 cpu_count".split()
)
# What is read from a file counts, however the file was found.
_READING_CALLS = ("load", "open", "read", "safe_load")


def mentioned_in(codes: Iterable[CodeType]) -> set[str]:
    return {name for code in codes for name in names_in(code)}


def running(functions: set[CodeType], methods: set[CodeType]) -> set[CodeType]:
    """The code that may run in a job. A method that nothing there mentions only serves to set it up."""
    found = functions | {code for code in methods if code.co_name[:2] == "__" == code.co_name[-2:]}
    while True:
        names = mentioned_in(found)
        if not (more := {code for code in methods - found if code.co_name in names}):
            return found
        found |= more


def written_by(codes: set[CodeType]) -> set[str]:
    """The caches and counters of this code: names, and attributes with a dot before them.

    A parameter or local variable is given as `function/name`.
    """
    written: set[str] = set()
    # The first of each pair may be the very object that the second is.
    aliases: list[tuple[str, str]] = []
    changed: set[str] = set()
    by_name = {code.co_name: code for code in codes}
    for code in codes:
        written |= _rebound(code)
        function = SourceFile.named(code.co_filename).function(code)
        for node in ast.walk(function) if function else ():
            if code.co_name not in _CONSTRUCTORS:
                changed.update(name for each in _changed_by(node) if (name := _origin(each, code)))
                if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
                    written.add(f".{node.attr}")
            pairs = [(_origin(target, code), value) for target, value in assignments(node)]
            if isinstance(node, ast.Call):
                pairs += _arguments(node, by_name)
            aliases += [(alias, name) for alias, value in pairs if alias and (name := _origin(value, code))]
    while more := {name for alias, name in aliases if alias in changed} - changed:
        changed |= more
    return written | changed


def is_passing(value: ast.expr, file: SourceFile, depth: int = 3) -> bool:
    """Whether the expression reads the clock or the like, or a global that was set so."""
    nodes = list(ast.walk(value))
    calls = {(name_of(node.func) or "").lstrip("."): node for node in nodes if isinstance(node, ast.Call)}
    if any(name.startswith(_READING_CALLS) for name in calls):
        return False
    # Not `datetime.time(9, 30)`.
    if any(name in _PASSING_CALLS and not (name == "time" and call.args) for name, call in calls.items()):
        return True
    earlier = [
        each for node in nodes if depth and isinstance(node, ast.Name) for each in file.assigned(node.id)
    ]
    return any(is_passing(each, file, depth - 1) for each in earlier)


def takes_order_of_set(value: ast.AST, namespace: Mapping[str, Any]) -> bool:
    """As in `list(words)` or `"|".join(words)`, where each process has its own order."""
    match value:
        case ast.Set() | ast.SetComp() | ast.Call(func=ast.Name(id="set" | "frozenset")):
            return True
        case ast.Name(id=name):
            return isinstance(namespace.get(name), set | frozenset)
        case ast.Compare() | ast.Call(func=ast.Name(id="sorted" | "len" | "min" | "max" | "sum")):
            return False
    return any(takes_order_of_set(child, namespace) for child in ast.iter_child_nodes(value))


def _rebound(code: CodeType) -> set[str]:
    return {
        on
        for what, on in operations_within(code)
        if what == "STORE_GLOBAL" or (what == "STORE_DEREF" and on in code.co_freevars)
    }


def _changed_by(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.Subscript(ctx=ast.Store() | ast.Del()):
            yield node.value
        case ast.Call(func=ast.Attribute(attr=method, value=owner)) if method in _CHANGING_CALLS:
            yield owner
        case ast.Call(args=[first, *_]) if (name_of(node.func) or "").lstrip(".") in _CHANGING_FUNCTIONS:
            yield first


def _arguments(call: ast.Call, functions: Mapping[str, CodeType]) -> Iterator[tuple[str, ast.expr]]:
    if code := functions.get((name_of(call.func) or "").lstrip(".")):
        names = [name for name in code.co_varnames[: code.co_argcount] if name not in ("self", "cls")]
        given = [*zip(names, call.args, strict=False), *((each.arg, each.value) for each in call.keywords)]
        yield from ((f"{code.co_name}/{name}", value) for name, value in given)


def _origin(node: ast.expr, code: CodeType) -> str | None:
    """The name that holds an object, or holds the container that it is in."""
    match node:
        case (
            ast.Subscript(value=owner) | ast.Call(func=ast.Attribute(attr="get" | "setdefault", value=owner))
        ):
            return _origin(owner, code)
        case ast.Name(id=name) if name in (*code.co_varnames, *code.co_cellvars):
            return f"{code.co_name}/{name}"
    return name_of(node)
