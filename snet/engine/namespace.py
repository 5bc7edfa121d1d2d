"""Builds Python functions from lines of source.

Only names made here enter the source. Labels, functions and all else that a program supplies are bound
as values, so nothing in a program can become code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any


class Namespace:
    def __init__(self, **values: object) -> None:
        # The globals of the functions that are defined here.
        self.values: dict[str, Any] = values

    def bind(self, value: object) -> str:
        """A name by which the source can refer to `value`."""
        self.values[name := f"v{len(self.values)}"] = value
        return name

    def define(self, name: str, parameters: str, body: Sequence[str]) -> Callable[..., Any]:
        source = "\n".join([f"def {name}({parameters}):", *indented(body)])
        defined: dict[str, Callable[..., Any]] = {}
        exec(compile(source, f"<snet {name}>", "exec"), self.values, defined)
        return defined[name]


def indented(lines: Sequence[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line for line in lines]
