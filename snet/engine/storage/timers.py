"""A step's timers on one lane: a priority queue that lies on disk as sorted runs when it is large."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from heapq import heapify, heappop, heappush
from itertools import compress
from operator import itemgetter
from typing import Any

from snet.engine.storage.codec import Unpicklable
from snet.engine.storage.pages import PAGE_BYTES, SMALL_BYTES, Pages
from snet.engine.storage.sizes import SAMPLED_ITEMS, mean_size, spread
from snet.model.keys import KeyGroups, are_in, narrowed

# A time, a number that orders the timers of one time, a slot, and whatever else its step needs.
Timer = tuple[Any, ...]
# A block of a run: the time and number of its first timer, and its bounds in the page.
_Block = tuple[tuple[Any, ...], int, int]
# What is left of a run: its next block, its page, and the key groups that count unless all do.
_Run = tuple[tuple[Any, ...], int, int, str, tuple[int, ...]]

# In bytes of memory. New timers are sorted into a run at this size, and each run is read a block at a time.
_RUN_BYTES = 16_000_000
_BLOCK_BYTES = 64_000


class Timers:
    """Timers leave in the order of their first two members, in which no two are alike.

    A timer must not change once it has been pushed, nor share anything that may change with a store.
    """

    def __init__(self, title: str, pages: Pages) -> None:
        self.title = title
        self._pages = pages
        self._heap: list[Timer] = []
        # Timers that were read from runs, the earliest last. That one is earlier than any still on disk.
        self._read: list[Timer] = []
        self._runs: list[_Run] = []
        self._can_spill = True
        self._timer_bytes = 1.0
        self.push: Callable[[Timer], None] = partial(heappush, self._heap)

    def __bool__(self) -> bool:
        return bool(self._heap or self._read)

    @property
    def first(self) -> Any:
        """The earliest time, or infinity."""
        pushed = self._heap[0][0] if self._heap else math.inf
        return min(pushed, self._read[-1][0]) if self._read else pushed

    @property
    def front(self) -> tuple[Any, ...]:
        """The time and number of the earliest."""
        return min((timer[:2] for timer in self._heap[:1] + self._read[-1:]), default=(math.inf, 0))

    @property
    def fronts(self) -> tuple[list[Timer], list[Timer]]:
        """For loops in which `first` costs too much: it starts the one list or ends the other."""
        return self._heap, self._read

    def extend(self, timers: Iterable[Timer]) -> None:
        deque(map(self.push, timers), 0)

    def pop_due(self, mark: Any) -> Iterator[Timer]:
        """Remove and yield the timers up to and including the time `mark`, also those pushed meanwhile."""
        heap, read, runs = self._heap, self._read, self._runs
        while True:
            if read and not (heap and heap[0] < read[-1]):
                if read[-1][0] > mark:
                    return
                timer = read.pop()
                if runs and not (read and read[-1] < runs[0][0]):
                    self._read_ahead()
                yield timer
            elif heap and heap[0][0] <= mark:
                yield heappop(heap)
            else:
                return

    def pop_through(self, last: Timer) -> Iterator[Timer]:
        """As `pop_due`, up to and including the place of this timer. Times are whole numbers."""
        yield from self.pop_due(last[0] - 1)
        while self and self.front <= last[:2]:
            yield next(self.pop_due(last[0]))

    def drain(self) -> Iterator[Timer]:
        """As `pop_due`, for all timers."""
        # One sort is several times as fast as a heap.
        self._read += self._heap
        self._heap.clear()
        _sort(self._read, reverse=True)
        return self.pop_due(math.inf)

    def rewrite(self, change: Callable[[Timer], Timer]) -> None:
        """Replace each timer by `change(timer)`, which keeps its first three members."""
        changed = Timers(self.title, self._pages)
        changed._timer_bytes = self._timer_bytes
        for timer in self.drain():
            changed.push(change(timer))
            changed.tidy()
        self._heap[:], self._read[:], self._runs[:] = changed._heap, changed._read, changed._runs

    # What follows is for the lane's `Storage`.

    @property
    def memory(self) -> int:
        return int((len(self._heap) + len(self._read)) * self._timer_bytes)

    def measure(self) -> None:
        if most := max(self._heap, self._read, key=len):
            self._timer_bytes = mean_size(spread(most, SAMPLED_ITEMS)) + 8

    def tidy(self) -> None:
        if len(self._heap) * self._timer_bytes > _RUN_BYTES:
            self.spill(0)

    def spill(self, excess: float) -> None:
        """Move the timers that were pushed to disk. Those that were read are needed soon."""
        if self._can_spill and len(self._heap) * self._timer_bytes > excess / 2:
            try:
                self._write(self._heap)
            except Unpicklable:
                self._can_spill = False

    def save(self) -> dict[str, Any]:
        if self.memory >= SMALL_BYTES:
            self.extend(self._read)
            self._read.clear()
            self._write(self._heap)
        return {"timers": self._heap + self._read, "runs": self._runs}

    def restore(self, saved: dict[str, Any], groups: KeyGroups | None) -> None:
        """Add what one lane has saved: all of it, or the timers of `groups`."""
        self._heap += _of_groups(saved["timers"], groups or ())
        heapify(self._heap)
        for first, start, stop, name, limits in saved["runs"]:
            if (limits := narrowed(limits, groups)) is not None:
                self._pages.use(name)
                heappush(self._runs, (first, start, stop, name, limits))
        self._read_ahead()

    def _write(self, timers: list[Timer]) -> None:
        """A page holds its blocks from last to first, so that each can say where the next one is."""
        _sort(timers, reverse=False)
        step = max(1, int(_BLOCK_BYTES / self._timer_bytes))
        try:
            while timers:
                blocks: list[bytes] = []
                following: _Block | None = None
                size, stop = 0, len(timers)
                while stop and size < PAGE_BYTES:
                    block = timers[max(0, stop - step) : stop]
                    blocks.append(self._pages.codec.dumps((block, following)))
                    following = (block[0][:2], size, size + len(blocks[-1]))
                    size, stop = following[2], stop - len(block)
                assert following
                heappush(self._runs, (*following, self._pages.write(b"".join(blocks)), ()))
                del timers[stop:]
        finally:
            self._read_ahead()

    def _read_ahead(self) -> None:
        read, runs = self._read, self._runs
        while runs and not (read and read[-1] < runs[0][0]):
            # As many again as there are, or sorting them all would cost more than reading.
            goal = 2 * len(read) + 1
            while runs and len(read) < goal:
                _, start, stop, name, limits = heappop(runs)
                block, following = self._pages.codec.loads(self._pages.file.read(name, start, stop))
                read += reversed(_of_groups(block, limits))
                if following:
                    first, start, stop = following
                    heappush(runs, (first, start, stop, name, limits))
                else:
                    self._pages.release(name)
            _sort(read, reverse=True)


def _sort(timers: list[Timer], *, reverse: bool) -> None:
    # Numbers compare several times as fast as tuples, and leave little for the second pass.
    timers.sort(key=itemgetter(0), reverse=reverse)
    timers.sort(reverse=reverse)


def _of_groups(timers: list[Timer], groups: Any) -> list[Timer]:
    return list(compress(timers, are_in([timer[2] for timer in timers], groups))) if groups else timers
