"""Runs the lanes of a job's keyed stages that live on one core."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from lpel.wire.messages import Barrier, Fire, Message, Piece, Result, State, Unparked, Visit
from lpel.wire.payloads import as_bytes, as_payload, pack, unpack
from lpel.wire.program import Program
from lpel.wire.saved_lanes import decode_lanes, encode_lanes
from lpel.wire.shared_buffer import Payload
from lpel.worker.lane_state import LaneState
from snet.engine.keyed import Emitted, Moment, Operator
from snet.engine.machine import Context, require_bounded
from snet.planner.plan import Plan


class KeyedStages:
    def __init__(
        self, plan: Plan, program: Program, context: Context, notify: Callable[[Message], None] | None
    ) -> None:
        self._plan = plan
        self._program = program
        self._context = context
        self._notify = notify
        self._generation = 0
        self._lanes: dict[tuple[int, int], _Lane] = {}
        self._suspended: dict[int, tuple[Iterator[Any], Emitted]] = {}
        self._names = count(1)

    def fire(self, fire: Fire, visit: Visit, result: Result) -> None:
        # First, because it may bring classes that the saved state needs.
        part = unpack(fire.payloads[0]) if fire.payloads[0] and not fire.resume else None
        lane = self._lane(fire.stage, visit)
        result.pieces.append(Piece(fire.stage + 1, 0, []))
        if fire.signal != Barrier.SNAPSHOT:
            self._consume(lane, part, fire, visit, result)
        result.state = State(*lane.settle(), lane.context.late)
        if len(result.pieces) == 1:
            result.state.due, result.state.holds = lane.state.due, lane.state.holds
        if fire.signal == Barrier.SNAPSHOT:
            result.state.saved = lane.save_whole()

    def held(self, generation: int) -> dict[str, int]:
        """The records that still wait in each node."""
        held: Counter[str] = Counter()
        for lane in self._lanes.values() if generation == self._generation else ():
            held.update(lane.held())
        return dict(+held)

    def _lane(self, stage: int, visit: Visit) -> _Lane:
        if visit.generation != self._generation:
            self._generation, self._lanes, self._suspended = visit.generation, {}, {}
        if (stage, visit.lane) not in self._lanes:
            operator = self._plan.stages[stage].operator
            assert operator
            self._lanes[stage, visit.lane] = _Lane(operator, self._context, self._program, visit)
        return self._lanes[stage, visit.lane]

    def _consume(self, lane: _Lane, part: Any, fire: Fire, visit: Visit, result: Result) -> None:
        if fire.resume:
            consuming, emitted = self._suspended.pop(fire.resume)
        else:
            emitted = Emitted()
            moment = Moment(visit.turn, fire.signal == Barrier.END, visit.stopped, visit.marks)
            consuming = lane.state.consume(part, moment, emitted)
        lane.context.deadline = lane.context.clock() + fire.budget
        # It yields None when its time is up, and a future when it has to wait.
        awaited: Any = next(consuming, self)
        while awaited is not self and awaited is not None and self._notify is None:
            awaited.exception()
            awaited = next(consuming, self)
        # The outputs of several parts must be merged, so none can go ahead of the others.
        if emitted.records and (awaited is self or visit.is_only_part):
            result.pieces[0].count = len(emitted.records)
            result.pieces[0].payloads.append(pack(emitted, emitted.records, lane.operator.title))
            for column in (emitted.ranks, emitted.paths, emitted.records):
                column.clear()
        if awaited is self:
            return
        require_bounded(len(emitted.records), lane.operator)
        name = next(self._names)
        self._suspended[name] = (consuming, emitted)
        result.pieces.append(Piece(fire.stage, 1, [], resume=name, is_parked=awaited is not None))
        if awaited is not None and (notify := self._notify):
            awaited.add_done_callback(lambda _: notify(Unparked(fire.core, fire.job, name)))


class _Lane(LaneState):
    """Sends all its pages with each snapshot."""

    def __init__(self, operator: Operator, context: Context, program: Program, visit: Visit) -> None:
        super().__init__(operator, context, program, visit.lane)
        self.operator, self.state = operator, self.lane
        lanes = decode_lanes(as_bytes(visit.saved)) if visit.saved else []
        self._pages = {name: page for lane in lanes for name, page in lane.attached.items()}
        self.restore(visit.saved, self._pages)

    def save_whole(self) -> Payload:
        if (saved := self.save()) is None:
            return None
        [lane] = decode_lanes(as_bytes(saved))
        self._pages |= self._storage.pages.take_unsent()
        self._pages = lane.attached = {name: self._pages[name] for name in lane.pages}
        return as_payload(encode_lanes([lane]))
