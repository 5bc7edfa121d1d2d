"""A part of a net that runs whole on the core that owns its state: a cell, or a loop with state inside."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from snet.engine.graph import Graph
from snet.engine.keyed import Emitted, Lane, Moment, Operator, Partition
from snet.engine.machine import Context, Machine, require_bounded
from snet.model.net import Key, Net, Step


class Region(Operator):
    def __init__(self, kind: str, name: str, body: Graph, key: Key | None) -> None:
        self.kind = kind
        self.name = name
        self.body = body
        self.key = key
        self.starts = bool(body.starts)

    @classmethod
    def around(cls, net: Net, body: Graph) -> Region:
        key = getattr(net, "key", None)
        if isinstance(net, Step):
            return cls(net.kind, net.name, body, key)
        return cls(net.name, "around " + net._first_step().strip("'"), body, key)

    def lane(self, context: Context) -> Lane:
        return _RegionLane(self, context)


class _RegionLane(Lane):
    def __init__(self, region: Region, context: Context) -> None:
        self._region = region
        self._machine = Machine(region.body, context)

    def save(self) -> dict[str, Any]:
        context = self._machine.context
        return {"stores": context.restored | {store.place: store.entries for store in context.stores}}

    def restore(self, saved: dict[str, Any]) -> None:
        self._machine.context.restored = saved["stores"]
        self._machine.make_stores()

    def consume(self, part: Partition, moment: Moment, emitted: Emitted) -> Iterator[None]:
        machine, context, out = self._machine, self._machine.context, emitted.records
        for position, path, record in zip(part.positions, part.paths, part.records, strict=True):
            stack = machine.entries(record, path)
            while stack:
                machine.run(stack, out, [])
                if new := len(out) - len(emitted.ranks):
                    emitted.ranks += [position] * new
                    emitted.paths += [path] * new
                if context.clock() > context.deadline:
                    require_bounded(len(stack), self._region)
                    yield
