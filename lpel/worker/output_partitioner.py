"""Packs what a firing leaves for the stage at which it goes on."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from lpel.io.sink import TableEncoder
from lpel.wire.messages import Piece
from lpel.wire.payloads import pack
from lpel.wire.program import Program
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.engine.codegen import Path, Place
from snet.engine.graph import EXIT
from snet.engine.keyed import Emitted, Operator, Partition
from snet.engine.lazy_records import LazyRecords
from snet.engine.machine import Context, Run, runs_of
from snet.planner.plan import Plan

if TYPE_CHECKING:
    from snet.columns.table import Table
    from snet.state.combiner import Combiner

_MAX_CHUNK_RECORDS = 4096


class Elsewhere(NamedTuple):
    """Stands for the path of a record that goes past an operator."""

    node: int
    path: Path


class OutputPartitioner:
    def __init__(self, plan: Plan, program: Program, context: Context) -> None:
        self._plan = plan
        self._program = program
        self._context = context
        self._sink = len(plan.stages)
        self._keyed = [index for index, stage in enumerate(plan.stages) if stage.operator] + [self._sink]
        self._titles = [f"the stage {plan.name(index)!r}" for index in range(self._sink)]
        # By the stage of their fold. They are empty between firings.
        self.combiners: dict[int, Combiner] = {}
        for index, stage in enumerate(plan.stages) if plan.has_aggregates else ():
            from snet.state.combiner import Combiner
            from snet.state.fold import Fold
            from snet.state.windowing import Window

            if isinstance(stage.operator, Window):
                stage.operator.sets_aside = program.sets_aside
            elif isinstance(stage.operator, Fold) and stage.operator.combines:
                self.combiners[index] = Combiner(stage.operator, context)

    def piece(self, stage: int, records: list[Record], places: list[Place], *, to_all: bool) -> Piece:
        """The records go on together, to the first stage that any needs. A barrier needs each keyed one."""
        if not (places or to_all or self.combiners):
            return Piece(
                self._sink, len(records), self._for_sink(records, self._titles[stage]) if records else []
            )
        same_place = not places or places.count(places[0]) == len(places)
        nodes = {place[0] for place in (places[:1] if same_place else places)}
        following = min((self._plan.stage_of[node] for node in nodes), default=self._sink)
        if to_all or self.combiners.get(stage + 1):
            following = min(following, self._keyed[bisect_right(self._keyed, stage)])
        where = self._titles[stage]
        if following == self._sink:
            return Piece(following, len(records), self._for_sink(records, where) if records else [])
        places = places or [(EXIT, ())] * len(records)
        if operator := self._plan.stages[following].operator:
            return self._scatter(following, operator, records, places, nodes, to_all, where)
        runs = [(*places[0], records)] if same_place else runs_of(places, records)
        return Piece(following, len(records), [pack(runs, records, where)])

    def piece_of_table(self, node: int, table: Table) -> Piece | None:
        """As `piece`, for a table that has reached `node`. None if what is there needs records."""
        encoder, stage = self._program.encoder, self._plan.stage_of.get(node, self._sink)
        if node == EXIT and isinstance(encoder, TableEncoder):
            return Piece(self._sink, len(table), [encoder.encode_table(table)])
        step = self._plan.stages[stage].operator if stage < self._sink else None
        if not self._plan.has_aggregates:
            return None
        from snet.state.fold import Fold
        from snet.state.windowing import Window

        if not (
            isinstance(step, Fold | Window) and (parts := step.scatter_table(table, self._program.lanes))
        ):
            return None
        packed = {lane: pack(part, (), step.title) for lane, part in parts.items()}
        from snet.state.timed import TimedParts

        if isinstance(parts, TimedParts):
            return Piece(stage, len(table), [], packed, timeline=parts.timeline)
        return Piece(stage, sum(map(len, parts.values())), [], packed)  # type: ignore[arg-type]

    def pieces_of_lazy(
        self, node: int, slices: Iterator[LazyRecords]
    ) -> tuple[list[Piece], LazyRecords | None]:
        """As `piece`, for the operator at `node`. It stops at a slice that has a fault, and gives that."""
        stage, lanes = self._plan.stage_of[node], self._program.lanes
        operator = self._plan.stages[stage].operator
        assert operator
        scattered, count, unfit = [], 0, None
        for records in filter(None, slices):
            try:
                scattered.append(
                    operator.scatter_slice(Partition.of_slice(records, count), lanes, self._context)
                )
            except Exception:
                unfit = records
                break
            count += len(last := records)
        if not count:
            return [], unfit
        parts = operator.parts_of_slices(scattered)
        packed = {lane: pack(part, last, operator.title) for lane, part in parts.items()}
        return [Piece(stage, count, [], packed, timeline=getattr(parts, "timeline", None))], unfit

    def chunks(self, stage: int, runs: list[Run], ways: int, size: int = 1) -> Iterator[Piece]:
        """Unfinished `runs`, in order, cut at multiples of `size` so that so many cores can share them."""
        total = sum(len(records) for _, _, records in runs)
        groups = -(-total // size)
        ways = min(groups, max(ways, -(-total // _MAX_CHUNK_RECORDS)))
        remaining = iter(runs)
        records: Iterator[Record] = iter(())
        node, path = runs[0][:2] if runs else (EXIT, ())
        for way in range(ways):
            count = wanted = min(groups * (way + 1) // ways * size, total) - groups * way // ways * size
            chunk: list[Run] = []
            while wanted:
                if taken := list(islice(records, wanted)):
                    chunk.append((node, path, taken))
                    wanted -= len(taken)
                else:
                    node, path, following = next(remaining)
                    records = iter(following)
            packed = pack(chunk, chain.from_iterable(run[2] for run in chunk), self._titles[stage])
            yield Piece(stage, count, [packed])

    def _for_sink(self, records: list[Record], where: str) -> list[Payload]:
        encoder = self._program.encoder
        payload = encoder(records) if encoder else pack(records, records, where)
        if not self._program.names_sinks:
            return [payload]
        return [payload, msgspec.msgpack.encode(Counter(chain.from_iterable(records)))]

    def _scatter(
        self,
        stage: int,
        operator: Operator,
        records: list[Record],
        places: list[Place],
        nodes: set[int],
        to_all: bool,
        where: str,
    ) -> Piece:
        [node] = self._plan.stages[stage].nodes
        batch, past = Partition(len(records)), Emitted()
        if nodes == {node}:
            batch.positions, batch.records = list(range(len(records))), records
            batch.paths = [path for _, path in places]
        else:
            for position, (place, record) in enumerate(zip(places, records, strict=True)):
                if place[0] == node:
                    batch.positions.append(position)
                    batch.paths.append(place[1])
                    batch.records.append(record)
                else:
                    past.add(operator.rank(position), Elsewhere(*place), record)
        if charge := self._context.charge:
            for record in batch.records:
                charge(operator, record)
        count = len(records)
        if (combiner := self.combiners.get(stage)) is None:
            parts = operator.scatter_sound(batch, self._program.lanes, self._context, to_all=to_all)
        else:
            combiner.add_all(batch.paths, batch.records)
            parts = combiner.empty(batch.size, self._program.lanes, to_all=to_all)
            count = sum(map(len, parts.values())) + len(past.records)
        bypass = [pack(past, records, where)] if past.records else []
        from snet.state.timed import TimedParts

        timeline = parts.timeline if isinstance(parts, TimedParts) else None
        if not parts:
            return Piece(stage + 1, len(past.records), bypass)
        if combiner is not None:
            records, where = [], operator.title
        packed = {lane: b"" if part is None else pack(part, records, where) for lane, part in parts.items()}
        return Piece(stage, count, bypass, packed, timeline=timeline)
