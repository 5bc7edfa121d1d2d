"""A part of a net that runs whole on the core that owns its state: a cell, or a loop with state inside."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from snet.engine.graph import Graph
from snet.engine.keyed import Emitted, Lane, Moment, Operator, Partition
from snet.engine.machine import Context, Machine, require_bounded
from snet.model.labels import ALL, Labels
from snet.model.net import Key, Net, Step
from snet.state.stateful import Stateful


class Region(Operator):
    """`splits` is how many splits it stands inside."""

    def __init__(self, kind: str, name: str, body: Graph, key: Key | None, splits: int) -> None:
        self.kind = kind
        self.name = name
        self.body = body
        self.key = key
        self.splits = splits
        self.starts = bool(body.starts)
        step = body.nodes[body.entry].step
        # Its one step, if it is around no more than that.
        self.stateful = step if kind == Stateful.kind and isinstance(step, Stateful) else None
        self.takes_lazy_records = self.stateful is not None
        self.keeps_records = self.stateful is None

    @classmethod
    def around(cls, net: Net, body: Graph, splits: int) -> Region:
        key = getattr(net, "key", None)
        if isinstance(net, Step):
            return cls(net.kind, net.name, body, key, splits)
        return cls(net.name, "around " + net._first_step().strip("'"), body, key, splits)

    def slot_reader(self, path_of: Callable[[Any], Any] | None) -> Callable[[Any], Hashable] | None:
        """What gives the slot of a key in one of its stores, by the path of that key's replica."""
        if self.kind == Stateful.kind:
            return None
        splits, is_split = self.splits, self.key is not None

        def slot_of(key: Any) -> Hashable:
            path = path_of(key) if path_of and (splits or is_split) else key
            own = path[splits] if is_split else None
            return (path[:splits], own) if splits else own

        return slot_of

    def needed_labels(self, later: Labels) -> Labels:
        return self.stateful.needed_labels(later) if self.stateful else ALL

    def lane(self, context: Context) -> Lane:
        return _RegionLane(self, context)


class _RegionLane(Lane):
    def __init__(self, region: Region, context: Context) -> None:
        self._region = region
        self._machine = Machine(region.body, context)

    def restore(self, saved: list[Any]) -> None:
        self._machine.make_stores()
        for store in self._machine.context.storage.stores.values():
            store.slot_of = self._region.slot_reader(store.slot_of)

    def consume(self, part: Partition, moment: Moment, emitted: Emitted) -> Iterator[None]:
        machine, context, out = self._machine, self._machine.context, emitted.records
        ranks, paths = emitted.ranks, emitted.paths
        if step := self._region.stateful:
            store = step.store(machine, self._region.body.entry)
            store.prefetch(part.slots())
            if not (context.is_poison or context.charge or any(part.paths)):
                yield from step.consume(part, store, context, emitted)
                return
        for position, path, record in zip(part.positions, part.paths, part.records, strict=True):
            if context.is_poison and (yield from context.is_poison(record)):
                continue
            stack = machine.entries(record, path)
            while stack:
                machine.run(stack, out, [])
                while len(ranks) < len(out):
                    ranks.append(position)
                    paths.append(path)
                if context.clock() > context.deadline:
                    require_bounded(len(stack), self._region)
                    yield
