"""Runs the firings of one job on one core."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from typing import Any

from lpel.program import Program
from lpel.stateless import StatelessStages
from lpel.wire.messages import Fire, Piece, Result, Signal, State
from lpel.wire.parcels import pack, unpack
from snet.keyed import Emitted, Lane, Moment, Operator
from snet.machine import Context, require_bounded
from snet.plan import Plan

# State is measured again only after this many times as long as the last measuring took.
_MEASURING_PAUSE = 20


class Firings:
    def __init__(self, program: Program, context: Context) -> None:
        self.context = context
        context.sources, context.live = program.sources, program.live
        self._program = program
        self._plan = plan = Plan(program.net.open(), fuse=program.fuse)
        self._stateless = StatelessStages(plan, program, context)
        self._lanes: dict[int, Lane] = {}
        self._suspended: dict[int, Any] = {}
        self._names = count(1)
        self._size = (0, "")
        self._measure_at = 0.0

    def prepare(self) -> None:
        """Compile the stages and build the class boxes, so that no firing is charged for it."""
        self._stateless.prepare()

    def fire(self, fire: Fire) -> Result:
        result = Result(fire.core, [])
        operator = self._plan.stages[fire.stage].operator
        if operator is None:
            self._stateless.fire(fire, result)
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
