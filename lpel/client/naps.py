"""Says when a job may leave its source unread for a while, so that no item wakes it."""

from __future__ import annotations

import contextlib
from math import sqrt

_LONGEST_SECONDS = 0.25
# A quarter of what a pipe holds, so that its writer does not have to wait.
_MOST_BYTES = 16_000
# A shorter nap, or one for fewer items, saves nothing.
_SHORTEST_SECONDS, _FEWEST_ITEMS = 0.004, 3
# Beside more work than this on each item, the wake-up is cheap, and the work is better begun at once.
_HEAVY_SECONDS = 0.0003
# A source that gives less than this share of what it gave before is taken to be held back by the naps.
_KEPT_UP = 0.8
# Each time that naps do harm, so many times as many batches pass without one. So many good ones undo that.
_BACKOFF, _LONGEST_PAUSE, _GOOD_NAPS = 4, 1024, 100
# What Linux calls the places at which a thread waits to read a pipe, a Unix socket or a TCP socket.
_READING = ("pipe_read", "unix_stream", "sk_wait_data", "wait_woken")


class Naps:
    """Hears of each batch that has left because its time was up. With `longest` 0, there is to be no nap."""

    def __init__(self) -> None:
        self.longest = 0.0
        # A batch is unlikely to have more items than this.
        self.expected = 0
        self._pause, self._next_pause = 0, 1
        self._count = 0
        # Items a second before the naps began. Since then: the items that this rate gives, and those seen.
        self._rate = self._due = self._seen = 0.0

    def note_awake(self, items: int, size: int, seconds: float, per_item: float) -> None:
        """So many items, of `size` bytes together, have come over this time while the source was read."""
        if self._pause:
            self._pause -= 1
        elif items >= _FEWEST_ITEMS and per_item < _HEAVY_SECONDS and seconds:
            self._rate, self._due, self._seen, self._count = items / seconds, 0.0, 0.0, 0
            self._fit(items, size, seconds)

    def note_nap(self, items: int, size: int, seconds: float, *, may_hold_back: bool) -> None:
        """With `may_hold_back`, it is not known whether the source goes on while nobody reads it."""
        self._count += 1
        self._due += self._rate * seconds
        self._seen += items
        if size > 3 * _MOST_BYTES or (
            may_hold_back and self._seen < _KEPT_UP * self._due - 2 * sqrt(self._due)
        ):
            self.back_off()
        elif items:
            self._fit(items, size, seconds)
        else:
            self.stop()

    def stop(self) -> None:
        self.longest = 0.0

    def back_off(self) -> None:
        """The nap has held the source back, or left too much to do at once."""
        pause = 1 if self._count >= _GOOD_NAPS else self._next_pause
        self.longest, self._pause, self._next_pause = 0.0, pause, min(pause * _BACKOFF, _LONGEST_PAUSE)

    def _fit(self, items: int, size: int, seconds: float) -> None:
        self.expected = 2 * items + _FEWEST_ITEMS
        longest = min(seconds * _MOST_BYTES / max(size, 1), _LONGEST_SECONDS)
        self.longest = longest if longest >= _SHORTEST_SECONDS else 0.0


def is_reading_a_stream(thread: int) -> bool:
    """Whether the thread with this native id waits for a pipe or socket, which would keep its data for it.

    A generator that sleeps, or waits for anything else, may be taking readings on a schedule of its own.
    """
    with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/wchan") as file:
        place = file.read()
        return any(name in place for name in _READING)
    return False
