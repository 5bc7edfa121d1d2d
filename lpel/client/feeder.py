"""Draws records from a job's source, on threads of its own."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lpel.client.sender import Closed, Sender
from lpel.client.threads import CallThread

T = TypeVar("T")

# A record of a live source waits this long for others to share its batch, but only if it came this promptly.
_LINGER_SECONDS = 0.002
_PROMPT_SECONDS = 0.0005
# How long a reader that has been interrupted may take to return.
_WAKING_SECONDS = 5.0


@dataclass(slots=True)
class _Draw:
    items: list[Any] = field(default_factory=list)
    tickets: list[None] = field(default_factory=list)
    arrived: float = 0.0
    offered: int = 0


class Feeder:
    """A live source may block at any moment, so a second thread sends what has been drawn by then.

    The reader is drawn from and closed on `reading`, the thread that opened it.
    """

    def __init__(
        self,
        sender: Sender,
        reading: CallThread,
        context: Context,
        *,
        live: bool,
        skip: int,
        fail: Callable[[BaseException], None],
    ) -> None:
        self._sender = sender
        self._reading = reading
        self._context = context
        self._live = live
        self._skip = skip
        self._fail = fail
        self._offering = threading.Lock()
        self._draw = _Draw()
        self._lingering = threading.Event()
        self._is_over = self._is_drawing = self._is_released = False
        self._acknowledging = threading.Lock()

    def start(self) -> None:
        if self._reading.is_borrowed:
            self._spawn(self._feed)
        else:
            self._reading.submit(self._guarded, self._feed)
        if self._live:
            self._spawn(self._offer_stalled_draws)

    def stop(self) -> None:
        """End the input here, even if the source is blocked. Returns at once."""
        self._spawn(self._end_early)

    def close(self) -> None:
        self._is_over = True
        self._lingering.set()
        # In this order, or the reader's return would pass for the end of the input.
        self._sender.close()
        self._sender.reader.interrupt()

    def acknowledge(self, count: int) -> None:
        with self._acknowledging:
            if not self._is_released:
                self._sender.reader.acknowledge(count)

    def release(self) -> None:
        """The job is over: close the reader, now if it can be woken, or else when it returns."""
        self.close()
        with self._acknowledging:
            self._is_released = True
        closing = self._reading.submit(self._sender.reader.close)
        if not self._reading.is_borrowed:
            self._reading.close()
        if (self._sender.reader.interrupt() or not self._is_drawing) and closing.done.wait(_WAKING_SECONDS):
            closing.result()

    def _spawn(self, work: Callable[[], None]) -> None:
        run = self._context.copy().run
        threading.Thread(target=run, args=(self._guarded, work), name="lpel-source", daemon=True).start()

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            with contextlib.suppress(Closed):
                work()
        except BaseException as error:
            self._fail(error)

    def _feed(self) -> None:
        sender = self._sender
        is_timed = self._live or sender.pacer.pace
        self._read(sender.reader.skip, self._skip)
        has_more = True
        while has_more:
            sender.await_room()
            if is_timed and not sender.has_batch_waiting:
                has_more = self._draw_and_offer()
            else:
                has_more = self._read(sender.send_next)
        sender.end(is_early=False)
        self.close()

    def _read(self, function: Callable[..., T], *arguments: Any) -> T:
        self._is_drawing = True
        try:
            if self._is_over:
                raise Closed
            return self._reading.call(function, *arguments)
        finally:
            self._is_drawing = False

    def _draw_and_offer(self) -> bool:
        reader, began = self._sender.reader, time.monotonic()
        self._draw = draw = _Draw()
        self._read(reader.draw, [None], draw.items)
        draw.arrived = time.monotonic()
        others = self._sender.pacer.batch_size - 1
        if (
            draw.items
            and others
            and (self._sender.pacer.hold or draw.arrived - began < _PROMPT_SECONDS or not self._live)
        ):
            draw.tickets = [None] * others
            if not self._lingering.is_set():
                self._lingering.set()
            self._read(reader.draw, draw.tickets, draw.items)
            draw.tickets = []
        self._offer(draw)
        return bool(draw.items)

    def _offer_stalled_draws(self) -> None:
        while self._lingering.wait() and not self._is_over:
            draw = self._draw
            if not draw.tickets:
                self._lingering.clear()
                if self._draw.tickets or self._is_over:
                    self._lingering.set()
                continue
            linger = max(self._sender.pacer.hold, _LINGER_SECONDS)
            time.sleep(max(draw.arrived + linger - time.monotonic(), 0))
            if draw.tickets:
                # The draw ends with the record that it is waiting for, which is then sent at once.
                draw.tickets.clear()
                self._offer(draw)

    def _offer(self, draw: _Draw) -> None:
        arrived = time.monotonic() if draw.offered else draw.arrived or time.monotonic()
        with self._offering:
            items = draw.items[draw.offered :]
            draw.offered += len(items)
            self._sender.offer(items, arrived)

    def _end_early(self) -> None:
        self._sender.hurry()
        self._draw.tickets.clear()
        with contextlib.suppress(Closed):
            self._offer(self._draw)
        self._sender.end(is_early=True)
