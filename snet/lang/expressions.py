"""Compiles tag expressions into Python functions of a record.

The source is made of the templates below, numbered names and integers. Labels are bound as values, so no
text of a program is ever part of it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from typing import Any

from snet.engine.namespace import Namespace
from snet.lang import tags
from snet.lang.source import Source
from snet.lang.syntax import Syntax, label_of, start_of
from snet.model.net import MAX_DEPTH
from snet.model.patterns import Record, show

_BINARY = {
    **{symbol: f"({{}} {symbol} {{}})" for symbol in "+-*"},
    **{symbol: f"(1 if {{}} {symbol} {{}} else 0)" for symbol in ("<", "<=", ">", ">=", "==", "!=")},
    "&&": "(1 if {} and {} else 0)",
    "||": "(1 if {} or {} else 0)",
    "/": "divide({}, {})",
    "%": "remainder({}, {})",
    "min": "min({}, {})",
    "max": "max({}, {})",
}
_PREFIX = {"!": "(0 if {} else 1)", "!!": "(1 if {} else 0)", "abs": "abs({})"}
_CHOICE = "({1} if {0} else {2})"
_LITERALS = {8: re.compile("0[0-7]*"), 10: re.compile("[1-9][0-9]*"), 16: re.compile("0[xX][0-9a-fA-F]+")}
_MAX_DIGITS = 64


class Function:
    """A function being written. Its argument `r` is a record known to have the labels of `pattern`."""

    def __init__(self, source: Source, pattern: Collection[str]) -> None:
        self.pattern = pattern
        self._source = source
        self._namespace = Namespace(divide=tags.divide, remainder=tags.remainder)
        self.bind = self._namespace.bind
        self._variables: dict[str, str] = {}

    def readable(self, syntax: Syntax) -> str:
        """The label that `syntax` names, which must be in the pattern."""
        label = label_of(syntax)
        if label not in self.pattern:
            raise self._source.error(start_of(syntax), f"{label} is not in the pattern {show(self.pattern)}")
        return label

    def expression(self, syntax: Syntax, depth: int = 0) -> str:
        if depth > MAX_DEPTH:
            raise self._source.error(start_of(syntax), f"this expression is over {MAX_DEPTH} operators deep")
        match syntax.data, syntax.children:
            case "literal", [digits]:
                return str(literal(self._source, digits))
            case "negative_literal", [digits]:
                return str(-literal(self._source, digits))
            case "binary", [left, symbol, right]:
                template, operands = _BINARY[symbol], [left, right]
            case "prefix", [symbol, operand]:
                template, operands = _PREFIX[symbol], [operand]
            case "choice", operands:
                template = _CHOICE
            case _:
                return self._variables.setdefault(self.readable(syntax), f"t{len(self._variables)}")
        return template.format(*[self.expression(operand, depth + 1) for operand in operands])

    def compile(self, body: list[str]) -> Callable[[Record], Any]:
        lines = []
        for label, variable in self._variables.items():
            key, as_tag = self.bind(label), self.bind(tags.as_tag)
            lines.append(
                f"if type({variable} := r[{key}]) is not int: {variable} = {as_tag}({key}, {variable})"
            )
        return self._namespace.define("expression", "r", lines + body)


def compile_guard(source: Source, pattern: Collection[str], expression: Syntax) -> Callable[[Record], Any]:
    function = Function(source, pattern)
    return function.compile([f"return {function.expression(expression)}"])


def literal(source: Source, digits: Syntax) -> int:
    for base, form in _LITERALS.items():
        if form.fullmatch(digits):
            if len(digits) > _MAX_DIGITS or int(digits, base) >= tags.BOUND:
                raise source.error(start_of(digits), "this number does not fit in 64 bits")
            return int(digits, base)
    raise source.error(start_of(digits), "this is not a decimal, octal (017) or hexadecimal (0x1f) number")
