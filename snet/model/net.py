"""The tree that a program is: steps at the leaves, combinators above them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any

from snet.model.allotment import Allotment
from snet.model.callables import require_function
from snet.model.errors import Error, ProgramError, blame
from snet.model.labels import ALL, Labels
from snet.model.patterns import Pattern, PatternLike, Record, Test, Variant, as_pattern

MAX_DEPTH = 100
MAX_NODES = 50_000
_MAX_DRAWN_NODES = 2000

Key = str | tuple[str, ...] | list[str] | Callable[[Record], Hashable]
# The labels of an output, and the labels that were consumed on the way to it.
Flow = tuple[Variant, Variant]


class Net:
    """A stream program, or a part of one. Nets are immutable; each use of one is a separate instance."""

    name = "net"
    parts: tuple[Net, ...] = ()
    depth = 1
    size = 1
    has_state = False

    def __rshift__(self, other: Net) -> Net:
        return Serial(self, other)

    def __or__(self, other: Net) -> Net:
        from snet.model.routing import require_choosable

        parallel = Parallel(self, other)
        require_choosable(parallel)
        return parallel

    def __rrshift__(self, other: object) -> Net:
        raise _not_a_net(other)

    __ror__ = __rrshift__

    def star(self, *until: PatternLike) -> Net:
        """Apply this net again and again until a record matches one of `until`, tested before each round."""
        return Star(self, _patterns(until, "star"))

    def split(self, key: Key) -> Net:
        """One replica of this net, with its own state, for each value of `key`."""
        return Split(self, key)

    def feedback(self, *again: PatternLike) -> Net:
        """Send the outputs that match one of `again` back into this one instance."""
        return Feedback(self, _patterns(again, "feedback"))

    def _adopt(self, parts: Iterable[Net]) -> None:
        self.parts = tuple(parts)
        for part in self.parts:
            if not isinstance(part, Net):
                raise _not_a_net(part)
        self.depth = 1 + max(part.depth for part in self.parts)
        self.size = 1 + sum(part.size for part in self.parts)
        self.has_state = any(part.has_state for part in self.parts)
        if self.depth > MAX_DEPTH:
            raise ProgramError(f"the {self.name} around {self._first_step()} is nested over {MAX_DEPTH} deep")
        if self.size > MAX_NODES:
            raise ProgramError(f"the {self.name} around {self._first_step()} has over {MAX_NODES:,} nodes")

    def _first_step(self) -> str:
        return self.parts[0]._first_step() if self.parts else repr(self.name)

    def _repr_svg_(self) -> str | None:
        """What a notebook shows."""
        from snet.model.drawing import svg

        return svg(self) if self.size <= _MAX_DRAWN_NODES else None

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.parts))})" if self.parts else self.name


class Step(Net):
    """A leaf: one record in, any number out.

    A subclass either gives `build`, or has a method `write` that puts its work into the stage's code.
    """

    kind = "box"
    # Routers run in whichever stage reaches them, so `fuse=False` gives them no task of their own.
    is_router = False
    # True for an initialiser, which is given one empty record when its replica is made.
    starts = False
    # True for a step that is best given many records at once.
    gathers = False
    # At most how many records it takes at once, and for how many seconds one may wait for the others.
    group: tuple[int, float] | None = None
    # Whether the user has set that time.
    limits_wait = False
    # For a box that waits: how many of its calls may be under way.
    concurrency = 0
    # For a box that only some cores are to have.
    allotment: Allotment | None = None

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name!r}"

    def variants(self) -> tuple[Variant, ...]:
        """The label sets that it accepts, for routing."""
        return (frozenset(),)

    def flows(self, labels: Variant) -> Iterable[Flow] | None:
        """What a record with these labels may turn into, or None if only running it can tell."""
        return None

    def needed_labels(self, later: Labels) -> Labels:
        """The labels of its input that can make a difference, if only `later` of its output's can."""
        return ALL

    def leaves_alone(self, labels: Variant) -> bool:
        """Whether every record with these labels is sure to come out as it went in, with no other effect."""
        return False

    def settings(self) -> object:
        """What must stay the same for its saved state to keep its meaning. Checkpoints hold the `repr`."""
        return None

    def build(self) -> Callable[[Record], Any]:
        """A function from a record to a new record, None, or a list or iterator of new records."""
        raise NotImplementedError

    def failure(self, record: Any, error: BaseException) -> Error:
        return blame(self.title, self.name, record, error)


class Identity(Step):
    """Passes every record on unchanged."""

    name = "[]"
    is_router = True

    def flows(self, labels: Variant) -> Iterable[Flow]:
        return [(labels, frozenset())]

    def needed_labels(self, later: Labels) -> Labels:
        return later

    def leaves_alone(self, labels: Variant) -> bool:
        return True


class Serial(Net):
    name = "serial"

    def __init__(self, *parts: Net) -> None:
        self._adopt(_flattened(parts, Serial))


class Parallel(Net):
    """Each record enters the branch that it matches best; the leftmost wins a tie."""

    name = "parallel"

    def __init__(self, *branches: Net) -> None:
        self._adopt(_flattened(branches, Parallel))


class Branch(Net):
    name = "branch"

    def __init__(self, test: Test, then: Net, otherwise: Net) -> None:
        self.test = test
        self._adopt([then, otherwise])


class Tee(Net):
    name = "tee"

    def __init__(self, *branches: Net) -> None:
        self._adopt(branches)


class Star(Net):
    name = "star"

    def __init__(self, body: Net, exits: Iterable[Pattern]) -> None:
        self.body = body
        self.exits = tuple(exits)
        self._adopt([body])


class Split(Net):
    name = "split"

    def __init__(self, body: Net, key: Key) -> None:
        self.body = body
        self.key = checked_key(key)
        self._adopt([body])


class Feedback(Net):
    name = "feedback"

    def __init__(self, body: Net, again: Iterable[Pattern]) -> None:
        self.body = body
        self.again = tuple(again)
        self._adopt([body])


class Named(Net):
    """A net under a name. Declared `inputs` take the place of the inferred ones in routing."""

    def __init__(self, name: str, body: Net, inputs: Iterable[Variant] | None = None) -> None:
        self.name = name
        self.body = body
        self.inputs = None if inputs is None else tuple(inputs)
        self._adopt([body])


def checked_key(key: Key) -> Key:
    if callable(key):
        require_function(key, "a key or value", returns=True)
    if isinstance(key, str) or callable(key):
        return key
    if isinstance(key, tuple | list) and key and all(isinstance(label, str) for label in key):
        return tuple(key)
    raise ProgramError(f"a key is a label, a tuple of labels or a function of the record, not {key!r}")


def _flattened(parts: Iterable[Net], kind: type[Net]) -> Iterable[Net]:
    for part in parts:
        yield from part.parts if type(part) is kind else [part]


def _patterns(given: tuple[PatternLike, ...], combinator: str) -> list[Pattern]:
    if not given:
        raise ProgramError(f"{combinator}() needs a label, a set of labels or a function of the record")
    return [as_pattern(pattern) for pattern in given]


def _not_a_net(value: object) -> ProgramError:
    shown = getattr(value, "__name__", None) or value
    return ProgramError(f"{shown!r} is not a net. Wrap a function with snet.box, snet.map or snet.where.")
