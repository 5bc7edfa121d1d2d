"""Records, and the label sets and guards that they match."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

from snet.model.callables import finishing, require_function
from snet.model.callables import name_of as name_of
from snet.model.errors import ProgramError

Record = dict[str, Any]
Variant = frozenset[str]
Shape = tuple[str, ...]
Test = Callable[[Record], Any]
T = TypeVar("T")

_MAX_SHAPES = 4096

# Values of these types can stand in two records at once.
IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})

# In a service, the label that says which call a record belongs to.
CALL = "lpel.call"


def binding_tags(labels: Iterable[str]) -> Variant:
    return frozenset(label for label in labels if isinstance(label, str) and label.startswith("<#"))


def fits(labels: Collection[str], variant: Variant) -> bool:
    """S-Net's subtyping: all of the variant's labels, and exactly its binding tags."""
    return variant.issubset(labels) and binding_tags(labels) <= variant


def show(labels: Iterable[str]) -> str:
    return "{" + ", ".join(sorted(map(str, labels))) + "}"


class ByShape(dict[Shape, T]):
    """Remembers an answer for each `tuple(record)`: streams have few shapes and many records."""

    def __init__(self, answer: Callable[[Shape], T]) -> None:
        self._answer = answer

    def __missing__(self, shape: Shape) -> T:
        if len(self) >= _MAX_SHAPES:
            self.clear()
        answer = self[shape] = self._answer(shape)
        return answer


class Pattern:
    """Labels that a record must have, and optionally a guard that it must then satisfy."""

    def __init__(self, labels: Iterable[str], guard: Test | None = None, guard_text: str = "...") -> None:
        self.labels = frozenset(labels)
        self.guard = guard
        self._guard_text = guard_text

    def admits(self, labels: Collection[str]) -> bool:
        """Whether a record with these labels can match, if the guard agrees."""
        return fits(labels, self.labels)

    def __str__(self) -> str:
        return show(self.labels) + (f" if {self._guard_text}" if self.guard else "")


class Predicate(Pattern):
    """A Python function that decides alone, whatever the labels."""

    def __init__(self, guard: Test) -> None:
        super().__init__((), finishing(guard), name_of(guard))

    def admits(self, labels: Collection[str]) -> bool:
        return True

    def __str__(self) -> str:
        return self._guard_text


PatternLike = Pattern | str | Collection[str] | Test


def as_pattern(given: PatternLike) -> Pattern:
    if isinstance(given, Pattern):
        return given
    if isinstance(given, str):
        return Pattern([given])
    if callable(given):
        require_function(given, "a pattern", returns=True)
        return Predicate(given)
    if isinstance(given, Collection) and all(isinstance(label, str) for label in given):
        return Pattern(given)
    raise ProgramError(f"a pattern is a label, a set of labels or a function of the record, not {given!r}")


def any_of(patterns: tuple[Pattern, ...]) -> Test:
    """A fast test for whether a record matches at least one of `patterns`."""
    if len(patterns) == 1 and isinstance(patterns[0], Predicate) and patterns[0].guard:
        return patterns[0].guard
    guards = ByShape(lambda shape: [pattern.guard for pattern in patterns if pattern.admits(shape)])

    def test(record: Record) -> bool:
        for guard in guards[tuple(record)]:  # noqa: SIM110 - a generator costs three times as much
            if guard is None or guard(record):
                return True
        return False

    return test
