"""Takes one part through its lane, in as many firings as its time and its outputs need."""

from __future__ import annotations

from collections.abc import Generator
from math import inf
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from lpel.wire.messages import Barrier, Fire, Slice, State
from lpel.worker.dead_letters import kills_cores
from lpel.worker.digests import Tally
from lpel.worker.lane_state import LaneState
from lpel.worker.shares import Lines, SharePacker
from snet.engine.keyed import Emitted, Moment, Operator, Rank, Share, SlicedPart

if TYPE_CHECKING:
    from concurrent.futures import Future

# A lane stops this often for a look at how much it has emitted.
_LOOK_SECONDS = 0.002
# A firing's outputs are cut into so many slices, since those at the edge of a merge are unpickled twice.
_SLICES = 4
# Results in columns cost less, so their slices are this many times as long.
_TABLE_RATIO = 4
_FEWEST_EARLY = 256
_MAX_FIRING_BYTES = 2_000_000
# So many outputs can be held until the end of their part.
_MAX_HELD = 100_000


class _Prepared(Struct):
    """A share as it is to be packed, with the number of its records and their ranks before that."""

    share: Share | Lines
    size: int
    first: Rank
    last: Rank


class PartRun:
    """With `is_checked`, outputs are digested by value. With `holds`, they wait for the part's end."""

    def __init__(
        self,
        operator: Operator,
        lane: LaneState,
        packer: SharePacker,
        part: Any,
        fire: Fire,
        *,
        is_checked: bool,
        holds: bool,
    ) -> None:
        visit = fire.visit
        assert visit
        self.is_finished = False
        self._operator = operator
        self._lane = lane
        self._packer = packer
        self._is_suspected = visit.part.poisoned is not None
        self._is_replay = visit.is_replay
        self._holds = holds
        # A part that gives one output for each record need not be sliced, and is then merged in one firing.
        is_sliced = type(part) is SlicedPart
        room = max(visit.room, (part.size if is_sliced else len(getattr(part, "positions", ()))) + 1)
        self._room = self._most_room = _MAX_HELD if holds else room
        self._slice = max(visit.room // _SLICES, 1)
        self._emitted = Emitted(earlier=[])
        # What has been taken from there for this firing, and is still to be packed.
        self._ready: list[list[_Prepared]] = []
        self._taken = 0
        self._reached: int | None = None
        self._is_sliced = False
        outputs, letters = visit.part.given or (None, None)
        self._outputs = Tally(operator.title, outputs, by_value=is_checked)
        self._letters = Tally(operator.title, letters, by_value=is_checked)
        self._rejected: list[Any] = []
        moment = Moment(visit.part.turn, fire.barrier == Barrier.END, visit.part.stopped, visit.part.marks)
        self._poisoned = visit.part.poisoned if is_checked else None
        consume = lane.lane.consume_slices if is_sliced else lane.lane.consume
        self._steps = consume(part, moment, self._emitted)

    def go_on(self, deadline: float, state: State, *, waits: bool) -> Future[Any] | None:
        """Work until the deadline, and put what comes of it in `state`. Returns what it has to wait for."""
        awaited = self._work(deadline, waits=waits)
        self._hand_over(state)
        # A replay gives nothing, and so need not stop.
        while self._is_replay and not self.is_finished:
            self._lane.settle(_LOOK_SECONDS)
            self._work(inf, waits=True)
            self._hand_over(state)
        return awaited

    def _work(self, deadline: float, *, waits: bool) -> Future[Any] | None:
        context, reached = self._lane.context, self._reached
        context.is_poison = None if self._poisoned is None else self._is_poison
        while True:
            context.deadline = min(deadline, context.clock() + _LOOK_SECONDS)
            # It yields None when its time is up, and a future when it has to wait.
            awaited: Any = next(self._steps, self)
            if awaited is self:
                self.is_finished = True
                return None
            if awaited is not None and not waits:
                return awaited  # type: ignore[no-any-return]
            if awaited is not None:
                awaited.exception()
            elif self._is_full or self._reached != reached or context.clock() > deadline:
                return None
            elif self._packer.makes_lines and self._emitted.count >= _FEWEST_EARLY and not self._holds:
                # While the records are in the CPU's cache, and so that the next ones get their memory.
                self._prepare()

    @property
    def _is_full(self) -> bool:
        return self._taken + self._emitted.count >= self._room

    def _hand_over(self, state: State) -> None:
        rejected = self._lane.context.rejected
        if rejected:
            self._rejected += rejected
            rejected.clear()
        if self.is_finished or not self._holds or self._is_full:
            self._is_sliced = self._is_sliced or not self.is_finished
            self._prepare()
            if self._ready:
                state.slices = self._slices()
            self._ready, self._taken = [], 0
            if self._rejected and rejected is not None:
                rejected += self._rejected[self._letters.add([error.record for error in self._rejected]) :]
                self._rejected.clear()
        if self.is_finished:
            self._outputs.end(was_complete=self._is_replay)
            self._letters.end(was_complete=self._is_replay)
        state.given, state.reached = (self._outputs.digest, self._letters.digest), self._reached

    def _repeated(self, share: Share) -> int:
        # Only built-in aggregates give columns, and their results are just counted.
        return self._outputs.add(share.records if isinstance(share, Emitted) else range(share.count))

    def _prepare(self) -> None:
        for whole in self._emitted.take():
            self._taken += whole.count
            share = whole[repeated:] if (repeated := self._repeated(whole)) else whole
            size = self._slice * (1 if isinstance(share, Emitted) else _TABLE_RATIO)
            size = size if self._is_sliced else max(share.count, 1)
            for first in range(0, 0 if self._is_replay else share.count, size):
                self._add(share[first : first + size] if size < share.count else share)

    def _add(self, share: Share) -> None:
        """Lines that follow each other go in one slice."""
        last = self._ready[-1] if self._ready and type(self._ready[-1][-1].share) is Lines else []
        count, first, end = share.count, share.rank(0), share.rank(-1)
        prepared = self._packer.prepare(share, may_run_steps=not self._is_suspected, follows_lines=bool(last))
        has_room = not self._is_sliced or sum(each.size for each in last) + count <= self._slice
        if not (last and has_room and type(prepared) is Lines):
            self._ready.append(last := [])
        last.append(_Prepared(prepared, count, first, end))

    def _slices(self) -> list[Slice]:
        slices = [
            Slice(
                self._packer.pack([each.share for each in own]),
                sum(each.size for each in own),
                own[0].first,
                own[-1].last,
            )
            for own in self._ready
        ]
        fits = (
            _MAX_FIRING_BYTES
            * sum(each.count for each in slices)
            // sum(len(each.payload) for each in slices)
        )
        self._room = min(max(fits, 1), self._most_room)
        return slices

    def _is_poison(self, record: Any) -> Generator[None, None, bool]:
        """Stop before each record, so that the conductor knows under which a core has died."""
        self._reached = 0 if self._reached is None else self._reached + 1
        yield None
        if self._reached not in (self._poisoned or ()):
            return False
        self._lane.context.reject(kills_cores(self._operator.name, record))
        return True
