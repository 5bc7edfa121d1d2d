"""Carries batches of bytes both ways between two actors, in order, in as few calls as it can.

A call costs as much as a millisecond or two of work. So one that brings firings stays open for a while, and
their results go back as its answer. Batches are numbered, since they may then overtake each other.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable

from lpel.cluster.calls import PIECE_BYTES, transfer_seconds

# A batch with its number.
Answer = tuple[int, bytes] | None
# Starts a call of the other end's `take`. What it returns waits so many seconds for the answer.
Call = Callable[[int, bytes, bool], Callable[[float], Answer]]

# Ray waits a minute or so before it gives up a silent node, and all jobs would wait with it.
_CALL_SECONDS = 8.0
_OPEN_SECONDS = 1.0


class Line:
    """One end. One thread may `send`, and one must run `collect`. Once either has raised, it is of no use."""

    def __init__(self, receive: Callable[[bytes], None]) -> None:
        self._receive = receive
        self._changed = threading.Condition()
        self._sent = self._received = self._calls = 0
        # The answer to the call that stays open here, if one does.
        self._open: list[Answer] | None = None
        # One call may stay open while the next is on its way to take its place.
        self._room = threading.Semaphore(2)
        self._awaited: queue.SimpleQueue[tuple[Callable[[float], Answer], int]] = queue.SimpleQueue()

    def send(self, call: Call, batch: bytes, *, expects_answer: bool) -> None:
        number, self._sent = self._sent, self._sent + 1
        with self._changed:
            # An answer must not overtake a call, or the other end would wait for that with no time limit.
            if self._open is not None and len(batch) < PIECE_BYTES and not self._calls:
                self._open[0], self._open = (number, batch), None
                self._changed.notify_all()
                return
            self._calls += 1
        self._room.acquire()
        self._awaited.put((call(number, batch, expects_answer), len(batch)))

    def collect(self) -> None:
        while True:
            answer, size = self._awaited.get()
            if found := answer(_CALL_SECONDS + transfer_seconds(size)):
                self.take(*found, False)
            with self._changed:
                self._calls -= 1
            self._room.release()

    def take(self, number: int, batch: bytes, stays_open: bool) -> Answer:
        with self._changed:
            self._changed.wait_for(lambda: self._received == number)
        self._receive(batch)
        answer: list[Answer] = [None]
        with self._changed:
            self._received, self._open = number + 1, answer if stays_open else None
            self._changed.notify_all()
            if not self._changed.wait_for(lambda: self._open is not answer, _OPEN_SECONDS):
                self._open = None
        return answer[0]
