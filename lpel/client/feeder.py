"""Draws records from a job's source, on threads of its own."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lpel.client.sender import Closed, Sender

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
    """A live source may block at any moment, so a second thread sends what has been drawn by then."""

    def __init__(
        self, sender: Sender, *, live: bool, skip: int, fail: Callable[[BaseException], None]
    ) -> None:
        self._sender = sender
        self._live = live
        self._skip = skip
        self._fail = fail
        self._offering = threading.Lock()
        self._draw = _Draw()
        self._lingering = threading.Event()
        self._is_over = False
        # The reader is closed by whichever comes last: the end of drawing, or `release`.
        self._closing = threading.Lock()
        self._has_drawn = threading.Event()
        self._is_released = self._is_closed = False

    def start(self) -> None:
        self._spawn(self._feed)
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
        with self._closing:
            if not self._is_closed:
                self._sender.reader.acknowledge(count)

    def release(self) -> None:
        """The job is over: close the reader, now if it can be woken, or else when it returns."""
        self.close()
        if self._sender.reader.interrupt():
            self._has_drawn.wait(_WAKING_SECONDS)
        self._is_released = True
        self._close_reader_if_unused()

    def _close_reader_if_unused(self) -> None:
        with self._closing:
            if self._is_released and self._has_drawn.is_set() and not self._is_closed:
                self._is_closed = True
                self._sender.reader.close()

    def _spawn(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                with contextlib.suppress(Closed):
                    work()
            except BaseException as error:
                self._fail(error)

        threading.Thread(target=guarded, name="lpel-source", daemon=True).start()

    def _feed(self) -> None:
        sender = self._sender
        feed_once = self._draw_and_offer if self._live or sender.pacer.pace else sender.send_next
        try:
            sender.reader.skip(self._skip)
            sender.await_room()
            while sender.send_next() if sender.has_batch_waiting else feed_once():
                sender.await_room()
        finally:
            self._has_drawn.set()
            self._close_reader_if_unused()
        sender.end(is_early=False)
        self.close()

    def _draw_and_offer(self) -> bool:
        reader, began = self._sender.reader, time.monotonic()
        self._draw = draw = _Draw()
        reader.draw([None], draw.items)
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
            reader.draw(draw.tickets, draw.items)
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
