"""Runs the lanes of a job's keyed stages that live on one core."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count

from lpel.wire.messages import Barrier, Fire, Message, Piece, Result, State, Unparked, Visit
from lpel.wire.payloads import unpack
from lpel.wire.program import Program
from lpel.worker.lane_state import LaneState
from lpel.worker.part_run import PartRun
from lpel.worker.shares import SharePacker
from lpel.worker.varying import runs_users_code, varies
from snet.engine.keyed import Operator
from snet.engine.machine import Context
from snet.engine.storage.page_file import PageFile
from snet.planner.plan import Plan

# A lane saves its state after so many seconds of work, which is then the most that a lost core costs it,
# unless that would take more than 2% of its time.
_SAVE_SECONDS = 0.5
_COST_RATIO = 50
# For so long the pages of lanes that were split are kept for their successors on the same core.
_LEFT_SECONDS = 60.0


class _Lane:
    def __init__(self, operator: Operator, state: LaneState, generation: int, *, recovers: bool) -> None:
        self.state = state
        self.generation = generation
        self.is_restored = False
        # An async box has a lane only so that its calls overlap.
        self.has_state = operator.kind != "box"
        self.can_save = recovers and self.has_state
        self.is_checked = self.can_save and runs_users_code(operator)
        # Such a lane would not give the same again, so its outputs leave only with the state that gave them.
        self.varies = self.is_checked and varies(operator)
        self.seconds_to_save = _SAVE_SECONDS


class KeyedStages:
    def __init__(
        self, plan: Plan, program: Program, context: Context, notify: Callable[[Message], None] | None
    ) -> None:
        self._plan = plan
        self._program = program
        self._context = context
        self._notify = notify
        self._lanes: dict[tuple[int, int], _Lane] = {}
        self._packers: dict[int, SharePacker] = {}
        self._suspended: dict[int, PartRun] = {}
        self._names = count(1)
        self._left: list[PageFile] = []
        self._left_at = 0.0

    def fire(self, fire: Fire, visit: Visit, result: Result) -> None:
        operator = self._plan.stages[fire.stage].operator
        assert operator
        began = self._context.clock()
        if self._left and began > self._left_at + _LEFT_SECONDS:
            self._left = []
        # First, because it may bring classes that the saved state needs.
        part = unpack(fire.payloads[0]) if fire.payloads and fire.payloads[0] else None
        lane = self._lane(operator, fire.stage, visit)
        state = result.state = State(has_state=lane.has_state)
        if not lane.is_restored:
            state.wants = lane.state.restore(visit.saved, visit.pages or {}, self._left)
            if state.wants:
                return
            lane.is_restored = True
        if fire.resume:
            self._go_on(self._suspended.pop(fire.resume), lane, fire, result)
        elif fire.barrier != Barrier.SNAPSHOT:
            if (packer := self._packers.get(fire.stage)) is None:
                packer = SharePacker(self._plan, self._program, self._context, fire.stage)
                self._packers[fire.stage] = packer
            run = PartRun(
                operator, lane.state, packer, part, fire, is_checked=lane.is_checked, holds=lane.varies
            )
            self._go_on(run, lane, fire, result)
        worked = self._context.clock() - began
        lane.seconds_to_save -= worked
        state.bytes, state.largest = lane.state.settle(worked)
        state.late = lane.state.context.late
        if not (result.pieces or visit.is_replay):
            state.due, state.holds = lane.state.lane.due, lane.state.lane.holds
            self._after_part(lane, fire, visit, state)
        state.pages = lane.state.new_pages()
        if state.has_left:
            self._lanes.pop((fire.stage, visit.lane)).state.close()

    def split(self) -> None:
        """The job has more lanes from now on. Those that stay here need not fetch their pages."""
        self._left = [lane.state.leave_pages() for lane in self._lanes.values()]
        self._lanes, self._left_at = {}, self._context.clock()

    def close(self) -> None:
        self._left = []
        while self._lanes:
            self._lanes.popitem()[1].state.close()

    def _lane(self, operator: Operator, stage: int, visit: Visit) -> _Lane:
        lane = self._lanes.get((stage, visit.lane))
        if lane is None or lane.generation != visit.generation:
            if lane:
                lane.state.close()
            state = LaneState(operator, self._context, self._program, visit.lane)
            lane = _Lane(operator, state, visit.generation, recovers=self._program.saves)
            self._lanes[stage, visit.lane] = lane
        return lane

    def _go_on(self, run: PartRun, lane: _Lane, fire: Fire, result: Result) -> None:
        assert result.state
        awaited = run.go_on(self._context.clock() + fire.budget, result.state, waits=self._notify is None)
        if run.is_finished:
            return
        name = next(self._names)
        self._suspended[name] = run
        result.pieces.append(Piece(fire.stage, 1, [], resume=name, is_parked=awaited is not None))
        if awaited is not None and (notify := self._notify):
            awaited.add_done_callback(lambda _: notify(Unparked(fire.core, fire.job, name)))

    def _after_part(self, lane: _Lane, fire: Fire, visit: Visit, state: State) -> None:
        if fire.barrier == Barrier.END:
            state.held = lane.state.held()
            return
        is_checkpoint = fire.barrier == Barrier.SNAPSHOT
        is_due = visit.saves or lane.varies or lane.seconds_to_save <= 0
        if is_checkpoint or (lane.can_save and is_due):
            began = self._context.clock()
            state.saved = lane.state.save(for_checkpoint=is_checkpoint)
            lane.seconds_to_save = max(_SAVE_SECONDS, _COST_RATIO * (self._context.clock() - began))
            state.can_save = state.saved is not None
            lane.can_save = lane.can_save and state.can_save
            state.has_left = visit.leaves and lane.can_save
