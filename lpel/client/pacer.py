"""A client's side of flow control, without threads or a clock, so that the simulator drives it too."""

from __future__ import annotations

from math import inf
from typing import Any

from hwmodel import Chip
from lpel.io.source import Overflow
from lpel.pace import due_samples
from lpel.wire.messages import OWED_BYTES, OWED_DELIVERIES, Credit, Submit

# Holding a batch, and then running it this many times as slowly as of late, takes this share of the target.
_PASSAGES = 3
_TARGET_SHARE = 0.85


class Pacer:
    """Says when a source may send, how many items, and which are dropped when the job has no room.

    At `ready_at`, call `cut`. Then send those items and call `admit` if the job `has_room`, or else hand
    them to `overflow`. For fewer and larger batches, an item may be held back for `hold` seconds: for the
    `wait` of a box that takes groups, or for what the latency target can spare.
    """

    def __init__(self, submit: Submit, chip: Chip, wait: float | None = None, overflow: Overflow = "block"):
        self.pace = submit.pace
        self.blocks = overflow == "block"
        self.hold = wait or 0.0
        self.batch_size = 1
        self.has_room = False
        # Infinity while only credit can help, and minus infinity if the source has no pace.
        self.ready_at = inf
        # Items that were cut, whatever became of them, and those dropped since `dropped` was last cleared.
        self.offered = self.dropped = 0
        self._wait = inf if wait is None else wait
        # Where there is a governor, it spends that slack.
        self._target = None if chip.is_governed else submit.latency
        self._keeps_latest = overflow == "latest"
        self._credit = Credit(submit.job, 0, 0, 1, 0.0)
        self._batches = self._bytes = 0
        self._next_due = self.pace.due(0) if self.pace else -inf
        self._kept: list[Any] = []
        self._kept_due: list[float] = []

    @property
    def must_wait(self) -> bool:
        """For credit. A source that may drop waits only for the job to start."""
        return self.ready_at == inf

    def spend_no_slack(self) -> None:
        """For a source that would have nothing more to give while its items are held back."""
        self._target = None

    def grant(self, credit: Credit) -> None:
        self._credit, self.batch_size = credit, credit.batch_size
        if self._target:
            self.hold = min(self._wait, max(_TARGET_SHARE * self._target - _PASSAGES * credit.passage, 0.0))
        self._plan()

    def cut(self, now: float, most: int, arrived: float) -> tuple[int, list[float]]:
        """How many of the next `most` items make a batch, and when they were due, or else `arrived`."""
        pace, first, started = self.pace, self.offered, self._credit.started
        count = most if most < self.batch_size else self.batch_size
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
        self._bytes += size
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
        self.has_room = self._batches < credit.batches and self._bytes < credit.bytes
        if not self.has_room and (self.blocks or not credit.batches):
            self.ready_at = inf
        elif self.hold and self.pace:
            is_full_at = self.pace.due(self.offered + self.batch_size - 1)
            self.ready_at = credit.started + min(self._next_due + self.hold, is_full_at)
        else:
            self.ready_at = credit.started + self._next_due


class Owed:
    """Deliveries that are not acknowledged yet. That wakes the conductor, so small ones share a message."""

    def __init__(self) -> None:
        self._count = self._bytes = 0

    def add(self, size: int) -> int:
        """How many deliveries to acknowledge now, which is mostly none."""
        self._count += 1
        self._bytes += size
        return self.settle() if self._count == OWED_DELIVERIES or self._bytes >= OWED_BYTES else 0

    def settle(self) -> int:
        count, self._count, self._bytes = self._count, 0, 0
        return count
