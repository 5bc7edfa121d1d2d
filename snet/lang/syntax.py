"""Reading labels and places off the syntax tree."""

from __future__ import annotations

from typing import Any

# A lark tree or token. Which it is, and what its children are, follows from the rule in grammar.lark.
Syntax = Any


def start_of(syntax: Syntax) -> int:
    start: int = (syntax.meta if hasattr(syntax, "meta") else syntax).start_pos
    return start


def label_of(syntax: Syntax) -> str:
    """The key that a field, tag or binding tag has in a record."""
    if isinstance(syntax, str):
        return str(syntax)
    [inner] = syntax.children
    return {"tag": f"<{inner}>", "binding_tag": f"<#{inner}>"}.get(syntax.data) or label_of(inner)


def labels_of(syntax: Syntax) -> list[str]:
    return [label_of(child) for child in syntax.children]
