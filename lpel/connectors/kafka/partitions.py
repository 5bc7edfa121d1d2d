"""How far each partition of a topic has been read, and which must wait for the others. No I/O."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import inf

# A window keeps what is read ahead of the slowest partition. Pausing throws away what was fetched, so a
# partition may lead by as many messages as the library fetches ahead.
MAX_LEAD = 100_000


@dataclass(eq=False, slots=True)
class Partition:
    number: int
    # The offset after all that the library has handed over, and the highest known end.
    offset: int
    end: int
    # Whether the broker has said that there is no more. Open transactions may lie before `end` even so.
    is_at_end: bool = False
    # The timestamp of the last message that was read.
    time: float = -inf
    is_paused: bool = False
    # The time and length of each run of messages that is ahead of the slowest partition.
    _ahead: deque[tuple[float, int]] = field(default_factory=deque)
    _lead: int = 0

    @property
    def has_backlog(self) -> bool:
        return self.offset < self.end and not self.is_at_end

    @property
    def lag(self) -> int:
        return self.end - self.offset if self.has_backlog else 0

    def advance(self, count: int, offset: int, time: float) -> None:
        self.offset, self.time, self.is_at_end = offset, time, False
        self._ahead.append((time, count))
        self._lead += count

    def pass_over(self, count: int) -> None:
        """A core is to read them, so their times stay unknown."""
        self.offset += count
        self._ahead.clear()
        self._lead = 0

    def lead_over(self, time: float) -> int:
        """How many of the messages that were read come after `time`."""
        while self._ahead and (self._ahead[0][0] <= time or self.time <= time):
            self._lead -= self._ahead.popleft()[1]
        return self._lead


class Shares:
    """Goes through the backlogs up to `ends` side by side, so that the partitions stay near in time."""

    def __init__(self, partitions: Collection[Partition], ends: Mapping[int, int]) -> None:
        self._ends = ends
        self._sizes = {p: size for p in partitions if (size := ends.get(p.number, 0) - p.offset) > 0}

    def __bool__(self) -> bool:
        return bool(self._sizes)

    def are_worth(self, smallest: int) -> bool:
        """Whether the average one is so large."""
        return sum(self._sizes.values()) >= smallest * max(len(self._sizes), 1)

    def next(self, most: int) -> tuple[Partition, int]:
        """The one that has got least far, and how many offsets to take of it."""
        partition = max(self._sizes, key=lambda p: (self._ends[p.number] - p.offset) / self._sizes[p])
        if (left := self._ends[partition.number] - partition.offset) <= most:
            del self._sizes[partition]
        return partition, min(left, most)


def to_switch(partitions: Collection[Partition], *, is_stalled: bool) -> list[Partition]:
    """Those to pause or resume. If nothing comes, the slowest may be out of reach, and none waits for it."""
    slowest = inf if is_stalled else min((p.time for p in partitions if p.has_backlog), default=inf)
    return [
        p
        for p in partitions
        if (p.lead_over(slowest) > (MAX_LEAD // 2 if p.is_paused else MAX_LEAD) and p.has_backlog)
        != p.is_paused
    ]
