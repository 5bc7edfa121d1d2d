"""The bytecode of users' functions, in one spelling for all versions of Python."""

from __future__ import annotations

import dis
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any

# An instruction's name and what it works on.
Operation = tuple[str, Any]

_IDLE = {"COPY_FREE_VARS", "EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL", "RESUME", "TO_BOOL"}
_SPELLINGS = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_SMALL_INT": "LOAD_CONST"}


@functools.lru_cache(1024)
def operations(code: CodeType) -> tuple[Operation, ...]:
    """Without those that only prepare another, and with three kinds of our own.

    A `LANDING` stands wherever a jump lands, so that a run without one is carried out as it is written.
    `INPLACE_OP` is `+=` and its kin. `LOOP` is a jump back to anywhere but the head of a `for`.
    """
    instructions = list(dis.get_instructions(code))
    # A jump lands on an instruction's prefixes, if it has any.
    heads: set[int] = set()
    for each in reversed(instructions):
        if each.opname == "FOR_ITER" or (each.opname == "EXTENDED_ARG" and each.offset + 2 in heads):
            heads.add(each.offset)
    return tuple(operation for each in instructions for operation in _spelt(each, heads))


def _spelt(instruction: dis.Instruction, heads: set[int]) -> Iterator[Operation]:
    what, on = instruction.opname.replace("_BORROW", "").replace("_FORWARD_IF", "_IF"), instruction.argval
    if instruction.is_jump_target:
        yield "LANDING", None
    if what.count("FAST") == 2:
        cut = what.index("FAST") + len("FAST")
        yield from zip((what[:cut], what[cut + 1 :]), on, strict=True)
    elif what == "BINARY_OP":
        sign = instruction.argrepr
        yield "INPLACE_OP" if sign.endswith("=") else what, sign.removesuffix("=")
    elif what == "BINARY_SUBSCR":
        yield "BINARY_OP", "[]"
    elif "BACKWARD" in what and on not in heads:
        yield "LOOP", on
    elif what not in _IDLE:
        yield _SPELLINGS.get(what, what), on


def operations_within(code: CodeType) -> list[Operation]:
    return [operation for inner in nested(code) for operation in operations(inner)]


def nested(code: CodeType) -> Iterator[CodeType]:
    """This code, and that of the functions and generator expressions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that it names."""
    return tuple(dict.fromkeys(name for inner in nested(code) for name in inner.co_names))
