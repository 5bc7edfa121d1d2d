"""Gathers the items of a live or paced source into batches, on the real clock."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from math import inf
from typing import Any

from lpel.client.arrivals import Arrivals
from lpel.client.naps import Naps, is_reading_a_stream
from lpel.client.sender import Sender
from lpel.io.live import LiveReader
from lpel.wire.inbox import Inbox

# Even with no time to spare, an item waits this long for others to share its batch, if it came this promptly.
_LINGER_SECONDS = 0.002
_PROMPT_SECONDS = 0.0005
# Items that are held are timed in steps, each of which adds this share to them.
_STEP_SHARE = 8
# The watcher is not woken for a change of plan that is smaller than this share of the time left.
_TOLERANCE = 0.005
# After a nap a generator gets this long to give what has come, or that long if the job is being stopped.
_CATCHING_UP_SECONDS, _STOPPING_SECONDS = 0.003, 1.0
# For at most so long after a nap, items that come without a pause are taken to have waited through it.
_BACKLOG_SECONDS = 1.0


class Batcher:
    """One thread calls `draw` again and again. A live source may block it at any moment, so a second runs
    `watch`, which sends what is held when its time is up.

    Under a light load the first thread naps instead of waking for each item, if the source keeps items for
    it. A reader that can tell what it has is asked after each nap. A generator that reads a pipe or socket is
    drawn from until it blocks.

    `read` calls a function of the reader, on the thread whose native id is `thread`.
    """

    def __init__(self, sender: Sender, read: Callable[..., Any], thread: int, *, live: bool) -> None:
        self._sender = sender
        self._pacer = sender.pacer
        self._read = read
        self._thread = thread
        self._live = live
        self._lock = threading.Lock()
        # The reader appends to this without the lock, and items leave from its front.
        self._held: list[Any] = []
        self._tickets: list[None] = []
        self._sent = 0
        self._arrivals = Arrivals()
        self._lingers_until = 0.0
        # When what is held is to be sent, and when the watcher will next look.
        self._send_at = self._looks_at = inf
        self._nudges = Inbox[None]()
        self._is_over = False
        reader = sender.reader
        self._dozer = reader if isinstance(reader, LiveReader) and reader.can_doze else None
        self._naps = Naps()
        self._napping = threading.Lock()
        self._alarm = Inbox[None]()
        # When the last nap began and ended, until all that came in it has been drawn.
        self._nap: tuple[float, float] | None = None
        # When the source was last known to have nothing more.
        self._drained_at = 0.0

    def draw(self) -> bool:
        """Draw some more, and send a batch if one is ready. False at the end of the input."""
        pacer, held, reader = self._pacer, self._held, self._sender.reader
        if self._naps.longest and pacer.holds and not self._nap:
            with self._napping:
                if self._dozer and not self._dozer.has_at_hand and self._doze(self._dozer):
                    return True
                if not self._dozer and (send_at := self._send_at) < inf:
                    self._sleep(time.monotonic(), send_at - _CATCHING_UP_SECONDS)
        age = self._age_of_backlog() if self._nap else 0.0
        if not held and self._sender.has_batch_waiting:
            return bool(self._read(self._sender.send_next, age))
        with self._lock:
            had, first = len(held), self._sent + len(held)
            if (wanted := pacer.most - had) <= 0:
                self._send()
                return True
            if self._live and (not had or (pacer.holds and not pacer.pace and not age)):
                wanted = min(wanted, had // _STEP_SHARE + 1)
            self._tickets = tickets = [None] * wanted
            began = time.monotonic()
            if wanted > 1:
                self._arrivals.note(first, began - age, began)
        self._read(reader.draw, tickets, held)
        now = time.monotonic()
        with self._lock:
            if self._sent + len(held) == first:
                # The input has ended, or the reader wants a batch to end here, or the draw was cut short.
                self._send_all()
                return bool(had or not tickets)
            is_prompt = now - began < _PROMPT_SECONDS
            may_wait = had or is_prompt or pacer.holds or pacer.pace or age
            if held and pacer.has_room and (not may_wait or (len(held) == 1 and reader.expects_no_company())):
                # The usual way of a light load without a target, for which each call counts.
                self._sender.send_at_once(held.copy(), now)
                self._sent += len(held)
                held.clear()
                if had:
                    self._send_at = inf
                    self._arrivals.forget(self._sent, self._sent)
                return True
            if wanted == 1 and not is_prompt:
                self._nap = None
            if held and (wanted == 1 or not tickets):
                arrived = now - age if self._nap else now
                self._arrivals.note(max(first, self._sent), arrived, arrived)
            if not had or not tickets or pacer.pace:
                self._lingers_until = now + _LINGER_SECONDS if is_prompt else 0.0
            if len(held) >= pacer.most:
                if self._naps.longest:
                    self._naps.back_off()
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
                    self._send_on_time(now)
                    self._plan(now)
                self._looks_at = self._send_at

    def end_naps(self) -> None:
        """Returns when what came during the last one has been drawn."""
        self._alarm.put(None)
        until = time.monotonic() + _STOPPING_SECONDS
        if self._napping.acquire(timeout=_STOPPING_SECONDS):
            self._napping.release()
        while self._nap and not (self._dozer or self._is_blocked()) and time.monotonic() < until:
            time.sleep(_CATCHING_UP_SECONDS)

    def flush(self) -> None:
        """Send all that is held, even if `draw` is blocked."""
        with self._lock:
            self._cut_short()
            self._send_all()

    def close(self) -> None:
        self._is_over = True
        self._nudges.put(None)
        self._alarm.put(None)

    def _doze(self, reader: LiveReader) -> bool:
        """Nap until a batch is due, and send what has come. False if nothing has."""
        pacer, naps, held = self._pacer, self._naps, self._held
        with self._lock:
            since = self._oldest() if held else self._drained_at
            until = min(pacer.send_by(since, naps.expected), since + naps.longest)
            # No other thread need wake for what is held.
            self._send_at = inf
        reader.doze()
        self._sleep(since, until)
        now = time.monotonic()
        if not reader.has_waiting():
            naps.stop()
            with self._lock:
                self._send_all()
            return False
        first, has_more = self._sent + len(held), True
        while has_more and len(held) < pacer.most:
            if held:
                # The next chunk may be long in coming.
                with self._lock:
                    self._arrivals.note(max(first, self._sent), since, now)
                    self._wake_watcher(time.monotonic() + _CATCHING_UP_SECONDS, now)
            has_more = self._read(reader.draw_at_hand, pacer.most - len(held), held)
        with self._lock:
            count, size = len(held), pacer.bytes
            if (drawn := time.monotonic()) - now > now - since:
                # What was waiting has proved to be no whole item.
                since = now = until = drawn
            self._arrivals.note(max(first, self._sent), since, now)
            self._send_all(max(now - until, 0.0))
            if has_more:
                naps.back_off()
            else:
                naps.note_nap(count, pacer.bytes - size, now - since, may_hold_back=False)
                self._nap, self._drained_at = None, now
        return True

    def _sleep(self, since: float, until: float) -> None:
        if self._alarm.wait(until):
            self._naps.stop()
        self._nap = since, time.monotonic()

    def _age_of_backlog(self) -> float:
        """For how long an item that is drawn now may have waited because of the last nap."""
        began, ended = self._nap or (0.0, 0.0)
        if time.monotonic() > ended + _BACKLOG_SECONDS:
            self._nap = None
        return ended - began

    def _is_blocked(self) -> bool:
        return is_reading_a_stream(self._thread)

    def _send_on_time(self, now: float) -> None:
        """Send a batch whose time is up, and learn from it whether to nap."""
        pacer, naps = self._pacer, self._naps
        count, size, seconds = len(self._held), pacer.bytes, now - self._oldest()
        self._send_ready(now - self._send_at)
        if not (pacer.may_nap and pacer.holds) or self._alarm.items:
            return
        is_usual = naps.longest and naps.expected / 4 <= count <= naps.expected
        if self._nap and (is_usual or self._dozer or self._is_blocked()):
            self._nap = None
        if not naps.longest:
            naps.note_awake(count, pacer.bytes - size, seconds, pacer.per_item)
            if naps.longest and not (self._dozer or self._is_blocked()):
                naps.back_off()
        elif not self._dozer:
            naps.note_nap(count, pacer.bytes - size, seconds, may_hold_back=True)

    def _plan(self, now: float) -> None:
        while count := len(self._held):
            oldest, naps = self._oldest(), self._naps
            latest = self._pacer.send_by(oldest, count + count // _STEP_SHARE)
            if naps.longest:
                latest = min(latest, self._pacer.send_by(oldest, naps.expected), oldest + naps.longest)
            if (send_at := max(latest, self._lingers_until)) > now:
                self._wake_watcher(send_at, now)
                return
            self._send_ready()

    def _wake_watcher(self, at: float, now: float) -> None:
        self._send_at = at
        if at + _TOLERANCE * (at - now) < self._looks_at:
            self._looks_at = at
            self._nudges.put(None)

    def _cut_short(self) -> None:
        # The draw then ends with the item that it is waiting for, which begins the next batch.
        if len(self._tickets) > 1:
            self._tickets.clear()

    def _send_ready(self, delay: float = 0.0) -> None:
        """What a batch leaves behind waits for more, if items may be held."""
        if self._pacer.holds:
            self._send(delay)
        else:
            self._send_all()

    def _send_all(self, delay: float = 0.0) -> None:
        until = self._sent + len(self._held)
        while self._sent < until:
            self._send(delay)

    def _send(self, delay: float = 0.0) -> None:
        count = self._sender.offer(self._held, self._due, delay)
        del self._held[:count]
        self._sent += count
        self._send_at = inf
        self._arrivals.forget(self._sent, self._sent + len(self._held))

    def _oldest(self) -> float:
        """When the first of the items that are held has arrived."""
        return self._arrivals.of(self._sent, self._sent + len(self._held))

    def _due(self, count: int) -> list[float]:
        if not self._pacer.holds:
            return [self._oldest()]
        return self._arrivals.samples(self._sent, count, self._sent + len(self._held))
