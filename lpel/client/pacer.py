"""A client's side of flow control, without threads or a clock, so that the simulator drives it too."""

from __future__ import annotations

from bisect import bisect_left
from math import inf
from typing import Any

from lpel.io.source import Overflow
from lpel.pace import Pace, due_samples
from lpel.wire.messages import OWED_BYTES, OWED_DELIVERIES, Credit, Hold, Submit


class Pacer:
    """Says when a source may send, how many items, and which are dropped when the job has no room.

    At `ready_at`, call `cut`. Then send those items and call `admit` if the job `has_room`, or else hand
    them to `overflow`. For fewer and larger batches, an item may be held back: for what the latency target
    can spare, but no longer than the `wait` of a box that takes groups.
    """

    def __init__(self, submit: Submit, wait: float | None = None, overflow: Overflow = "block"):
        self.pace = submit.pace
        self.blocks = overflow == "block"
        self.holds = bool(wait)
        # Unread items are neither dropped nor late by a pace. Groups must leave as soon as they are full.
        self.may_nap = self.blocks and not submit.pace and submit.smallest_batch == 1
        # For a source that is read in bulk, and for one whose items are timed.
        self.batch_size = self.most = 1
        self.has_room = False
        # Infinity while only credit can help, and minus infinity if the source has no pace.
        self.ready_at = inf
        # Items that were cut, whatever became of them, and those dropped since `dropped` was last cleared.
        self.offered = self.dropped = 0
        # Of all the batches that were sent.
        self.bytes = 0
        self._wait = inf if wait is None else wait
        self._spends_slack = True
        self._hold = Hold(1, wait or 0.0)
        # How many of a paced source's items may be gathered into the next batch.
        self._planned = 1
        self._keeps_latest = overflow == "latest"
        self._credit = Credit(submit.job, 0, 0, 1, 0.0)
        self._batches = self._exempt_bytes = 0
        self._next_due = self.pace.due(0) if self.pace else -inf
        self._kept: list[Any] = []
        self._kept_due: list[float] = []

    @property
    def must_wait(self) -> bool:
        """For credit. A source that may drop waits only for the job to start."""
        return self.ready_at == inf

    @property
    def per_item(self) -> float:
        """The seconds of work that each item is known to add to a batch."""
        return self._hold.per_item

    def spend_no_slack(self) -> None:
        """For a source that would have nothing more to give while its items are held back."""
        self._spends_slack = False

    def grant(self, credit: Credit) -> None:
        self._credit, self.batch_size, self.most = credit, credit.batch_size, credit.batch_size
        if credit.hold and self._spends_slack:
            self._hold, self.most = credit.hold, credit.hold.most
            self.holds = bool(credit.hold.seconds and self._wait)
        self._plan()

    def send_by(self, arrived: float, count: int) -> float:
        """When a batch of `count` items can take no more. Its oldest has `arrived`, unless it has a pace."""
        oldest = self._credit.started + self._next_due if self.pace else arrived
        return oldest + min(self._wait, self._hold.seconds - self._hold.per_item * (count + 1))

    def ready_with(self, count: int) -> float:
        """As `ready_at`, if the batch can have no more than so many items."""
        if not (self.pace and self.holds) or self.must_wait:
            return self.ready_at
        return min(self.ready_at, self._credit.started + self.pace.due(self.offered + count - 1))

    def cut(self, now: float, most: int, arrived: float) -> tuple[int, list[float]]:
        """How many of the next `most` items make a batch, and when they were due, or else `arrived`."""
        pace, first, started = self.pace, self.offered, self._credit.started
        count = most if most < self.most else self.most
        if self.holds and pace and now < self.send_by(0.0, -1):
            # Unless the oldest is late already, no item may join that would make it so.
            count = min(count, self._planned)
        if pace is None:
            self.offered += count
            return count, [arrived]
        due, self._next_due = [started + self._next_due], pace.due(first + 1)
        if count == 1 or started + self._next_due > now:
            self.offered += 1
            return 1, due
        count = max(min(count, pace.count_by(now - started) - first), 1)
        self.offered += count
        self._next_due = pace.due(self.offered)
        return count, [started + seconds for seconds in due_samples(pace.due, first, count)]

    def admit(self, size: int) -> None:
        """A batch of so many bytes has been sent."""
        self._batches += 1
        self.bytes += size
        self._plan()

    def exempt(self, size: int) -> None:
        """As `admit`, for a batch that has gone out under a lease, and so needs no credit."""
        self.bytes += size
        self._exempt_bytes += size
        if self.pace:
            self._plan()

    def overflow(self, items: list[Any], due: list[float]) -> list[Any]:
        """Takes items for which there is no room, and returns those that are dropped."""
        if self._keeps_latest:
            waiting, room = self._kept + items, self.batch_size
            items, self._kept = waiting[:-room], waiting[-room:]
            self._kept_due = (self._kept_due + due)[-min(room, len(due)) :]
        self.dropped += len(items)
        self._plan()
        return items

    def take_kept(self) -> tuple[list[Any], list[float]]:
        """The latest items that overflowed. They are sent after each `grant`, and at the end."""
        kept, self._kept = self._kept, []
        return kept, self._kept_due

    def _plan(self) -> None:
        credit = self._credit
        self.has_room = self._batches < credit.batches and self.bytes - self._exempt_bytes < credit.bytes
        if not self.has_room and (self.blocks or not credit.batches):
            self.ready_at = inf
        elif self.holds and self.pace:
            self._plan_batch(self.pace)
        else:
            self.ready_at = credit.started + self._next_due

    def _plan_batch(self, pace: Pace) -> None:
        """It leaves when it is full or can take no more, just as if the items to come were not known."""
        started, first = self._credit.started, self.offered

        def is_last(count: int) -> bool:
            return started + pace.due(first + count) > self.send_by(0.0, count)

        self._planned = count = bisect_left(range(1, self.most), True, key=is_last) + 1
        last = started + pace.due(first + count - 1)
        self.ready_at = last if count == self.most else max(last, self.send_by(0.0, count))


class Owed:
    """Deliveries that are not acknowledged yet. That wakes the conductor, so small ones share a message,
    which is a batch of the input if one leaves in time."""

    def __init__(self) -> None:
        self._count = self._bytes = 0
        self.is_nearly_due = False

    def add(self, size: int) -> int:
        """How many deliveries to acknowledge now, which is mostly none."""
        self._count += 1
        self._bytes += size
        self.is_nearly_due = self._count == OWED_DELIVERIES - 1
        return self.settle() if self._count == OWED_DELIVERIES or self._bytes >= OWED_BYTES else 0

    def settle(self) -> int:
        count, self._count, self._bytes, self.is_nearly_due = self._count, 0, 0, False
        return count
