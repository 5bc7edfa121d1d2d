"""Functions of a record that only look up labels and compare, so that nobody can tell when they are called.

On merged sources, such a key or test often begins by asking for the source. What it gives for all records of
one source can then be found in one call, with stand-ins for the other values.
"""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any

from snet.model.callables import enclosed_by

# No call, attribute, assignment outside, handler or loop.
_HARMLESS = re.compile(
    r"RESUME|NOP|NOT_TAKEN|COPY|COPY_FREE_VARS|SWAP|POP_TOP|RETURN_(VALUE|CONST)|TO_BOOL|UNARY_NOT|COMPARE_OP"
    r"|CONTAINS_OP|BINARY_(SUBSCR|OP)|LOAD_(CONST|SMALL_INT|GLOBAL|DEREF)|(LOAD|STORE)_FAST\w*|JUMP_FORWARD"
    r"|(POP_)?JUMP_(FORWARD_)?IF_\w+|BUILD_TUPLE"
)


def is_harmless(function: Any) -> bool:
    if type(function) is not FunctionType or function.__defaults__ or function.__kwdefaults__:
        return False
    if not all(map(_HARMLESS.fullmatch, _operations(function.__code__))):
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
    if not is_harmless(function) or any("NONE" in name for name in _operations(function.__code__)):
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


@functools.lru_cache(256)
def _operations(code: CodeType) -> frozenset[str]:
    """`+=` and its kin may change a list in the record."""
    return frozenset(
        each.opname + "!" * (each.opname == "BINARY_OP" and each.argrepr.endswith("="))
        for each in dis.get_instructions(code)
    )
