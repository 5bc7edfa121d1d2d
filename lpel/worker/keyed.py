"""Runs the lanes of a job's keyed stages that live on one core."""

from __future__ import annotations

import dataclasses
import pickle
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from lpel.errors import CheckpointError
from lpel.wire.messages import Barrier, Fire, Message, Piece, Result, State, Unparked, Visit
from lpel.wire.payloads import as_bytes, as_payload, pack, unpack
from lpel.wire.program import Program
from lpel.wire.shared_buffer import Payload
from snet.engine.keyed import Emitted, Moment, Operator
from snet.engine.machine import Context, require_bounded
from snet.engine.storage.storage import Storage
from snet.planner.plan import Plan

# State is measured again only after this many times as long as the last measuring took.
_MEASURING_PAUSE = 50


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
        result.state = State(*lane.measure(), lane.context.late)
        if len(result.pieces) == 1:
            result.state.due, result.state.holds = lane.state.due, lane.state.holds
        if fire.signal == Barrier.SNAPSHOT:
            result.state.saved = lane.save(self._program.must_save)

    def held(self, generation: int) -> dict[str, int]:
        """The records that still wait in each node."""
        held: Counter[str] = Counter()
        for lane in self._lanes.values() if generation == self._generation else ():
            for store in lane.context.storage.stores.values():
                held[store.title] += store.held()
        return dict(+held)

    def _lane(self, stage: int, visit: Visit) -> _Lane:
        if visit.generation != self._generation:
            self._generation, self._lanes, self._suspended = visit.generation, {}, {}
        if (stage, visit.lane) not in self._lanes:
            operator = self._plan.stages[stage].operator
            assert operator
            context = dataclasses.replace(self._context, storage=Storage(is_saved=True))
            self._lanes[stage, visit.lane] = _Lane(operator, context, visit.saved, self._program.run)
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


class _Lane:
    def __init__(self, operator: Operator, context: Context, saved: Payload, run: str) -> None:
        self._run = run
        self.operator = operator
        self.context = context
        self.state = operator.lane(context)
        self._size = (0, "")
        self._measure_at = 0.0
        if saved is not None:
            try:
                lane, pages = pickle.loads(as_bytes(saved))
                for name, page in pages.items():
                    context.storage.pages.file.write(name, page)
                context.storage.pages.unsent = pages
                context.late = lane.late
                context.storage.restore([lane], run, self.state.restore)
            except Exception as error:
                raise CheckpointError(
                    f"the saved state of {operator.title} cannot be loaded: {error!r}"
                ) from None

    def save(self, must: bool) -> Payload:
        try:
            saved = self.context.storage.save(self.state.save())
            saved.late, saved.run = self.context.late, self._run
            return as_payload(pickle.dumps((saved, self.context.storage.pages.unsent)))
        except Exception as error:
            if must:
                raise CheckpointError(
                    f"the state of {self.operator.title} cannot be pickled: {error}"
                ) from None
            return None

    def measure(self) -> tuple[int, str]:
        """Its bytes, and the node that has most of them."""
        clock = self.context.clock
        if (parts := self.context.storage.parts) and (began := clock()) >= self._measure_at:
            self.context.storage.measure()
            sizes = [(part.memory, part.title or self.operator.title) for part in parts]
            self._size = (sum(size for size, _ in sizes), max(sizes)[1])
            ended = clock()
            self._measure_at = ended + max((ended - began) * _MEASURING_PAUSE, 1e-3)
        return self._size
