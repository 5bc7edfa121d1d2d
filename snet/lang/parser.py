"""Parses a program into a syntax tree, or says what it expected instead."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from lark import Lark, Token, UnexpectedToken

from snet.lang.scanner import Scanner
from snet.lang.source import Source
from snet.lang.syntax import Syntax

_END = "$END"
_DESCRIPTIONS = {
    "NAME": "a name",
    "INT": "a number",
    "GREATER": "'>'",
    "_CODE": "'<<<'",
    "_METADATA": "'<metadata>'",
    _END: "the end of the file",
}


@cache
def _grammar() -> Lark:
    return Lark.open(
        "grammar.lark",
        rel_to=__file__,
        start="program",
        parser="lalr",
        lexer="basic",
        propagate_positions=True,
    )


def parse(source: Source) -> Syntax:
    symbols = {terminal.pattern.value: terminal.name for terminal in _grammar().terminals}
    parser: Any = _grammar().parse_interactive("")  # Its methods have no annotations.
    end = 0
    try:
        for kind, start, end in Scanner(source, symbols, lambda kind: kind in parser.choices()):
            parser.feed_token(Token(kind, source.text[start:end], start_pos=start, end_pos=end))
        program: Syntax = parser.feed_token(Token(_END, "", start_pos=end))
    except UnexpectedToken as error:
        raise source.error(
            error.token.start_pos, _complaint(error.token, parser.accepts(), symbols)
        ) from None
    return program


def _complaint(found: Token, expected: Iterable[str], symbols: Mapping[str, str]) -> str:
    descriptions = {kind: repr(symbol) for symbol, kind in symbols.items()} | _DESCRIPTIONS
    *others, last = sorted({descriptions[kind] for kind in expected})
    shown = repr(found.value[:30]) if found.type in ("NAME", "INT") else descriptions[found.type]
    if found.isalpha() and found.value in symbols:
        shown = f"the reserved word {shown}"
    return f"expected {', '.join(others)}{' or ' if others else ''}{last}, but found {shown}"
