"""Draws records from a job's source, on threads of its own."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from contextvars import Context
from typing import Any, TypeVar

from lpel.client.batcher import Batcher
from lpel.client.sender import Closed, Sender
from lpel.client.threads import CallThread
from lpel.errors import explained
from snet.model.warning import warn

T = TypeVar("T")

# How long a reader that has been interrupted may take to return.
_WAKING_SECONDS = 5.0


class Feeder:
    """The reader is drawn from and closed on `reading`, the thread that opened it."""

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
        self._batcher = Batcher(sender, self._read, reading.native_id, live=live)
        self._is_stopped = self._is_over = self._is_drawing = self._is_released = False
        self._acknowledging = threading.Lock()

    def start(self) -> None:
        if self._reading.is_borrowed:
            self._spawn(self._feed)
        else:
            self._reading.submit(self._guarded, self._feed)
        if self._live:
            self._spawn(self._batcher.watch)

    def stop(self) -> None:
        """End the input here, even if the source is blocked. Returns at once."""
        self._is_stopped = True
        self._spawn(self._end_early)

    def close(self) -> None:
        self._is_over = True
        self._batcher.close()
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
            has_more = self._batcher.draw() if is_timed else self._read(sender.send_next)
        sender.end(is_early=False)
        self.close()

    def _read(self, function: Callable[..., T], *arguments: Any) -> T:
        self._is_drawing = True
        try:
            if self._is_over:
                raise Closed
            # Unless that thread is borrowed, it is the one that feeds.
            return (
                self._reading.call(function, *arguments)
                if self._reading.is_borrowed
                else function(*arguments)
            )
        except Exception as error:
            # Whoever stops a job may then close what it reads, and Ctrl-C also ends a source's subprocess.
            if not self._is_stopped or isinstance(error, Closed):
                raise
            warn(f"the source failed after the job was stopped: {explained(error)}")
            raise Closed from None
        finally:
            self._is_drawing = False

    def _end_early(self) -> None:
        self._batcher.end_naps()
        self._sender.hurry()
        with contextlib.suppress(Closed):
            self._batcher.flush()
        self._sender.end(is_early=True)
