"""Gathers the items of a live or paced source into batches, on the real clock."""

from __future__ import annotations

import threading
import time
from bisect import bisect_right
from collections.abc import Callable
from math import inf
from typing import Any

from lpel.client.sender import Sender
from lpel.wire.inbox import Inbox

# Even with no time to spare, an item waits this long for others to share its batch, if it came this promptly.
_LINGER_SECONDS = 0.002
_PROMPT_SECONDS = 0.0005
# Items that are held are timed in steps, each of which adds this share to them.
_STEP_SHARE = 8
# The watcher is not woken for a change of plan that is smaller than this share of the time left.
_TOLERANCE = 0.005


class Batcher:
    """One thread calls `draw` again and again. A live source may block it at any moment, so a second runs
    `watch`, which sends what is held when its time is up.

    `read` calls a function of the reader, on the thread that may use that.
    """

    def __init__(self, sender: Sender, read: Callable[..., Any], *, live: bool) -> None:
        self._sender = sender
        self._read = read
        self._live = live
        self._lock = threading.Lock()
        # The reader appends to this without the lock, and items leave from its front.
        self._held: list[Any] = []
        self._tickets: list[None] = []
        self._sent = 0
        # Items from `_firsts[k]` on, counted since the start, arrived no sooner than `_times[k]`.
        self._firsts: list[int] = []
        self._times: list[float] = []
        self._lingers_until = 0.0
        # When what is held is to be sent, and when the watcher will next look.
        self._send_at = self._looks_at = inf
        self._nudges = Inbox[None]()
        self._is_over = False

    @property
    def is_empty(self) -> bool:
        return not self._held

    def draw(self) -> bool:
        """Draw some more, and send a batch if one is ready. False at the end of the input."""
        pacer, held = self._sender.pacer, self._held
        with self._lock:
            had, first = len(held), self._sent + len(held)
            if (wanted := pacer.most - had) <= 0:
                self._send()
                return True
            if self._live and (not had or (pacer.holds and not pacer.pace)):
                wanted = min(wanted, had // _STEP_SHARE + 1)
            self._tickets = tickets = [None] * wanted
            began = time.monotonic()
            if wanted > 1:
                self._note_arrival(first, began)
        self._read(self._sender.reader.draw, tickets, held)
        now = time.monotonic()
        with self._lock:
            if self._sent + len(held) == first:
                # The input has ended, or the reader wants a batch to end here, or the draw was cut short.
                self._send_all()
                return bool(had or not tickets)
            if wanted == 1 or not tickets:
                self._note_arrival(max(first, self._sent), now)
            if not had or not tickets or pacer.pace:
                self._lingers_until = now + _LINGER_SECONDS if now - began < _PROMPT_SECONDS else 0.0
            if len(held) >= pacer.most:
                self._send_ready()
            if self._live:
                self._plan(now)
        return True

    def watch(self) -> None:
        while not self._is_over:
            self._nudges.wait(self._looks_at)
            self._nudges.items.clear()
            with self._lock:
                if (now := time.monotonic()) >= self._send_at:
                    self._cut_short()
                    self._send_ready(now - self._send_at)
                    self._plan(now)
                self._looks_at = self._send_at

    def flush(self) -> None:
        """Send all that is held, even if `draw` is blocked."""
        with self._lock:
            self._cut_short()
            self._send_all()

    def close(self) -> None:
        self._is_over = True
        self._nudges.put(None)

    def _plan(self, now: float) -> None:
        while count := len(self._held):
            latest = self._sender.pacer.send_by(self._arrival(0), count + count // _STEP_SHARE)
            self._send_at = send_at = max(latest, self._lingers_until)
            if send_at > now:
                if send_at + _TOLERANCE * (send_at - now) < self._looks_at:
                    self._looks_at = send_at
                    self._nudges.put(None)
                return
            self._send_ready()

    def _cut_short(self) -> None:
        # The draw then ends with the item that it is waiting for, which begins the next batch.
        if len(self._tickets) > 1:
            self._tickets.clear()

    def _send_ready(self, delay: float = 0.0) -> None:
        """What a batch leaves behind waits for more, if items may be held."""
        if self._sender.pacer.holds:
            self._send(delay)
        else:
            self._send_all()

    def _send_all(self) -> None:
        until = self._sent + len(self._held)
        while self._sent < until:
            self._send()

    def _send(self, delay: float = 0.0) -> None:
        count = self._sender.offer(self._held, self._arrival, delay)
        del self._held[:count]
        self._sent += count
        self._send_at = inf
        used = bisect_right(self._firsts, self._sent) - 1
        if used > 0:
            del self._firsts[:used], self._times[:used]

    def _note_arrival(self, first: int, at: float) -> None:
        self._firsts.append(first)
        self._times.append(at)

    def _arrival(self, index: int) -> float:
        """Of one of the items that are held."""
        if not self._times:
            return time.monotonic()
        return self._times[max(bisect_right(self._firsts, self._sent + index) - 1, 0)]
