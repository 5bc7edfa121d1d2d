"""Lets a record jump over the replicas of a star that could only pass it on.

The usual way to fold in S-Net is `(cell .. ([] | merge)) * {done}`: the n-th piece walks past n - 1 cells
that are full or spent, which takes quadratic time. But a full slot never empties. So if all that a replica
can do to some kind of record is hold it in one of k cells, it passes that kind on unchanged once k of them
have entered, and counting them tells which replica is the first that matters.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter

from snet.engine.codegen import Code, Path
from snet.engine.routers import Router
from snet.model.net import Named, Net, Parallel, Serial, Step
from snet.model.patterns import ByShape, Shape, Variant
from snet.model.routing import Types
from snet.state.cell import Cell

# A label set, and how many cells of one replica may hold a record that has it.
Kind = tuple[Variant, int]


class Bypass(Router):
    kind = "replica"
    name = "bypass"
    has_state = True

    def __init__(self, body: Net, types: Types) -> None:
        self._body = body
        self._types = types

    def write(self, code: Code) -> None:
        kinds, jump = code.once(lambda: (ByShape(self._kind), self._build(code)))
        code.add(f"if kind := {code.bind(kinds)}[tuple(r)]: path = {code.bind(jump)}(path, kind)")

    def _build(self, code: Code) -> Callable[[Path, Kind], Path]:
        counts = code.machine.store(code.node, "counts", itemgetter(0))

        def jump(path: Path, kind: Kind) -> Path:
            star, depth = path[:-1], path[-1]
            # The count starts at the replica where this kind first turned up.
            first, entered = counts[star, kind] or (depth, 0)
            frontier = first + entered // kind[1]
            if not first <= depth <= frontier:
                return path
            counts[star, kind] = first, entered + 1
            return (*star, frontier)

        return jump

    def _kind(self, shape: Shape) -> Kind | None:
        labels = frozenset(shape)
        cells = self._cells_in_the_way(self._body, labels)
        return (labels, cells) if cells else None

    def _cells_in_the_way(self, net: Net, labels: Variant) -> int | None:
        """None if `net` can do more to such a record than hold it, or if that depends on its values."""
        match net:
            case Cell():
                guards = [pattern.guard for pattern in net.patterns if pattern.admits(labels)]
                return None if any(guards) else min(len(guards), 1)
            case Step():
                return 0 if net.leaves_alone(labels) else None
            case Parallel():
                chosen = self._types.choose(net, labels)
                return None if chosen is None else self._cells_in_the_way(net.parts[chosen], labels)
            case Serial() | Named():
                counts = [self._cells_in_the_way(part, labels) for part in net.parts]
                return None if None in counts else sum(filter(None, counts))
        return None
