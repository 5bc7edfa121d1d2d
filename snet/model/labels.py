"""Sets of labels, and which of them a function of a record reads."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter, or_
from types import CodeType, FunctionType, MethodType
from typing import Any

from snet.model.bytecode import Operation, operations

# With these, code can reach a variable without naming it.
_PRYING = frozenset({"locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe", "f_locals"})
_TESTS = ("POP_JUMP_", "JUMP_IF_FALSE_OR_POP", "UNARY_NOT")


@dataclass(frozen=True, slots=True)
class Labels:
    """The `named` labels or, unless it `is_finite`, all but those."""

    named: frozenset[str] = frozenset()
    is_finite: bool = True
    # For some of the named labels: their values are records, of which only these labels are read.
    inner: Mapping[str, frozenset[str]] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, *labels: str) -> Labels:
        return cls(frozenset(labels))

    def __contains__(self, label: object) -> bool:
        return (label in self.named) == self.is_finite

    def __or__(self, other: Labels) -> Labels:
        if self.is_finite and other.is_finite:
            inner = {label: self.inside(label) | other.inside(label) for label in {*self.inner, *other.inner}}
            finite = {label: labels.named for label, labels in inner.items() if labels.is_finite}
            return Labels(self.named | other.named, inner=finite)
        either = self.named | other.named
        return Labels(frozenset(label for label in either if label not in self and label not in other), False)

    def inside(self, label: str) -> Labels:
        """Those that are read of the record under this label."""
        return Labels(self.inner[label]) if label in self.inner else ALL if label in self else NONE

    def without(self, *labels: str) -> Labels:
        named = self.named.difference(labels) if self.is_finite else self.named.union(labels)
        return Labels(named, self.is_finite)

    def among(self, labels: Iterable[str]) -> list[str]:
        return [label for label in labels if label in self]


NONE = Labels()
ALL = Labels(is_finite=False)


def labels_read(key: Any, position: int = 0) -> Labels:
    """Those that a key reads: None, a label, several, or a function with the record at this `position`.

    A function that does anything with the record but look up constant labels may read all of them.
    """
    if key is None:
        return NONE
    if isinstance(key, str):
        return Labels.of(key)
    if isinstance(key, tuple | list):
        return Labels.of(*key)
    if type(key) is itemgetter:
        items: Any = key.__reduce__()[1]
        return Labels.of(*items) if all(type(item) is str for item in items) else ALL
    function, position = (key.__func__, position + 1) if type(key) is MethodType else (key, position)
    return _read_by(function.__code__, position) if type(function) is FunctionType else ALL


@functools.lru_cache(1024)
def _read_by(code: CodeType, position: int) -> Labels:
    """What the code reads of its argument at this position."""
    if code.co_argcount <= position or _PRYING.intersection(code.co_names):
        return ALL
    name = code.co_varnames[position]
    if name in code.co_cellvars:
        return ALL
    run, found = operations(code), NONE
    for at in _uses(run, name):
        if (label := _label_at(run, at)) is None:
            return ALL
        inner = _read_inside(run, at)
        found |= Labels(frozenset([label]), inner={label: inner.named} if inner.is_finite else {})
    return found


def _uses(run: Sequence[Operation], variable: str) -> list[int]:
    return [at for at, (what, on) in enumerate(run) if "FAST" in what and on == variable]


def _read_inside(run: Sequence[Operation], at: int) -> Labels:
    """What is read of the value that is looked up at `at`, there or through a variable that it is put in."""
    if run[at + 2] != ("BINARY_OP", "[]"):
        return ALL
    what, name = run[at + 3]
    if what != "STORE_FAST":
        return _read_at([run[at - 1], run[at], *run[at + 3 : at + 7]], 1)
    reads = (_read_at(run, use) for use in _uses(run, name) if run[use][0] != "STORE_FAST")
    return functools.reduce(or_, reads, NONE)


def _read_at(run: Sequence[Operation], at: int) -> Labels:
    """Of a record that is never empty, so a test of it reads nothing."""
    if (label := _label_at(run, at)) is not None:
        return Labels.of(label)
    match run[at + 1 : at + 4]:
        case [(test, _), *_] if test.startswith(_TESTS):
            return NONE
        case (
            [("LOAD_CONST", None), ("IS_OP", _), *_]
            # Since Python 3.12, this is `and`.
            | [("COPY", 1), ("POP_JUMP_IF_FALSE", _), ("POP_TOP", _)]
        ):
            return NONE
    return ALL


def _label_at(run: Sequence[Operation], at: int) -> str | None:
    """The label that is looked up where the record is used, if that is all that is done with it."""
    if run[at][0] != "LOAD_FAST":
        return None
    match run[at - 1], run[at + 1 : at + 5]:
        case (
            (_, [("LOAD_CONST", str(label)), ("BINARY_OP", "[]"), *_])
            | (_, [("LOAD_ATTR", "get"), ("LOAD_CONST", str(label)), ("CALL", 1), *_])
            | (_, [("LOAD_ATTR", "get"), ("LOAD_CONST", str(label)), ("LOAD_CONST", _), ("CALL", 2)])
            | (("LOAD_CONST", str(label)), [("CONTAINS_OP", _), *_])
        ):
            return label
    return None
