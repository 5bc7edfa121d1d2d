"""Draws records from a job's source and sends them in batches, on time and within credit."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lpel.io.source import Reader
from lpel.pace import Pace
from lpel.wire.messages import Batch, Credit, End, Message

# How long a record of a live source may wait for others to share its batch.
LINGER_SECONDS = 0.005
_DUE_SAMPLES = 16


@dataclass(slots=True)
class _Draw:
    tickets: list[None]
    began: float
    items: list[Any] = field(default_factory=list)
    sent: int = 0


class _Stopped(Exception):
    pass


class Feeder:
    """A live source may block at any moment, so a second thread sends what has been drawn by then.

    `hold` is how long a record that is due may be kept back, to make fewer and larger batches.
    """

    def __init__(
        self,
        job: int,
        reader: Reader,
        *,
        entry: int,
        live: bool,
        pace: Pace | None,
        hold: float,
        send: Callable[[Message], None],
        fail: Callable[[BaseException], None],
    ) -> None:
        self._job = job
        self._reader = reader
        self._entry = entry
        self._live = live
        self._pace = pace
        self._hold = hold
        self._linger = max(hold, LINGER_SECONDS)
        self._send = send
        self._fail = fail
        self._credit = Credit(job, 0, 0, 1, 0.0)
        self._records = self._batches = self._bytes = 0
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._sending = threading.Lock()
        self._draw: _Draw | None = None
        self._drawing = threading.Event()

    def start(self) -> None:
        for work in (self._feed, self._flush_stalled_draws) if self._live else (self._feed,):
            threading.Thread(target=self._guarded, args=(work,), name="lpel-source", daemon=True).start()

    def grant(self, credit: Credit) -> None:
        with self._changed:
            self._credit = credit
            self._changed.notify_all()

    def stop(self) -> None:
        self._stopped.set()
        self._drawing.set()
        with self._changed:
            self._changed.notify_all()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except _Stopped:
            pass
        except BaseException as error:
            self._fail(error)

    def _feed(self) -> None:
        # How many records the source gives within the linger time, as far as is known.
        prompt = 1.0 if self._live else float("inf")
        try:
            in_bulk = not (self._live or self._pace)
            while in_bulk and self._send_in_bulk():
                pass
            while not in_bulk:
                self._await_credit()
                wanted = int(min(prompt, self._credit.batch_size))
                draw = _Draw([None] * wanted, time.monotonic())
                if wanted > 1 and self._live:
                    self._draw = draw
                    if not self._drawing.is_set():
                        self._drawing.set()
                self._reader.draw(draw.tickets, draw.items)
                self._draw = None
                took = time.monotonic() - draw.began
                if not draw.items:
                    break
                self._send_drawn(draw, took)
                if not draw.tickets:
                    prompt = len(draw.items)
                elif self._live and took < self._linger / 3:
                    prompt = max(prompt, 2 * wanted)
            self._send(End(self._job))
        finally:
            self.stop()
            self._reader.close()

    def _send_in_bulk(self) -> bool:
        self._await_credit()
        began = time.monotonic()
        if taken := self._reader.take(self._credit.batch_size, self._entry):
            self._batches += 1
            self._bytes += len(taken[1])
            self._send(Batch(self._job, *taken, [began]))
        return taken is not None

    def _flush_stalled_draws(self) -> None:
        while self._drawing.wait() and not self._stopped.is_set():
            draw = self._draw
            if draw is None or not draw.tickets:
                self._drawing.clear()
                if self._draw not in (draw, None) or self._stopped.is_set():
                    self._drawing.set()
                continue
            time.sleep(max(draw.began + self._linger - time.monotonic(), 0))
            if self._draw is draw:
                # The draw ends with the record that it is waiting for, which is then sent at once.
                draw.tickets.clear()
                self._send_drawn(draw, 0.0)

    def _send_drawn(self, draw: _Draw, took: float) -> None:
        # The feeding thread may get here while the other is still sending the first part of its draw.
        arrived = draw.began + took
        with self._sending:
            if not draw.sent and len(draw.items) > 1:
                arrived = draw.began
            while draw.sent < len(draw.items):
                count, due = self._await_due(len(draw.items) - draw.sent, arrived)
                self._await_credit()
                parcel = self._reader.pack(draw.items[draw.sent : draw.sent + count], self._entry)
                draw.sent += count
                self._records += count
                self._batches += 1
                self._bytes += len(parcel)
                self._send(Batch(self._job, count, parcel, due))

    def _await_due(self, most: int, arrived: float) -> tuple[int, list[float]]:
        """How many records to send next, and when they were due."""
        pace, started, first = self._pace, self._credit.started, self._records
        if pace is None:
            return most, [arrived]
        wait = started + pace.due(first) + self._hold - time.monotonic()
        if wait > 0 and self._stopped.wait(wait):
            raise _Stopped
        count = min(most, max(pace.count_by(time.monotonic() - started) - first, 1))
        return count, [started + due for due in due_samples(pace.due, first, count)]

    def _await_credit(self) -> None:
        if not self._has_credit():
            with self._changed:
                self._changed.wait_for(lambda: self._has_credit() or self._stopped.is_set())
        if self._stopped.is_set():
            raise _Stopped

    def _has_credit(self) -> bool:
        return self._batches < self._credit.batches and self._bytes < self._credit.bytes


def due_samples(due: Callable[[int], float], first: int, count: int) -> list[float]:
    """The times of a batch's records, or of the oldest in each of a few equal shares of it."""
    samples = min(count, _DUE_SAMPLES)
    return [due(first + count * n // samples) for n in range(samples)]
