"""Runs the firings of one job on one core."""

from __future__ import annotations

from collections.abc import Callable

from lpel.wire.messages import Fire, Message, Piece, Result
from lpel.wire.payloads import pack
from lpel.wire.program import Program
from lpel.worker.dead_letters import dead_letter
from lpel.worker.keyed import KeyedStages
from lpel.worker.stateless import StatelessStages
from snet import BoxError
from snet.engine.machine import Context
from snet.model.errors import brief
from snet.planner.event_time import use_input
from snet.planner.plan import Plan


class Firings:
    def __init__(self, program: Program, context: Context, notify: Callable[[Message], None] | None) -> None:
        self.context = context
        context.rejected = [] if program.sets_aside else None
        plan = Plan(program.net.open(), fuse=program.fuse)
        use_input(plan, program.input)
        self._sink = len(plan.stages)
        self._stateless = StatelessStages(plan, program, context)
        self._keyed = KeyedStages(plan, program, context, notify)
        self.prepare = self._stateless.prepare
        self.held = self._keyed.held

    def fire(self, fire: Fire) -> Result:
        result = Result(fire.core, [])
        if fire.visit:
            self._keyed.fire(fire, fire.visit, result)
        elif fire.singles or fire.poison:
            self._isolate(fire, result)
        else:
            self._stateless.fire(fire, result)
        if rejected := self.context.rejected:
            result.rejected = (len(rejected), pack(list(map(dead_letter, rejected)), (), "a dead letter"))
            rejected.clear()
        return result

    def _isolate(self, fire: Fire, result: Result) -> None:
        runs = self._stateless.open(fire, result)
        records = [record for _, _, records in runs for record in records]
        if fire.singles:
            result.pieces += self._stateless.onward.chunks(fire.stage, runs, ways=len(records))
        else:
            message = (
                f"the stage {fire.poison!r} kills its core whenever it gets this input record: it crashes, "
                "exits, runs out of memory, or hangs past its timeout in native code.\n"
                f"record: {brief(records[0])}"
            )
            self.context.reject(BoxError(message, fire.poison, records[0]))
        result.pieces = result.pieces or [Piece(self._sink, 0, [])]
