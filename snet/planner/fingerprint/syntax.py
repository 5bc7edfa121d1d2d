"""The text of users' code, without its comments, docstrings, annotations or layout."""

from __future__ import annotations

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

from snet.model.bytecode import nested, operations_within

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class SourceFile:
    """Empty if the text cannot be had, as for code that was typed in or given to `exec`."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(text)
                self.code = compile(self.tree, name, "exec", dont_inherit=True)
        except (SyntaxError, ValueError):
            self.tree, self.code = ast.parse(""), compile("", name, "exec")
        self._codes = set(nested(self.code))
        self._functions: dict[int, list[Function]] = {}
        self._classes: dict[str, list[ast.ClassDef]] = {}
        # By name, or by attribute with a dot before it: each value, and the function in which it is assigned.
        self._assigned: dict[str, list[tuple[ast.expr, Function | None]]] = {}
        self._index(self.tree, None)

    @staticmethod
    def named(name: str | None) -> SourceFile:
        linecache.checkcache(name or "")
        return _parsed(name or "", "".join(linecache.getlines(name or "")))

    def function(self, code: CodeType) -> Function | None:
        found = [
            node
            for node in self._functions.get(code.co_firstlineno, ())
            if getattr(node, "name", "<lambda>") == code.co_name
        ]
        if len(found) > 1:
            spans = [span for span in code.co_positions() if span[2] or span[3]]
            found = [node for node in found if all(_is_within(span, node.body) for span in spans)]
        return found[-1] if found else None

    def text_of(self, code: CodeType) -> str:
        """Bytecode depends on the version of Python, so it serves only if the file is not what was run."""
        node = self.function(code) if code in self._codes else None
        return repr(plain(node) if node else _instructions(code))

    def fields_of(self, name: str) -> list[Any]:
        """The calls, such as `dataclasses.field(...)`, that make the fields of the classes of this name."""
        statements = [statement for node in self._classes.get(name, ()) for statement in node.body]
        values = [each.value for each in statements if isinstance(each, ast.AnnAssign)]
        return [plain(value) for value in values if isinstance(value, ast.Call)]

    def assigned(self, name: str, within: CodeType | None = None) -> list[ast.expr]:
        """What is assigned to an attribute, to a global, or to a name that the code `within` encloses."""
        return [
            value
            for value, function in self._assigned.get(name, ())
            if name[0] == "."
            or (function is None and within is None)
            or (
                function and within and function.lineno <= within.co_firstlineno <= (function.end_lineno or 0)
            )
        ]

    def _index(self, node: ast.AST, function: Function | None) -> None:
        _strip(node)
        if isinstance(node, Function):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            self._functions.setdefault(first, []).append(function := node)
        elif isinstance(node, ast.ClassDef):
            self._classes.setdefault(node.name, []).append(node)
        for target, value in assignments(node):
            if name := name_of(target):
                self._assigned.setdefault(name, []).append((value, function))
        for child in ast.iter_child_nodes(node):
            self._index(child, function)
        if function is node and not isinstance(node, ast.Lambda):
            # What a decorator does shows in the object that it gives.
            vars(node)["decorator_list"] = []


def assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """The targets of a statement, each with the expression from which its value comes."""
    match node:
        case ast.Assign(targets=targets, value=value):
            pairs = [(target, value) for target in targets]
        case (
            ast.AnnAssign(target=target, value=ast.expr() as value)
            | ast.NamedExpr(target=target, value=value)
        ):
            pairs = [(target, value)]
        case ast.withitem(optional_vars=ast.expr() as target, context_expr=value):
            pairs = [(target, value)]
        case _:
            return
    for target, value in pairs:
        if not isinstance(target, ast.Tuple | ast.List):
            yield target, value
        elif isinstance(value, ast.Tuple) and len(value.elts) == len(target.elts):
            yield from zip(target.elts, value.elts, strict=True)
        else:
            yield from ((each, value) for each in target.elts)


def name_of(node: ast.AST) -> str | None:
    """A name, or an attribute with a dot before it."""
    return (
        node.id
        if isinstance(node, ast.Name)
        else f".{node.attr}"
        if isinstance(node, ast.Attribute)
        else None
    )


def plain(node: Any) -> Any:
    """A syntax tree as data that is the same in every version of Python, as its printed forms are not."""
    if isinstance(node, list):
        return list(map(plain, node))
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, plain(value)) for name, value in ast.iter_fields(node) if value not in (None, [])]
    return type(node).__name__, fields


def globals_of(code: CodeType) -> list[str]:
    """Those that it reads or writes, also in the functions and generator expressions within it."""
    return sorted({on for what, on in operations_within(code) if what.endswith(("_GLOBAL", "LOAD_NAME"))})


@lru_cache(maxsize=64)
def _parsed(name: str, text: str) -> SourceFile:
    return SourceFile(name, text)


def _strip(node: ast.AST) -> None:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Module):
        node.body = node.body[ast.get_docstring(node) is not None :]
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        node.returns = None
    elif isinstance(node, ast.arg):
        node.annotation = None


def _is_within(span: tuple[Any, ...], body: Any) -> bool:
    line, end_line, column, end_column = span
    return bool(
        (body.lineno, body.col_offset) <= (line, column)
        and (end_line, end_column) <= (body.end_lineno, body.end_col_offset)
    )


def _instructions(code: CodeType) -> list[Any]:
    # Lines that do nothing leave a NOP, and move every jump over them.
    kept = [each for each in dis.get_instructions(code) if each.opname not in ("NOP", "EXTENDED_ARG")]
    listed: list[Any] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
    for each in kept:
        value = each.argval
        if each.opcode in dis.hasjrel:
            value = sum(other.offset < value for other in kept)
        elif each.opcode in dis.hasconst:
            value = code.co_consts[each.arg or 0]
        if isinstance(value, CodeType):
            value = _instructions(value)
        listed.append((each.opname, sorted(map(repr, value)) if isinstance(value, frozenset) else value))
    return listed
