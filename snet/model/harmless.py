"""Functions of a record that only look up labels and compare, so that nobody can tell when they are called.

On merged sources, such a key or test often begins by asking for the source. What it gives for all records of
one source can then be found in one call, with stand-ins for the other values.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from snet.model.bytecode import operations
from snet.model.callables import enclosed_by

# No call, attribute, assignment outside, handler or loop, and no `+=`, which may change a list in the record.
_HARMLESS = re.compile(
    r"LANDING|COPY|SWAP|POP_TOP|RETURN_(VALUE|CONST)|UNARY_NOT|(COMPARE|CONTAINS|BINARY)_OP|BUILD_TUPLE"
    r"|LOAD_(CONST|GLOBAL|DEREF)|(LOAD|STORE)_FAST\w*|JUMP_FORWARD|(POP_)?JUMP_IF_\w+"
)


def is_harmless(function: Any) -> bool:
    if type(function) is not FunctionType or function.__defaults__ or function.__kwdefaults__:
        return False
    if not all(_HARMLESS.fullmatch(what) for what, _ in operations(function.__code__)):
        return False
    outside = [*map(function.__globals__.get, function.__code__.co_names), *enclosed_by(function).values()]
    return set(map(type, outside)) <= {int, float, str, bool}


def labels_picked(key: Any, source: str, labels: Iterable[str]) -> str | tuple[str, ...] | None:
    """The label or labels whose values a key function gives, in all records that have this source."""
    result = _for_source(key, source, labels)
    if type(result) is tuple and set(map(type, result)) == {_Unknown}:
        return tuple(member.label for member in result)
    return result.label if type(result) is _Unknown else None


def always_passes(test: Any, source: str, labels: Iterable[str]) -> bool:
    return _for_source(test, source, labels) is True


def _for_source(function: Any, source: str, labels: Iterable[str]) -> Any:
    """None if it depends on the other values. A stand-in cannot notice that it is compared with None."""
    if not is_harmless(function) or any("NONE" in what for what, _ in operations(function.__code__)):
        return None
    try:
        return function({label: _Unknown(label) for label in labels} | {"source": source})
    except Exception:
        return None


class _Unknown:
    """A value that can be passed on, and nothing else."""

    def __init__(self, label: str) -> None:
        self.label = label

    __hash__ = __eq__ = __ne__ = __bool__ = __repr__ = None  # type: ignore[assignment]
