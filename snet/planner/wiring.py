"""Lays a net out as a graph."""

from __future__ import annotations

from snet.engine.graph import EXIT, Graph, Node
from snet.engine.keyed import Operator
from snet.engine.routers import (
    BestMatch,
    Choice,
    Copy,
    EnterSplit,
    EnterStar,
    Instantiate,
    LeaveReplica,
    NextReplica,
)
from snet.model.errors import ProgramError
from snet.model.net import Branch, Feedback, Identity, Named, Net, Parallel, Serial, Split, Star, Step, Tee
from snet.model.routing import Types
from snet.planner.bypass import Bypass
from snet.planner.loop import AfterLoop, Loop
from snet.state.cell import Cell, CellChain, CellInStar


def wire(net: Net, *, enclosed: bool = False, types: Types | None = None) -> Graph:
    """In the outermost graph each piece of state becomes one `Operator` node. In an `enclosed` graph, which
    runs on one core from entry to exit, state stays where it stands."""
    return _Wiring(enclosed, types or Types()).graph(net)


class _Wiring:
    def __init__(self, enclosed: bool, types: Types) -> None:
        self.nodes = [Node(Identity(), ())]
        self.starts: list[int] = []
        self.replicated: set[int] = set()
        self._enclosed = enclosed
        self._types = types
        # Whether the paths of the nodes now being wired end in the depth of a star.
        self._in_star = False
        self._splits = 0

    def graph(self, net: Net) -> Graph:
        entry = self._wire(net, EXIT)
        return Graph(self.nodes, entry, self.starts[::-1], self.replicated)

    def _add(self, step: Step, *targets: int) -> int:
        self.nodes.append(Node(step, targets))
        if step.starts:
            self.starts.append(len(self.nodes) - 1)
        return len(self.nodes) - 1

    def _wire(self, net: Net, then: int) -> int:
        """Add `net` with its output going to `then`, and return its entry."""
        if not self._enclosed and _needs_region(net):
            from snet.planner.region import Region

            return self._add(Region.around(net, self._enclose(net), self._splits), then)
        match net:
            case Identity():
                return then
            case Operator() if self._enclosed and not net.concurrency:
                raise ProgramError(
                    f"{net.title} cannot stand inside a star or feedback: it emits when time passes or the "
                    "input ends, and a loop has no such moment. Put it before or after the loop."
                )
            case Step() if self._enclosed and net.allotment:
                raise ProgramError(
                    f"{net.title} cannot have instances=, threads= or gpus= inside a feedback loop or a loop "
                    "with state, which runs whole on any core. Put it before or after the loop."
                )
            case Cell() if self._in_star:
                return self._add(CellInStar(net.patterns), then)
            case Step():
                return self._add(net, then)
            case Named():
                return self._wire(net.body, then)
            case Serial():
                for part in reversed(net.parts):
                    then = self._wire(part, then)
                return then
            case Parallel():
                return self._add(BestMatch(net, self._types), *self._wire_branches(net, then))
            case Branch():
                return self._add(Choice.of_test(net.test), *self._wire_branches(net, then))
            case Tee():
                return self._add(Copy(), *self._wire_branches(net, then))
            case Split():
                return self._wire_split(net, then)
            case Star():
                return self._wire_star(net, then)
            case Feedback():
                return self._add(Loop(net, self._enclose(net.body)), self._add(AfterLoop(), then))
        raise ProgramError(f"{net!r} is not a net that can run")

    def _enclose(self, net: Net) -> Graph:
        return wire(net, enclosed=True, types=self._types)

    def _wire_branches(self, net: Net, then: int) -> list[int]:
        return [self._wire(branch, then) for branch in reversed(net.parts)][::-1]

    def _wire_split(self, split: Split, then: int) -> int:
        if split.has_state:
            then = self._add(LeaveReplica(), then)
        first = len(self.nodes)
        self._splits += 1
        replica = self._wire_replica(split, then)
        self._splits -= 1
        self.replicated.update(range(first, len(self.nodes)))
        return self._add(EnterSplit(split.key, split.has_state), replica)

    def _wire_star(self, star: Star, then: int) -> int:
        body = star.body
        while isinstance(body, Named):
            body = body.body
        if type(body) is Cell:
            return self._add(CellChain(body, star.exits), then)
        leave = self._add(LeaveReplica(), then) if star.has_state else then
        test = self._add(Choice.of_exits(star.exits))
        again = self._add(NextReplica(), test) if star.has_state else test
        replica = self._wire_replica(star, again)
        if star.has_state:
            replica = self._add(Bypass(body, self._types), replica)
        self.nodes[test].targets = (leave, replica)
        return self._add(EnterStar(), test) if star.has_state else test

    def _wire_replica(self, net: Star | Split, then: int) -> int:
        outer = self.starts, self._in_star
        self.starts, self._in_star = [], isinstance(net, Star)
        entry = self._wire(net.body, then)
        starts = self.starts[::-1]
        self.starts, self._in_star = outer
        return self._add(Instantiate(), entry, *starts) if starts else entry


def _needs_region(net: Net) -> bool:
    """Whether `net` must run whole on the core that owns its state."""
    if not net.has_state or isinstance(net, Operator):
        return False
    if isinstance(net, Step):
        return not net.starts
    return isinstance(net, Star | Feedback) or (isinstance(net, Split) and _starts(net.body))


def _starts(net: Net) -> bool:
    if isinstance(net, Step):
        return net.starts
    return not isinstance(net, Star | Split) and any(map(_starts, net.parts))
