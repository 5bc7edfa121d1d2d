"""Runs records through a graph depth-first, on an explicit stack that can be stopped and handed on."""

from __future__ import annotations

import gc
import time
import weakref
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import AbstractContextManager
from itertools import groupby
from operator import length_hint
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct, field

from snet.engine.codegen import Advance, Code, Combining, Entry, Path, Place
from snet.engine.graph import Graph
from snet.engine.routers import Start
from snet.engine.storage.storage import Storage
from snet.engine.storage.store import Store
from snet.engine.storage.timers import Timers
from snet.model.errors import BoxError, StateLimit
from snet.model.net import Step
from snet.model.patterns import Record

T = TypeVar("T")

Run = tuple[int, Path, list[Record]]

# What a loop yields instead of a record when its time is up.
PAUSE: Record = {}
MAX_CIRCULATING = 5_000_000

_PLAIN_ITERATORS: tuple[type, ...] = (type(iter([])), type(iter(())))


class Grouped(NamedTuple):
    """What the box at a node has done, which takes groups of `size`."""

    node: int
    size: int
    rows: int
    seconds: float


class Context(Struct):
    """What all the machines of one job share on one core."""

    clock: Callable[[], float] = time.perf_counter
    # Told of each step and record before it runs; a simulator moves `clock` on from here.
    charge: Callable[[Step, Record], None] | None = None
    # Set while a lane looks for the record that kills its core. It runs this before it gives a record to
    # the user's code, and leaves the record out if it returns True.
    is_poison: Callable[[Any], Generator[None, None, bool]] | None = None
    deadline: float = float("inf")
    late: int = 0
    # How many lanes the job began with.
    first_lanes: int = 1
    # Since the last firing ended.
    grouped: list[Grouped] = field(default_factory=list)
    # The errors of the records that were set aside, or None if an error is to end the job.
    rejected: list[BoxError] | None = None
    # Makes a block raise TimeoutError once it has run for so many seconds. None where that cannot be done.
    time_limit: Callable[[float], AbstractContextManager[object]] | None = None
    # Whether the process is a core's, and not the user's own.
    owns_process: bool = False
    storage: Storage = field(default_factory=Storage)
    # By lane: its storages in all the job's steps.
    storages: dict[int, list[Storage]] = field(default_factory=dict)
    _closers: list[tuple[Step, Callable[[], Any]]] = field(default_factory=list)
    _instances: list[Callable[[], bool]] = field(default_factory=list)
    machines: weakref.WeakSet[Machine] = field(default_factory=weakref.WeakSet)

    @property
    def keeps_something(self) -> bool:
        return bool(self._closers)

    def reject(self, error: Exception) -> None:
        """Set the record of a `BoxError` aside if the job allows it. Otherwise raise `error`."""
        if self.rejected is None or not isinstance(error, BoxError):
            raise error
        self.rejected.append(error)

    def store(self, name: str, slot_of: Callable[[Any], Hashable] | None = None) -> Store:
        """The lane's store of this name. `slot_of` gives a key's slot, unless the keys are slots."""
        return self.storage.store(name, "", slot_of)

    def timers(self, name: str) -> Timers:
        return self.storage.timers(name, "")

    def close_later(self, step: Step, close: Callable[[], Any]) -> None:
        self._closers.append((step, close))

    def watch(self, instance: object) -> None:
        """Have `release` make sure that this instance of a class box goes."""
        try:
            reference = weakref.ref(instance)
            self._instances.append(lambda: reference() is not None)
        except TypeError:
            self._instances.append(lambda: True)

    def close(self) -> None:
        """Close every class box, and then raise the first error if any failed to."""
        failures = []
        while self._closers:
            step, close = self._closers.pop()
            try:
                close()
            except Exception as error:
                failures.append(step.failure(None, error))
        if failures:
            raise failures[0]

    def release(self) -> None:
        """Free the class boxes of a job that is over. Python collects cycles by the count of objects, not by
        their size, so a model in one could stay for hours."""
        while self.machines:
            self.machines.pop().release()
        self.storage = Storage()
        while self.storages:
            for storage in self.storages.popitem()[1]:
                storage.close()
        if any(is_alive() for is_alive in self._instances):
            gc.collect()


