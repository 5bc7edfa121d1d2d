"""Sets of labels, and which of them a function of a record reads."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from types import CodeType, FunctionType, MethodType
from typing import Any

# With these, code can reach a variable without naming it.
_PRYING = frozenset({"locals", "vars", "eval", "exec", "breakpoint", "_getframe", "currentframe", "f_locals"})
_SPELLINGS = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_SMALL_INT": "LOAD_CONST"}


@dataclass(frozen=True, slots=True)
class Labels:
    """The `named` labels or, unless it `is_finite`, all but those."""

    named: frozenset[str] = frozenset()
    is_finite: bool = True

    @classmethod
    def of(cls, *labels: str) -> Labels:
        return cls(frozenset(labels))

    def __contains__(self, label: object) -> bool:
        return (label in self.named) == self.is_finite

    def __or__(self, other: Labels) -> Labels:
        if self.is_finite and other.is_finite:
            return Labels(self.named | other.named)
        either = self.named | other.named
        return Labels(frozenset(label for label in either if label not in self and label not in other), False)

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
    operations = list(_operations(code))
    uses = [at for at, (what, on) in enumerate(operations) if "FAST" in what and on == name]
    labels = [label for at in uses if (label := _label_at(operations, at)) is not None]
    return Labels.of(*labels) if len(labels) == len(uses) else ALL


def _label_at(operations: list[tuple[str, Any]], at: int) -> str | None:
    """The label that is looked up where the record is used, if that is all that is done with it."""
    if operations[at][0] != "LOAD_FAST":
        return None
    match operations[at - 1], operations[at + 1 : at + 5]:
        case (
            (_, [("LOAD_CONST", str(label)), ("BINARY_SUBSCR", _) | ("BINARY_OP", "[]"), *_])
            | (_, [("LOAD_ATTR", "get"), ("LOAD_CONST", str(label)), ("CALL", 1), *_])
            | (_, [("LOAD_ATTR", "get"), ("LOAD_CONST", str(label)), ("LOAD_CONST", _), ("CALL", 2)])
            | (("LOAD_CONST", str(label)), [("CONTAINS_OP", _), *_])
        ):
            return label
    return None


def _operations(code: CodeType) -> Iterator[tuple[str, Any]]:
    """Its bytecode, in one spelling for all versions of Python, with a mark wherever a jump lands."""
    for instruction in dis.get_instructions(code):
        what, on = instruction.opname.replace("_BORROW", ""), instruction.argval
        what = _SPELLINGS.get(what, what)
        if instruction.is_jump_target:
            yield "LANDING", None
        if what.count("FAST") == 2:
            cut = what.index("FAST") + len("FAST")
            yield from zip((what[:cut], what[cut + 1 :]), on, strict=True)
        elif what not in ("EXTENDED_ARG", "PRECALL"):
            yield what, instruction.argrepr if what == "BINARY_OP" else on
