"""Runs a job's stateless stages on one core."""

from __future__ import annotations

from itertools import count
from typing import Any

from lpel.io.block import Block
from lpel.io.sink import TableEncoder
from lpel.wire.messages import Barrier, Fire, Piece, Result
from lpel.wire.payloads import unpack
from lpel.wire.program import Program
from lpel.worker.columnar import LeadingSteps
from lpel.worker.output_partitioner import Elsewhere, OutputPartitioner
from snet import Record
from snet.engine.codegen import Entry, Place
from snet.engine.keyed import Emitted, gather
from snet.engine.machine import Context, Machine, Run, require_bounded, runs_of
from snet.engine.routers import Start
from snet.planner.plan import Plan


class StatelessStages:
    _leading: LeadingSteps

    def __init__(self, plan: Plan, program: Program, context: Context) -> None:
        self.onward = OutputPartitioner(plan, program, context)
        self._plan = plan
        self._sink_takes_tables = isinstance(program.encoder, TableEncoder)
        self._context = context
        self._machines: dict[int, Machine] = {}
        self._suspended: dict[int, list[Entry]] = {}
        self._names = count(1)

    def prepare(self) -> None:
        """Compile the stages and build the class boxes, so that no firing is charged for it."""
        for index, stage in enumerate(self._plan.stages):
            if stage.operator is None:
                combiner = self.onward.combiners.get(index + 1)
                machine = self._machines[index] = self._plan.machine(index, self._context, combiner)
                for node in stage.nodes[:1] if index else [self._plan.graph.entry]:
                    machine.run([(node, (), iter(()))], [], [])
        self._leading = LeadingSteps(self._plan, self._machines[0], sink_takes_tables=self._sink_takes_tables)

    def fire(self, fire: Fire, result: Result) -> None:
        machine, context = self._machines[fire.stage], self._context
        stack: list[Entry]
        if fire.resume:
            stack = self._suspended.pop(fire.resume)
        else:
            runs = self._begin(fire, result)
            if isinstance(runs, Piece):
                result.pieces.append(runs)
                return
            stack = [(node, path, iter(records)) for node, path, records in reversed(runs)]
        out: list[Record] = []
        places: list[Place] = []
        context.deadline = context.clock() + fire.budget
        machine.run(stack, out, places, until_several=fire.share)
        rest = self._hand_back(fire, machine, stack) if stack else []
        if out or not rest or self.onward.combiners.get(fire.stage + 1):
            signals = fire.signal >= Barrier.TICK and not rest
            result.pieces.append(self.onward.piece(fire.stage, out, places, signals=signals, raw=fire.raw))
        result.pieces += rest

    def open(self, fire: Fire, result: Result) -> list[Run]:
        """The records in a firing's payloads, with the places where they enter."""
        return self._runs(list(map(unpack, fire.payloads)), fire, result)

    def _begin(self, fire: Fire, result: Result) -> list[Run] | Piece:
        """As `open`, but a block first goes as far as it can in columns, which may be all the way."""
        contents = list(map(unpack, fire.payloads))
        is_block = bool(contents) and isinstance(contents[0], Block)
        if is_block and (each := contents[0].each_record(self._context.reject)):
            return [(self._plan.graph.entry, (), each)]
        if not (is_block and self._leading.want_tables and (table := contents[0].table())):
            return self._runs(contents, fire, result)
        node, batch = self._leading.run(table)
        if isinstance(batch, list):
            return [(node, (), batch)]
        piece = None if fire.signal >= Barrier.TICK else self.onward.piece_of_table(node, batch, raw=fire.raw)
        return piece or [(node, (), batch.records())]

    def _runs(self, contents: list[Any], fire: Fire, result: Result) -> list[Run]:
        graph = self._plan.graph
        if not contents:
            begins = fire.signal == Barrier.BEGIN and fire.stage == 0
            return [(start, (), [Start()]) for start in graph.starts] if begins else []
        match contents[0]:
            case Block() as block:
                records, result.blank = block.records(self._context.reject)
                return [(graph.entry, (), records)]
            case Emitted():
                paths, records = gather(contents)
                node = graph.nodes[self._plan.stages[fire.stage - 1].nodes[0]].targets[0]
                if not any(paths):
                    return [(node, (), records)]
                return runs_of([tuple(p) if type(p) is Elsewhere else (node, p) for p in paths], records)
        runs: list[Run] = contents[0]
        return runs

    def _hand_back(self, fire: Fire, machine: Machine, stack: list[Entry]) -> list[Piece]:
        before, pinned, after = machine.hand_back(stack)
        steps = (self._plan.graph.nodes[node].step for node in self._plan.stages[fire.stage].nodes)
        size = max((step.group[0] for step in steps if step.group), default=1)
        rest = list(self.onward.chunks(fire.stage, before, fire.ways, size))
        if pinned:
            require_bounded(len(pinned), self._plan.graph.nodes[pinned[-1][0]].step)
            name = next(self._names)
            self._suspended[name] = pinned
            rest.append(Piece(fire.stage, 1, [], resume=name))
        return rest + list(self.onward.chunks(fire.stage, after, fire.ways, size))