class Machine:
    """Runs the nodes for which `runs` is true. A record that reaches any other node leaves.

    Records leave in order into `out`. With `marks_places`, `places` says where each is to go on.
    """

    def __init__(
        self,
        graph: Graph,
        context: Context,
        runs: Callable[[int], bool] = bool,
        *,
        marks_places: bool = False,
        within: str = "",
    ) -> None:
        self.graph = graph
        self.context = context
        self.runs = runs
        self.marks_places = marks_places
        # What the names of its stores begin with, if this graph is the body of a loop.
        self.within = within
        # By the node of a fold. Records that reach it are added to this, instead of leaving.
        self.combiners: dict[int, Combining] = {}
        self._compiled: dict[int, Advance] = {}
        self._made: dict[int, Any] = {}
        context.machines.add(self)

    def release(self) -> None:
        """Compiled code refers back to its machine. This breaks the cycle, and the machine with it."""
        vars(self).clear()

    def once(self, node: int, make: Callable[[], T]) -> T:
        if node not in self._made:
            self._made[node] = make()
        made: T = self._made[node]
        return made

    def store(
        self,
        node: int,
        role: str,
        path_of: Callable[[Any], Path] | None = None,
        held: Callable[[Any], int] | None = None,
    ) -> Store:
        """`path_of` gives the path of a key's replica, unless the keys are paths."""
        name, title = f"{self.within}{self.graph.state_name(node)}{role}", self.graph.nodes[node].step.title
        return self.context.storage.store(name, title, path_of, held)

    def run(
        self, stack: list[Entry], out: list[Record], places: list[Place], *, until_several: bool = False
    ) -> None:
        """Work until the stack is empty or the context's deadline passes, but do at least one step."""
        compiled, clock, deadline = self._compiled, self.context.clock, self.context.deadline
        while stack:
            if until_several and (len(stack) > 1 or length_hint(stack[0][2], 2) > 1):
                return
            entry = stack.pop()
            advance = compiled.get(entry[0])
            if advance is None:
                advance = compiled[entry[0]] = Code(self, entry[0]).compile()
            advance(entry, stack, out, places, deadline)
            if clock() > deadline:
                return

    def make_stores(self) -> None:
        """Compile every node with state, if there is state to restore."""
        for node in self.graph.with_state() if self.context.storage.is_restoring else ():
            if node not in self._made:
                Code(self, node).compile()

    def entries(self, record: Record, path: Path) -> list[Entry]:
        """A stack on which `record` is about to enter this graph."""
        if type(record) is Start:
            return [(start, path, iter((record,))) for start in reversed(self.graph.starts)]
        return [(self.graph.entry, path, iter((record,)))]

    def hand_back(self, stack: list[Entry], most: int) -> tuple[list[Run], list[Entry], list[Run]]:
        """Take a stopped stack apart, in order: records, a stack that cannot leave this core, more records.

        A generator cannot travel, so it is drawn on until the deadline or until there are `most` records,
        and stays if it has more to give.
        """
        before: list[Run] = []
        drawn = 0
        while stack:
            node, path, records = stack[-1]
            if isinstance(records, _PLAIN_ITERATORS):
                taken, exhausted = list(records), True
            else:
                taken, exhausted = self._draw(records, most - drawn)
            if taken:
                before.append((node, path, taken))
                drawn += len(taken)
            if not exhausted:
                break
            stack.pop()
        plain = next((n for n, entry in enumerate(stack) if not isinstance(entry[2], _PLAIN_ITERATORS)), 0)
        after = [(node, path, list(records)) for node, path, records in reversed(stack[:plain])]
        return before, stack[plain:], [run for run in after if run[2]]

    def _draw(self, records: Iterator[Record], most: int) -> tuple[list[Record], bool]:
        clock, deadline = self.context.clock, self.context.deadline
        taken: list[Record] = []
        if most <= 0:
            return taken, False
        for record in records:
            if record is not PAUSE:
                taken.append(record)
            if len(taken) >= most or clock() > deadline:
                return taken, False
        return taken, True


def runs_of(places: list[Any], records: list[Record]) -> list[Run]:
    """Neighbouring records that go to the same place, together."""
    remaining = iter(records)
    return [(node, path, [next(remaining) for _ in same]) for (node, path), same in groupby(places)]


def has_generator(stack: list[Entry]) -> bool:
    return not all(isinstance(records, _PLAIN_ITERATORS) for _, _, records in stack)


def require_bounded(circulating: int, step: Step) -> None:
    if circulating > MAX_CIRCULATING:
        raise StateLimit(f"{step.title} has over {MAX_CIRCULATING:,} records going round. Does it ever end?")
