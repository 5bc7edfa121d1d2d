"""Runs the firings of one job on one core."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

from lpel.io.block import Block
from lpel.onward import Elsewhere, Onward, runs_of
from lpel.program import Program
from lpel.wire.messages import Fire, Piece, Result, Signal, State
from lpel.wire.parcels import pack, unpack
from snet import Record
from snet.codegen import Entry, Place
from snet.keyed import Emitted, Lane, Moment, Operator, gather
from snet.machine import Context, Machine, Run, require_bounded
from snet.plan import Plan
from snet.routers import Start

# State is measured again only after this many times as long as the last measuring took.
_MEASURING_PAUSE = 20


class Firings:
    def __init__(self, program: Program, context: Context) -> None:
        self.context = context
        context.sources, context.live = program.sources, program.live
        self._program = program
        self._plan = plan = Plan(program.net.open(), fuse=program.fuse)
        self._onward = Onward(plan, program, context)
        self._machines: dict[int, Machine] = {}
        self._lanes: dict[int, Lane] = {}
        self._suspended: dict[int, Any] = {}
        self._names = count(1)
        self._size = (0, "")
        self._measure_at = 0.0

    def prepare(self) -> None:
        """Compile the stages and build the class boxes, so that no firing is charged for it."""
        for index, stage in enumerate(self._plan.stages):
            if stage.operator is None:
                machine = self._machines[index] = self._plan.machine(index, self.context)
                for node in stage.nodes[:1] if index else [self._plan.graph.entry]:
                    machine.run([(node, (), iter(()))], [], [])

    def fire(self, fire: Fire) -> Result:
        result = Result(fire.core, [])
        operator = self._plan.stages[fire.stage].operator
        if operator is None:
            self._fire_stateless(fire, result)
        else:
            self._fire_keyed(fire, operator, result)
        if self._lanes or self.context.keeps_something:
            alarm = self._lanes[fire.stage].alarm if operator else None
            alarm = None if alarm is None else alarm - self._program.epoch
            result.state = State(*self._measure(), self.context.late, alarm)
        return result

    def held(self) -> dict[str, int]:
        """The records that still wait in each node."""
        held: dict[str, int] = {}
        for store in self.context.stores:
            if records := store.held():
                held[store.title] = held.get(store.title, 0) + records
        return held

    def _fire_stateless(self, fire: Fire, result: Result) -> None:
        machine, context = self._machines[fire.stage], self.context
        stack: list[Entry]
        if fire.resume:
            stack = self._suspended.pop(fire.resume)
        else:
            stack = [
                (node, path, iter(records)) for node, path, records in reversed(self._open(fire, result))
            ]
        out: list[Record] = []
        places: list[Place] = []
        context.deadline = context.clock() + fire.budget
        machine.run(stack, out, places, until_several=fire.share)
        rest: list[Piece] = []
        if stack:
            before, pinned, after = machine.hand_back(stack)
            rest += self._onward.chunks(fire.stage, before, fire.ways)
            if pinned:
                require_bounded(len(pinned), self._plan.graph.nodes[pinned[-1][0]].step)
                rest.append(Piece(fire.stage, 1, [], resume=self._suspend(pinned)))
            rest += self._onward.chunks(fire.stage, after, fire.ways)
        if out or not rest:
            signals = fire.signal >= Signal.TICK and not rest
            result.pieces.append(self._onward.piece(fire.stage, out, places, signals=signals))
        result.pieces += rest

    def _open(self, fire: Fire, result: Result) -> list[Run]:
        graph = self._plan.graph
        if not fire.parcels:
            begins = fire.signal == Signal.BEGIN and fire.stage == 0
            return [(start, (), [Start()]) for start in graph.starts] if begins else []
        contents = list(map(unpack, fire.parcels))
        match contents[0]:
            case Block() as block:
                records = block.records()
                result.blank = block.count - len(records)
                return [(graph.entry, (), records)]
            case Emitted():
                paths, records = gather(contents)
                node = graph.nodes[self._plan.stages[fire.stage - 1].nodes[0]].targets[0]
                if not any(paths):
                    return [(node, (), records)]
                return runs_of([tuple(p) if type(p) is Elsewhere else (node, p) for p in paths], records)
        runs: list[Run] = contents[0]
        return runs

    def _fire_keyed(self, fire: Fire, operator: Operator, result: Result) -> None:
        context = self.context
        if fire.stage not in self._lanes:
            self._lanes[fire.stage] = operator.lane(context)
        consuming: Iterator[None]
        if fire.resume:
            consuming, emitted = self._suspended.pop(fire.resume)
        else:
            moment = Moment(
                fire.turn, fire.arrived + self._program.epoch, fire.silence, fire.signal == Signal.END
            )
            emitted = Emitted()
            consuming = self._lanes[fire.stage].consume(unpack(fire.parcels[0]), moment, emitted)
        context.deadline = context.clock() + fire.budget
        is_done = next(consuming, self) is self
        piece = Piece(fire.stage + 1, 0, [])
        # The outputs of several parts must be merged, so none can go ahead of the others.
        if emitted.records and (is_done or fire.is_only_part):
            piece.count = len(emitted.records)
            piece.parcels.append(pack(emitted, emitted.records, operator.title))
            for column in (emitted.ranks, emitted.paths, emitted.records):
                column.clear()
        result.pieces.append(piece)
        if not is_done:
            require_bounded(len(emitted.records), operator)
            result.pieces.append(Piece(fire.stage, 1, [], resume=self._suspend((consuming, emitted))))

    def _suspend(self, work: object) -> int:
        name = next(self._names)
        self._suspended[name] = work
        return name

    def _measure(self) -> tuple[int, str]:
        clock = self.context.clock
        if self.context.stores and (began := clock()) >= self._measure_at:
            sizes = [(store.size(), store.title) for store in self.context.stores]
            self._size = (sum(size for size, _ in sizes), max(sizes)[1])
            ended = clock()
            self._measure_at = ended + max((ended - began) * _MEASURING_PAUSE, 1e-3)
        return self._size
