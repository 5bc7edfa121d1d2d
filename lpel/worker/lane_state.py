"""The state of one lane on its core: restores it, keeps it within its budget, and saves it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from msgspec.structs import replace

from lpel.errors import EXPLAINED, CheckpointError
from lpel.wire.payloads import as_bytes, as_payload
from lpel.wire.program import Program
from lpel.wire.saved_lanes import decode_lanes, encode_lanes
from lpel.wire.shared_buffer import Payload
from snet.engine.keyed import Operator
from snet.engine.machine import Context
from snet.engine.storage.codec import Unpicklable
from snet.engine.storage.page_file import PageFile
from snet.engine.storage.storage import SavedLane, Storage
from snet.model.errors import StateLimit
from snet.model.keys import groups_of_lane

if TYPE_CHECKING:
    from snet.state.aggregates import Aggregates

# State is measured again after the lane has worked this many times as long as the last measuring took, or
# when it has doubled and is a fair share of its budget.
_MEASURING_PAUSE, _FAIR_SHARE = 50, 1 / 16
# So long before a checkpoint is due, changes begin to be saved as they come.
_AHEAD_SECONDS = 1.0
_PAGES_AT_ONCE = 8


class LaneState:
    def __init__(self, operator: Operator, context: Context, program: Program, lane: int) -> None:
        groups = groups_of_lane(lane, program.lanes)
        self._storage = Storage(groups, budget=program.lane_memory, is_saved=program.saves)
        self.context = replace(context, storage=self._storage)
        self.lane = operator.lane(self.context)
        self._operator = operator
        self._program = program
        self._aggregates: Aggregates | None = getattr(operator, "aggregates", None)
        # The lanes of this number in all steps share one budget.
        self._neighbours = context.storages.setdefault(lane, [])
        self._neighbours.append(self._storage)
        self._saved: list[SavedLane] | None = None
        self._work_to_measure = 0.0
        self._measured_bytes = 0
        self._largest = ""
        self._write_ahead_at = self._next_write_ahead()

    def restore(self, saved: Payload, pages: dict[str, Payload], left: list[PageFile]) -> list[str]:
        """Go on from `saved`. If that needs more pages, name some, to be called again with those.

        `left` has the pages of the lanes that were on this core before they were split.
        """
        if saved is None:
            return []
        if self._saved is None:
            self._saved = decode_lanes(as_bytes(saved))
            for file in left:
                for name in filter(file.__contains__, self._storage.missing(self._saved)):
                    self._storage.pages.file.write(name, file.read(name))
        for name, page in pages.items():
            self._storage.pages.file.write(name, as_bytes(page))
        if missing := self._storage.missing(self._saved):
            return missing[:_PAGES_AT_ONCE]
        lanes, self._saved = self._saved, None
        try:
            self._take_over(lanes)
        except EXPLAINED:
            raise
        except Exception as error:
            raise CheckpointError(
                f"the saved state of {self._operator.title} cannot be loaded: {error!r}"
            ) from None
        return []

    def settle(self, worked: float) -> tuple[int, str]:
        """After each firing, of so many seconds. Returns its bytes in all, and the node with the most."""
        storage, clock, budget = self._storage, self.context.clock, self._program.lane_memory
        began = clock()
        self._work_to_measure -= worked
        if self._work_to_measure <= 0 or storage.memory > max(2 * self._measured_bytes, budget * _FAIR_SHARE):
            storage.measure()
            self._work_to_measure, self._measured_bytes = (clock() - began) * _MEASURING_PAUSE, storage.memory
            self._largest = storage.largest
            others = sum(other.memory for other in self._neighbours if other is not storage)
            storage.budget = max(budget - others, budget / max(len(self._neighbours), 1))
        storage.fit()
        if storage.memory > self._program.lane_memory_limit:
            raise StateLimit(
                f"{self._largest or self._operator.title} has about {storage.memory / 1e6:,.0f} MB on a "
                "core that cannot go to disk, because every batch needs it or it cannot be pickled. "
                "Let it keep less, or set state_limit to allow more."
            )
        if began >= self._write_ahead_at:
            try:
                storage.write_ahead()
            except Unpicklable as error:
                raise self._unpicklable(error) from None
        return storage.memory + storage.disk, self._largest or self._operator.title

    def new_pages(self) -> dict[str, Payload]:
        """Those written since the last call. An empty one is a page that nothing can need any more."""
        return {name: as_payload(page) for name, page in self._storage.pages.take_unsent().items()}

    def save(self, *, for_checkpoint: bool = True) -> Payload:
        """None if the state cannot be pickled, in a job that can do without."""
        try:
            saved = self._storage.save(self.lane.save(), for_checkpoint=for_checkpoint)
        except Unpicklable as error:
            if self._program.checkpoint_seconds:
                raise self._unpicklable(error) from None
            return None
        if for_checkpoint:
            self._write_ahead_at = self._next_write_ahead()
        saved.run, saved.late = self._program.run, self.context.late
        saved.aggregates = self._aggregates.settings() if self._aggregates else []
        return as_payload(encode_lanes([saved]))

    def held(self) -> dict[str, int]:
        """The records that still wait in each node."""
        held: dict[str, int] = {}
        for store in self._storage.stores.values():
            if count := store.held():
                held[store.title] = held.get(store.title, 0) + count
        return held

    def leave_pages(self) -> PageFile:
        """Close it, except for its pages."""
        file, self._storage.pages.file = self._storage.pages.file, PageFile()
        self.close()
        return file

    def close(self) -> None:
        self._neighbours[:] = [other for other in self._neighbours if other is not self._storage]
        self._storage.close()

    def _take_over(self, lanes: list[SavedLane]) -> None:
        first, stop = self._storage.groups
        # Each count goes to one lane only.
        self.context.late = sum(lane.late for lane in lanes if first <= lane.groups[0] < stop)
        self._storage.restore(lanes, self._program.run, self.lane.restore)
        if self._aggregates and lanes[0].aggregates != self._aggregates.settings():
            from snet.state.aggregates import AggregatesChange

            self.lane.change_aggregates(AggregatesChange(lanes[0].aggregates, self._aggregates))

    def _next_write_ahead(self) -> float:
        return self.context.clock() + (self._program.checkpoint_seconds or math.inf) - _AHEAD_SECONDS

    def _unpicklable(self, error: Unpicklable) -> CheckpointError:
        return CheckpointError(f"the state of {self._operator.title} cannot be pickled: {error}")
