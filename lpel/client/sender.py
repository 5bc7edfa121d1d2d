"""Sends a job's input in batches when its pacer allows, on the real clock and from any thread."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from math import inf
from typing import Any

from lpel.client.hints import Hints
from lpel.client.lease import Tenant
from lpel.client.pacer import Pacer
from lpel.io.source import Reader
from lpel.wire.messages import Batch, Credit, End, Message, Shed

# Drops are told of before the next batch, or after this long.
_SHED_SECONDS = 0.1
# So many items make a batch that is not worth holding back for more.
_BULK_ITEMS = 1000


class Closed(Exception):
    """The job takes no more input."""


class Sender:
    def __init__(
        self, job: int, reader: Reader, pacer: Pacer, entry: int, send: Callable[[Message], None]
    ) -> None:
        self.reader = reader
        self.pacer = pacer
        self.hints: Hints | None = None
        self.tenant: Tenant | None = None
        self._job = job
        self._entry = entry
        self._send = send
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._shed_at = 0.0
        self._is_ending = self._is_closed = False

    def await_room(self) -> None:
        """Before drawing, so that no record waits here."""
        if self.pacer.ready_at < inf and not self._is_ending:
            return
        with self._lock:
            self._changed.wait_for(lambda: self._is_ending or not self.pacer.must_wait)
            if self._is_ending:
                raise Closed

    @property
    def has_batch_waiting(self) -> bool:
        """Whether a live source is so far ahead that its items need be neither timed nor dropped singly."""
        pacer = self.pacer
        is_plain = self.reader.takes_what_it_has and pacer.blocks and not pacer.pace
        return is_plain and self.reader.arrived() - pacer.offered > min(pacer.most, _BULK_ITEMS)

    def send_next(self, age: float = 0.0) -> bool:
        """Take a batch straight from the reader, where it has waited for so long. False at the end."""
        arrived = time.monotonic() - age
        taken = self.reader.take(self.pacer.batch_size, self._entry)
        with self._lock:
            if taken:
                self.pacer.offered += taken[0]
                self._send_batch(*taken, [arrived])
        return taken is not None

    def offer(self, items: list[Any], arrivals: Callable[[int], list[float]], delay: float) -> int:
        """Send one batch of the first `items` when it is due, and say of how many. For one thread at a time.

        `arrivals` gives `Batch.due` for so many items. `delay` is by how much this call comes too late.
        """
        pacer = self.pacer
        with self._lock:
            now = time.monotonic()
            while (ready_at := pacer.ready_with(len(items))) > now and not self._is_ending:
                self._changed.wait(min(ready_at - now, threading.TIMEOUT_MAX))
                now = time.monotonic()
                delay = max(now - ready_at, 0.0)
            if self._is_ending and pacer.pace:
                raise Closed
            count, due = pacer.cut(now, len(items), now)
            if not pacer.pace:
                due = arrivals(count)
            if pacer.has_room or pacer.blocks:
                self._send_items(items[:count], due, delay)
            else:
                self.reader.discard(pacer.overflow(items[:count], due))
                if now > self._shed_at + _SHED_SECONDS:
                    self._tell_of_drops()
        return count

    def send_at_once(self, items: list[Any], arrived: float) -> None:
        """As `offer`, for items without a pace for which the job is known to have room."""
        with self._lock:
            self.pacer.offered += len(items)
            self._send_items(items, [arrived])

    def hurry(self) -> None:
        """The source is being stopped: what was drawn goes without credit, and what is not yet due stays."""
        with self._lock:
            self._is_ending = True
            self._changed.notify_all()

    def end(self, *, is_early: bool) -> None:
        with self._lock:
            if not self._is_closed:
                self._send_items(*self.pacer.take_kept())
                self._tell_of_drops()
                if self.tenant:
                    self.tenant.close()
                self._send(End(self._job, is_early))
            self.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self.hurry()

    def grant(self, credit: Credit) -> None:
        with self._lock:
            ready_at = self.pacer.ready_at
            self.pacer.grant(credit)
            if not self._is_closed:
                self._send_items(*self.pacer.take_kept())
            if self.pacer.ready_at < ready_at:
                self._changed.notify_all()

    def _send_items(self, items: list[Any], due: list[float], delay: float = 0.0) -> None:
        """A reader counts what it packs. So if items fail to go, the next thread must not pack them again."""
        if not items:
            return
        if self._is_closed:
            raise Closed
        try:
            self._send_batch(len(items), self.reader.pack(items, self._entry), due, delay)
        except BaseException:
            self.close()
            raise

    def _send_batch(self, count: int, payload: Any, due: list[float], delay: float = 0.0) -> None:
        if self._is_closed:
            raise Closed
        reader, size = self.reader, len(payload)
        if self.pacer.dropped:
            self._tell_of_drops()
        hint = self.hints.of_batch(payload) if self.hints else 0.0
        batch = Batch(self._job, count, payload, due, reader.arrived(), reader.partitions, delay, hint)
        if self.tenant and self.tenant.carry(batch):
            self.pacer.exempt(size)
        else:
            self.pacer.admit(size)
            self._send(batch)

    def _tell_of_drops(self) -> None:
        if self.pacer.dropped:
            self._send(Shed(self._job, self.pacer.dropped))
            self.pacer.dropped, self._shed_at = 0, time.monotonic()
