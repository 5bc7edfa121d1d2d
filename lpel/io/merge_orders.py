"""The order in which merged sources are read if any of them is live."""

from __future__ import annotations

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import islice
from math import inf
from operator import itemgetter
from typing import Any

from lpel.errors import InputError
from lpel.io.merge_members import Member
from snet import Record
from snet.state.partitions import PartitionName, Partitions

Rank = Callable[[Record], tuple[Any, ...]]

_WAITING_RECORDS = 1024
# A source that cannot tell whether it has a backlog has caught up once it has been silent this long.
_SILENT_SECONDS = 0.5
# Nothing wakes the merge when a source finds that its backlog held no record.
_POLL_SECONDS = 0.05


class _Feed:
    """What a thread has read of one source."""

    def __init__(self, member: Member) -> None:
        self.member = member
        # Each record with its rank and the number of its arrival.
        self.queue: deque[tuple[tuple[Any, ...], int, Record]] = deque()
        # For each run that has not all been sent: the count of records at its end, and its partition.
        self.unsent: deque[tuple[int, str]] = deque()
        self.read = self.sent = 0
        self.backlog: tuple[str, ...] = ()
        self.heard_at = time.monotonic()
        self.has_ended = False
        self.error: BaseException | None = None

    def has_backlog(self) -> bool | None:
        """Beyond what is in the queue."""
        if self.has_ended:
            return False
        member = self.member
        answer = member.reader.has_backlog() if member.is_live else True
        # The last of a backlog leaves its reader some time before it is here.
        is_on_its_way = not answer and member.reader.arrived() > member.handed_over
        return is_on_its_way or (answer is None and bool(self.backlog)) or answer

    def priority(self) -> tuple[Any, ...]:
        # The lower of two ranks, or one wrong date would hold up all that is behind it.
        return min(rank for rank, _, _ in islice(self.queue, 2)), self.queue[0][1]


class LiveOrder:
    """Lowest rank first, of the sources that have something, after waiting for those that have a backlog.

    If it `is_patient`, it also waits a while for a source that cannot tell.
    """

    def __init__(self, members: list[Member], rank: Rank | None, *, is_patient: bool) -> None:
        self._feeds = {member.name: _Feed(member) for member in members}
        self._rank = rank
        self._patience = _SILENT_SECONDS if is_patient else 0.0
        self._changed = threading.Condition()
        self._arrivals = 0
        self._is_stopped = False

    def records(self) -> Iterator[Record]:
        for feed in self._feeds.values():
            feed.heard_at = time.monotonic()
            threading.Thread(target=self._forward, args=(feed,), name="lpel-merge", daemon=True).start()
        while record := self._next():
            yield record

    def send(self, records: list[Record]) -> Partitions:
        """Note that these records, the next in order, have left."""
        counts = Counter(map(itemgetter("source"), records))
        reading: dict[PartitionName, None] = {}
        backlog: dict[PartitionName, None] = {}
        with self._changed:
            for name, feed in self._feeds.items():
                unsent, stop = feed.unsent, feed.sent + counts[name]
                while feed.sent < stop:
                    reading[name, unsent[0][1]] = None
                    feed.sent = unsent.popleft()[0] if unsent[0][0] <= stop else stop
                waiting = list(map(itemgetter(1), unsent))
                if feed.has_backlog():
                    waiting += feed.backlog or [""]
                backlog |= dict.fromkeys((name, partition) for partition in waiting)
        return Partitions(tuple(reading), tuple(backlog))

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()

    def _next(self) -> Record | None:
        with self._changed:
            while not self._is_stopped:
                ready = [feed for feed in self._feeds.values() if feed.queue]
                empty = [feed for feed in self._feeds.values() if not feed.queue]
                for feed in empty:
                    if feed.error:
                        raise feed.error
                if not ready and all(feed.has_ended for feed in empty):
                    break
                wait = max(map(self._seconds_to_wait_for, empty), default=0.0) if ready else inf
                if wait <= 0:
                    return self._take(ready)
                self._changed.wait(None if wait == inf else wait)
        return None

    def _take(self, ready: list[_Feed]) -> Record:
        try:
            queue = (ready[0] if len(ready) == 1 else min(ready, key=_Feed.priority)).queue
        except TypeError as error:
            raise InputError(f"merge cannot put its sources' records in order: {error}") from None
        if len(queue) == _WAITING_RECORDS // 2:
            self._changed.notify_all()
        return queue.popleft()[2]

    def _seconds_to_wait_for(self, feed: _Feed) -> float:
        if self._rank is None:
            return 0.0
        has_backlog = feed.has_backlog()
        if has_backlog is None:
            return feed.heard_at + self._patience - time.monotonic()
        return _POLL_SECONDS if has_backlog else 0.0

    def _forward(self, feed: _Feed) -> None:
        try:
            for records, partition, backlog, *_ in feed.member.runs():
                ranks = list(map(self._rank, records)) if self._rank else [()] * len(records)
                with self._changed:
                    numbers = range(self._arrivals, self._arrivals + len(records))
                    feed.queue.extend(zip(ranks, numbers, records, strict=True))
                    self._arrivals, feed.backlog = numbers.stop, backlog
                    feed.read += len(records)
                    feed.member.handed_over = feed.member.taken
                    if feed.unsent and feed.unsent[-1][1] == partition:
                        feed.unsent.pop()
                    feed.unsent.append((feed.read, partition))
                    self._changed.notify_all()
                    if len(feed.queue) >= _WAITING_RECORDS:
                        self._changed.wait_for(lambda: self._has_room(feed))
                    if self._is_stopped:
                        return
                    feed.heard_at = time.monotonic()
        except BaseException as error:
            feed.error = error
        with self._changed:
            feed.has_ended, feed.backlog = True, ()
            self._changed.notify_all()

    def _has_room(self, feed: _Feed) -> bool:
        # A source that waits here is not silent.
        feed.heard_at = inf
        return len(feed.queue) < _WAITING_RECORDS // 2 or self._is_stopped
