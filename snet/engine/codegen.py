"""Fuses a run of nodes into one Python function, so that a record costs no dispatch between them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import length_hint
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from snet.engine.namespace import Namespace, indented
from snet.model.net import Identity
from snet.model.patterns import Record

if TYPE_CHECKING:
    from snet.engine.machine import Machine

T = TypeVar("T")

# The split keys and star depths that tell one replica of a node from another.
Path = tuple[Any, ...]
Place = tuple[int, Path]
# Records that wait, in order, to enter one replica of one node.
Entry = tuple[int, Path, Iterator[Record]]
Advance = Callable[[Entry, list[Entry], list[Record], list[Place], float], None]

# Beyond this many nodes a function hands over through the stack, so that compiling stays linear.
_MAX_NODES = 48
_MAX_BRANCHES = 16


class Combining(Protocol):
    """Takes the records that would otherwise leave for a step which only totals them."""

    add: Callable[[Record], None]
    add_results: Callable[[Record, Iterator[Any]], bool]

    def item_adder(self, label: str) -> Callable[[Record, Sequence[Any]], None]: ...


class Code:
    """The function being written, as a step sees it. The current record is the variable `r`.

    A step with a method `write(code)` adds its own lines. Any other is called through its `build`.
    `owned` says that nothing else refers to `r`, so that a step may change it in place.
    """

    DROP = "break"

    def __init__(self, machine: Machine, start: int) -> None:
        self.machine = machine
        self.node = start
        self.owned = False
        self._start = start
        self._namespace = Namespace(clock=machine.context.clock, hint=length_hint)
        self.bind = self._namespace.bind
        self._lines: list[str] = []
        self._ended = False
        self._blocks = [start]
        self._block = 0
        self._written = 0
        # Whether the variable `later` may hold branches of a tee that have yet to run, the next one last.
        self._has_later = machine.graph.has_tee

    @property
    def targets(self) -> tuple[int, ...]:
        return self.machine.graph.nodes[self.node].targets

    def once(self, make: Callable[[], T]) -> T:
        """What `make` returns, made once for this node on this core."""
        return self.machine.once(self.node, make)

    def add(self, *lines: str) -> None:
        self._lines.extend(lines)

    def attempt(self, *lines: str) -> None:
        """Add lines that may raise; the error then names this step and `r`."""
        self.add(*self._attempted(lines))

    def reject(self, error: str) -> str:
        """A line that raises the error which this expression gives, or sets the record aside."""
        return f"{self.bind(self.machine.context.reject)}({error}); {self.DROP}"

    def call(self, build: Callable[[], Callable[[Record], Any]]) -> None:
        """Go on with what the function that `build` makes gives for `r`."""
        self.attempt(f"result = {self.bind(self.once(build))}(r)")
        self.follow("result")

    def follow(self, result: str) -> None:
        """Go on with `result`: a new record, None, or a list or iterator of records."""
        self.add(
            f"if type({result}) is dict: r = {result}",
            f"elif {result} is None: {self.DROP}",
            "else:",
            *indented(self.hand_over((self.targets[0], f"iter({result})"))),
        )
        self.owned = False

    def hand_over(self, *entries: tuple[int, str]) -> list[str]:
        """Lines that leave (node, iterator) pairs on the stack, to run in that order, and return."""
        pushes = [f"stack.append(({node}, path, {records}))" for node, records in reversed(entries)]
        if self._has_later:
            pushes.insert(0, "for node, place, each in later: stack.append((node, place, iter((each,))))")
        return ["if hint(records, 1): stack.append(entry)", *pushes, "return"]

    def fan_out(self, *entries: tuple[int, str]) -> None:
        """End this run of nodes by handing over."""
        self.end(*self.hand_over(*entries))

    def branch_out(self, records: Sequence[str]) -> None:
        """End this run of nodes by going to each target in turn, with the record that is given for it."""
        pairs = list(zip(self.targets, records, strict=True))
        handing = self.hand_over(*((target, f"iter(({record},))") for target, record in pairs))
        if len(pairs) > _MAX_BRANCHES or self._written >= _MAX_NODES:
            self.end(*handing)
            return
        self._blocks += [target for target in dict.fromkeys(self.targets) if target not in self._blocks]
        waiting = "".join(f"({target}, path, {record}), " for target, record in reversed(pairs))
        # The branches of a record that comes alone go on the stack, from where other cores can take them.
        self.end("if not hint(records, 1):", *indented(handing), f"later += ({waiting})")

    def end(self, *lines: str) -> None:
        """End this run of nodes with lines that leave nothing of `r` to go on with."""
        self.add(*lines, self.DROP)
        self._ended = True

    def combiner_ahead(self) -> Combining | None:
        """Where this node's outputs are folded, if they go straight there."""
        return self.machine.combiners.get(self.targets[0])

    def several(self, kept: str | None, outputs: str) -> list[str]:
        """Lines that go on with the records that `outputs` makes of the iterator `results`.

        If each is just `kept | result`, a fold can take the results as they are.
        """
        hand_over = self.hand_over((self.targets[0], outputs))
        if kept is None or (combiner := self.combiner_ahead()) is None:
            return hand_over
        adding = f"if not {self.bind(combiner.add_results)}({kept}, results): {self.DROP}"
        return [*self._attempted([adding]), *hand_over]

    def switch(self, index: str) -> None:
        """End this run of nodes by going to the target that the variable `index` picks."""
        for number, target in enumerate(self.targets):
            # Python nests each elif in the one before, and cannot compile thousands of them.
            keyword = "elif" if number % _MAX_NODES else "if"
            self.add(f"{keyword} {index} == {number}:", *indented(self._jump(target)))
        self._ended = True

    def compile(self) -> Advance:
        body: list[str] = []
        while self._block < len(self._blocks):
            head = self._blocks[self._block]
            body += [f"if at == {head}:", *indented(self._write_block(head))]
            self._block += 1
        body = ["while True:", *indented(body)]
        if self._has_later:
            following = ["if not later: break", "if clock() > deadline:", *indented(self.hand_over())]
            body = ["while True:", *indented([*body, *following, "at, path, r = later.pop()"])]
        lines = [
            "_, base, records = entry",
            *["later = []"] * self._has_later,
            "for r in records:",
            f"    at = {self._start}; path = base",
            *indented(body),
            "    if clock() > deadline:",
            "        stack.append(entry)",
            "        return",
        ]
        return self._namespace.define("advance", "entry, stack, out, places, deadline", lines)

    def _attempted(self, lines: Sequence[str]) -> list[str]:
        rejection = self.reject(f"{self.bind(self.machine.graph.nodes[self.node].step.failure)}(r, error)")
        return ["try:", *indented(lines), "except (Exception, SystemExit) as error:", f"    {rejection}"]

    def _write_block(self, node: int) -> list[str]:
        self._lines, self._ended, self.owned = [], False, False
        while self.machine.runs(node):
            self.node = node
            self._written += 1
            step = self.machine.graph.nodes[node].step
            if (charge := self.machine.context.charge) and not step.is_router:
                self.attempt(f"{self.bind(charge)}({self.bind(step)}, r)")
            if write := getattr(step, "write", None):
                write(self)
            elif type(step) is not Identity:
                self.call(step.build)
            if self._ended:
                return self._lines
            node = self.targets[0]
            if self.machine.graph.sources[node] > 1 or node == self._start or self._written >= _MAX_NODES:
                return self._lines + self._jump(node)
        return self._lines + self._leave(node)

    def _jump(self, node: int) -> list[str]:
        if not self.machine.runs(node):
            return self._leave(node)
        pause = self.hand_over((node, "iter((r,))"))
        if node not in self._blocks:
            if self._written >= _MAX_NODES:
                return pause
            self._blocks.append(node)
        if self._blocks.index(node) > self._block:
            return [f"at = {node}"]
        # A loop may never end, so each round looks at the clock.
        return ["if clock() > deadline:", *indented(pause), f"at = {node}", "continue"]

    def _leave(self, node: int) -> list[str]:
        if (combiner := self.machine.combiners.get(node)) is not None:
            return [f"{self.bind(combiner.add)}(r)", "break"]
        mark = [f"places.append(({node}, path))"] if self.machine.marks_places else []
        return ["out.append(r)", *mark, "break"]
