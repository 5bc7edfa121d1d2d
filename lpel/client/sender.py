"""Sends a job's input in batches, on time and within credit."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from math import inf
from typing import Any

from lpel.deadline.surveying import SurveyingReader
from lpel.io.source import Overflow, Reader
from lpel.pace import Pace, due_samples
from lpel.wire.messages import Batch, Credit, End, Message, SampleReadings, Shed

# Drops are told of before the next batch, or after this long.
_SHED_SECONDS = 0.1
# So many items make a batch that is not worth holding back for more.
_BULK_ITEMS = 1000
# Holding a batch, and then running it this many times as slowly as of late, takes this share of the target.
_PASSAGES = 3
_TARGET_SHARE = 0.85


class Closed(Exception):
    """The job takes no more input."""


class Sender:
    """For fewer and larger batches, a record may be kept back for `wait`, or for what `target` can spare."""

    def __init__(
        self,
        job: int,
        reader: Reader,
        *,
        entry: int,
        pace: Pace | None,
        wait: float | None,
        target: float | None,
        overflow: Overflow,
        send: Callable[[Message], None],
    ) -> None:
        self.reader = reader
        self.pace = pace
        self.hold = wait or 0.0
        self._wait = inf if wait is None else wait
        self._target = target
        self.credit = Credit(job, 0, 0, 1, 0.0)
        self._job = job
        self._entry = entry
        self._overflow = overflow
        self._send = send
        self._changed = threading.Condition()
        self.offered = self._batches = self._bytes = self._shed = 0
        self._shed_at = 0.0
        # With overflow="latest": the newest items for which there was no room, and when they were due.
        self._kept: list[Any] = []
        self._kept_due: list[float] = []
        self._wants_credit = False
        self._is_ending = self._is_closed = False

    def hear(self, message: Credit | SampleReadings) -> None:
        if isinstance(message, Credit):
            self.grant(message)
        elif isinstance(self.reader, SurveyingReader):
            self.reader.hear(message)

    def grant(self, credit: Credit) -> None:
        with self._changed:
            self.credit = credit
            if self._target:
                self.hold = min(
                    self._wait, max(_TARGET_SHARE * self._target - _PASSAGES * credit.passage, 0.0)
                )
            self._send_kept()
            if self._wants_credit:
                self._changed.notify_all()

    def await_room(self) -> None:
        """Before drawing, so that no record waits here. A source that may drop waits only to start."""
        with self._changed:
            if self._overflow == "block" or not self.credit.batches:
                self._await_credit()
            if self._is_ending:
                raise Closed

    @property
    def has_batch_waiting(self) -> bool:
        """Whether a live source is so far ahead that its items need be neither timed nor dropped singly."""
        is_plain = self.reader.takes_what_it_has and self._overflow == "block" and not self.pace
        return is_plain and self.reader.arrived() - self.offered > min(self.credit.batch_size, _BULK_ITEMS)

    def send_next(self) -> bool:
        """Take a batch straight from the reader. False at the end."""
        arrived = time.monotonic()
        taken = self.reader.take(self.credit.batch_size, self._entry)
        with self._changed:
            if taken:
                self.offered += taken[0]
                self._send_batch(*taken, [arrived])
        return taken is not None

    def offer(self, items: list[Any], arrived: float) -> None:
        """Send items that have been drawn, each when it is due. For one thread at a time."""
        sent = 0
        while sent < len(items):
            with self._changed:
                count, due = self._await_due(len(items) - sent, arrived)
                some = items[sent : sent + count]
                sent += count
                self.offered += count
                if self._overflow == "block":
                    self._await_credit()
                if self._overflow == "block" or self._has_credit():
                    self._send_batch(count, self.reader.pack(some, self._entry), due)
                else:
                    self._overflow_with(some, due)

    def hurry(self) -> None:
        """The source is being stopped: what was drawn goes without credit, and what is not yet due stays."""
        with self._changed:
            self._is_ending = True
            self._changed.notify_all()

    def end(self, *, is_early: bool) -> None:
        with self._changed:
            if not self._is_closed:
                self._send_kept()
                self._tell_of_drops()
                self._send(End(self._job, is_early))
            self.close()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self.hurry()

    def _send_batch(self, count: int, payload: Any, due: list[float]) -> None:
        if self._is_closed:
            raise Closed
        self._tell_of_drops()
        self._batches += 1
        self._bytes += len(payload)
        self._send(Batch(self._job, count, payload, due, self.reader.ended, self.reader.arrived()))

    def _overflow_with(self, items: list[Any], due: list[float]) -> None:
        if self._overflow == "latest":
            waiting, room = self._kept + items, self.credit.batch_size
            items, self._kept = waiting[:-room], waiting[-room:]
            self._kept_due = (self._kept_due + due)[-min(room, len(due)) :]
        self.reader.discard(items)
        self._shed += len(items)
        if time.monotonic() > self._shed_at + _SHED_SECONDS:
            self._tell_of_drops()

    def _send_kept(self) -> None:
        if self._kept and not self._is_closed:
            kept, self._kept = self._kept, []
            self._send_batch(len(kept), self.reader.pack(kept, self._entry), self._kept_due)

    def _tell_of_drops(self) -> None:
        if self._shed:
            self._send(Shed(self._job, self._shed))
            self._shed, self._shed_at = 0, time.monotonic()

    def _await_due(self, most: int, arrived: float) -> tuple[int, list[float]]:
        """How many records to send next, and when they were due."""
        pace, started, first = self.pace, self.credit.started, self.offered
        if pace is None:
            return most, [arrived]
        until = started + min(pace.due(first) + self.hold, pace.due(first + self.credit.batch_size - 1))
        while (wait := until - time.monotonic()) > 0 and not self._is_ending:
            self._changed.wait(wait)
        if self._is_ending:
            raise Closed
        count = min(most, max(pace.count_by(time.monotonic() - started) - first, 1))
        return count, [started + due for due in due_samples(pace.due, first, count)]

    def _await_credit(self) -> None:
        while not (self._has_credit() or self._is_ending):
            self._wants_credit = True
            self._changed.wait()
        self._wants_credit = False

    def _has_credit(self) -> bool:
        return self._batches < self.credit.batches and self._bytes < self.credit.bytes
