"""State of a user's own that is forgotten a while after its key's last record."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol

from snet.engine.keyed import Lane
from snet.engine.machine import Context
from snet.model.labels import Labels
from snet.model.net import Key
from snet.model.patterns import Record
from snet.state.timed import Row, Timed, Timing
from snet.state.timed_lane import TimedLane, Timer


class _Stateful(Protocol):
    key: Key | None
    name: str

    def needed_labels(self, later: Labels) -> Labels: ...

    def update(self, state: Any, record: Record) -> tuple[Any, Iterable[Record]]: ...


class Expiring(Timed):
    kind = "stateful"
    holds_results = False
    takes_lazy_records = True

    def __init__(self, step: _Stateful, ttl: int, timing: Timing) -> None:
        self.step = step
        self.key = step.key
        self.name = step.name
        super().__init__(timing, ttl)

    def needed_labels(self, later: Labels) -> Labels:
        return self.own_labels(later) | self.step.needed_labels(later)

    def lane(self, context: Context) -> Lane:
        return _ExpiringLane(self, context)


class _ExpiringLane(TimedLane):
    """`states` has each slot's state, and when that ends."""

    def __init__(self, expiring: Expiring, context: Context) -> None:
        super().__init__(expiring, context)
        self._update = expiring.step.update
        self._ttl = expiring.duration
        self.states = self.by_slot = context.store("states")

    def accept(self, row: Row, mark: float) -> Iterable[Record] | None:
        time, number, slot, path, _, record = row
        # No record is late here: one from behind the watermark keeps its state alive from now.
        end = (time if time > mark else int(mark)) + self._ttl
        if (kept := self.states[slot]) is None:
            kept = self.states[slot] = [None, end]
            self.timers.push((end, number, slot, path))
        kept[0], outputs = self._update(kept[0] if time < kept[1] else None, record)
        if end > kept[1]:
            kept[1] = end
        return outputs

    def close(self, timer: Timer) -> None:
        end, opened, slot, path = timer
        if (extended := self.states[slot][1]) > end:
            self.timers.push((extended, opened, slot, path))
        else:
            del self.states[slot]
