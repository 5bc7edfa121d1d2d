"""Runs the firings of one job on one core."""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from lpel.io.named_files import Unseen
from lpel.wire.messages import Barrier, Fire, Message, Result
from lpel.wire.payloads import as_payload, pack
from lpel.wire.program import Program
from lpel.worker.dead_letters import dead_letter
from lpel.worker.errands import run_errand
from lpel.worker.keyed import KeyedStages
from lpel.worker.stateless import StatelessStages
from snet.engine.machine import Context
from snet.planner.event_time import use_input
from snet.planner.plan import Plan


class Firings:
    def __init__(self, program: Program, context: Context, notify: Callable[[Message], None] | None) -> None:
        self.context = context
        # Its number of lanes may change, and inline cores are all given the same object.
        self._program = program = copy.copy(program)
        context.first_lanes = program.lanes
        context.rejected = [] if program.sets_aside else None
        plan = Plan(program.net.open(), fuse=program.fuse)
        use_input(plan, program.input)
        self._sink = len(plan.stages)
        self._stateless = StatelessStages(plan, program, context)
        self._keyed = KeyedStages(plan, program, context, notify)
        self.prepare = self._stateless.prepare
        self.close_lanes = self._keyed.close
        self._threads = {n: stage.allotment.threads for n, stage in enumerate(plan.stages) if stage.allotment}
        self.stages_with_gpus = {
            n for n, stage in enumerate(plan.stages) if stage.allotment and stage.allotment.gpus
        }

    def host(self, stages: list[int]) -> None:
        """Build boxes that only some cores have."""
        for stage in stages:
            with self._threads_of(stage):
                self._stateless.prepare_stage(stage)

    def fire(self, fire: Fire) -> Result:
        if fire.barrier == Barrier.ERRAND:
            return run_errand(fire)
        if fire.lanes > (program := self._program).lanes:
            self._keyed.split()
            program.lane_memory *= program.lanes / fire.lanes
            program.lanes = fire.lanes
        if not (fire.following and fire.visit):
            try:
                return self._fire(fire)
            except Unseen as unseen:
                return Result(fire.core, [], unread=unseen.args[0])
        until, room = self.context.clock() + fire.budget, fire.visit.room
        result = last = self._fire(fire)
        result.following = []
        for following in fire.following:
            assert last.state
            following.budget = until - self.context.clock()
            room -= sum([each.count for each in last.state.slices])
            if last.pieces or last.state.saved is not None or following.budget <= 0 or room <= 0:
                break
            result.following.append(last := self._fire(following))
        return result

    def _fire(self, fire: Fire) -> Result:
        result = Result(fire.core, [])
        if fire.visit:
            self._keyed.fire(fire, fire.visit, result)
        elif fire.stage in self._threads:
            with self._threads_of(fire.stage):
                self._stateless.fire(fire, result)
        else:
            self._stateless.fire(fire, result)
        for piece in result.pieces if self._program.keeps_output else ():
            if piece.stage == self._sink and piece.payloads:
                if summarise := self._program.summariser:
                    piece.payloads.append(summarise(piece.payloads[0]))
                if isinstance(piece.payloads[0], bytes):
                    piece.payloads[0] = as_payload(piece.payloads[0])
        if rejected := self.context.rejected:
            result.rejected = (len(rejected), pack(list(map(dead_letter, rejected)), (), "a dead letter"))
            rejected.clear()
        if self.context.grouped:
            result.grouped, self.context.grouped = self.context.grouped, []
        return result

    def _threads_of(self, stage: int) -> AbstractContextManager[None]:
        if not self._threads[stage]:
            return nullcontext()
        from lpel.worker.thread_limit import thread_limit  # Most programs can start without it.

        return thread_limit(self._threads[stage], is_core=self.context.owns_process)
