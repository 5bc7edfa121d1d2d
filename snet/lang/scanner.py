"""Cuts a program into tokens.

Three rules are beyond a lexer made of regular expressions: comments nest, `<metadata>` is a block only
where a declaration can start, and `>` compares only if an operand follows.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

from snet.lang.source import Source
from snet.model.net import MAX_DEPTH

_NAME = r"[A-Za-z][A-Za-z0-9_]*"
_BLANK = re.compile(r"(?:[ \t\n\f\v]+|//[^\n]*)*")
_COMMENT_MARK = re.compile(r"/\*|\*/")
_METADATA_START = re.compile(r"<metadata(?:\s[^<>]*)?/?>")
_METADATA_MARK = re.compile(r"<!--.*?(?:-->|\Z)|(</metadata\s*>)", re.DOTALL)
_CODE = re.compile(rf"<<<\s*{_NAME}\s*\|.*?>>>", re.DOTALL)
_NESTING = {"(": 1, "{": 1, ")": -1, "}": -1}


class Scanner:
    """`symbols` gives the kind of each fixed token; `expects` asks the parser if a kind may come next."""

    def __init__(self, source: Source, symbols: Mapping[str, str], expects: Callable[[str], bool]) -> None:
        self._source = source
        self._text = source.text
        self._symbols = symbols
        self._expects = expects
        marks = sorted((symbol for symbol in symbols if not symbol.isalpha()), key=len, reverse=True)
        self._token = re.compile(rf"(?P<NAME>{_NAME})|(?P<INT>[0-9]\w*)|{'|'.join(map(re.escape, marks))}")

    def __iter__(self) -> Iterator[tuple[str, int, int]]:
        """The kind, start and end of each token."""
        start, depth = self._skip_blank(0), 0
        while start < len(self._text):
            kind, end = self._block_at(start) or self._token_at(start)
            depth += _NESTING.get(self._text[start], 0)
            if depth > MAX_DEPTH:
                raise self._source.error(start, f"brackets are nested over {MAX_DEPTH} deep")
            yield kind, start, end
            start = self._skip_blank(end)

    def _token_at(self, start: int) -> tuple[str, int]:
        token = self._token.match(self._text, start)
        if token is None:
            raise self._source.error(start, f"unexpected character {self._text[start]!r}")
        if token[0] == ">" and self._expects("GREATER") and self._operand_follows(token.end()):
            return "GREATER", token.end()
        return self._symbols.get(token[0]) or str(token.lastgroup), token.end()

    def _block_at(self, start: int) -> tuple[str, int] | None:
        if self._text.startswith("<<<", start):
            if code := _CODE.match(self._text, start):
                return "_CODE", code.end()
            raise self._source.error(start, "inline code has the form <<< LANGUAGE | CODE >>>")
        opening = _METADATA_START.match(self._text, start)
        if not opening or not self._expects("_METADATA"):
            return None
        if opening[0].endswith("/>"):
            return "_METADATA", opening.end()
        for mark in _METADATA_MARK.finditer(self._text, start):
            if mark[1]:
                return "_METADATA", mark.end()
        raise self._source.error(start, "this <metadata> has no </metadata>")

    def _operand_follows(self, offset: int) -> bool:
        token = self._token.match(self._text, self._skip_blank(offset))
        if token is None:
            return False
        if token[0] in ("!", "!!"):
            return not self._text.startswith(("<", "@"), self._skip_blank(token.end()))
        return token[0] in ("(", "#", "-", "abs") or token[0] not in self._symbols

    def _skip_blank(self, offset: int) -> int:
        while blank := _BLANK.match(self._text, offset):
            offset = blank.end()
            if not self._text.startswith("/*", offset):
                break
            offset = self._skip_comment(offset)
        return offset

    def _skip_comment(self, start: int) -> int:
        depth = 0
        for mark in _COMMENT_MARK.finditer(self._text, start):
            depth += 1 if mark[0] == "/*" else -1
            if depth == 0:
                return mark.end()
        raise self._source.error(start, "this comment has no closing */")
