"""Decides when to save and acknowledge messages: seldom, but before the broker must wait. No I/O."""

from __future__ import annotations

from math import inf

# The longest that a message waits for others to share its sync.
LINGER_SECONDS = 0.1
# A broker that sends nothing for so long is taken to be waiting for acknowledgements.
_SILENCE_SECONDS = 0.02
_PROBE_EVERY_SECONDS = 2.0
# The disk is too slow if syncs hold the broker up for more than this share of the time, over about this span.
_HELD_UP_SHARE = 0.25
_SPAN_SECONDS = 0.4


class Window:
    """A broker does not say how many messages it lets be unacknowledged.

    The most that it has sent so far is a lower bound. Now and then, acknowledgements are held back until it
    falls silent, to see whether it would send more.
    """

    def __init__(self) -> None:
        self._size = 1
        # Unacknowledged messages: those that wait for a sync, and those in the one that is under way.
        self._waiting = self._syncing = 0
        self._first_at = self._last_at = 0.0
        self._unsynced_since = inf
        self._probe_at = self._rested_at = -inf

    def add(self, now: float) -> None:
        if not self._waiting:
            self._first_at = now
        self._waiting += 1
        self._size = max(self._size, self._waiting + self._syncing)
        self._last_at, self._unsynced_since = now, min(self._unsynced_since, now)

    @property
    def sync_at(self) -> float:
        """When to sync and acknowledge what is waiting, unless more comes."""
        latest = self._unsynced_since + LINGER_SECONDS
        if self._waiting and self._is_probing:
            return min(latest, self._last_at + _SILENCE_SECONDS)
        return self._last_at if self._is_half_full else latest

    @property
    def must_hurry(self) -> bool:
        """Whether to acknowledge before the sync, because the broker would otherwise fall behind and drop."""
        return self._is_half_full and not self._is_probing and self._last_at < self._rested_at

    def hurry(self) -> None:
        self._waiting = self._syncing = 0

    def begin_sync(self, now: float) -> None:
        if self._waiting and self._is_probing:
            self._probe_at = now + _PROBE_EVERY_SECONDS
        self._syncing, self._waiting = self._waiting, 0
        self._unsynced_since = inf

    def end_sync(self, now: float) -> None:
        is_full = self._waiting + self._syncing >= self._size
        held_up = now - self._last_at if is_full else 0.0
        rested_at = max(self._rested_at, now - _SPAN_SECONDS) + held_up / _HELD_UP_SHARE
        self._syncing, self._rested_at = 0, min(rested_at, now + _PROBE_EVERY_SECONDS)

    @property
    def _is_half_full(self) -> bool:
        """The other half keeps messages coming meanwhile."""
        return 2 * self._waiting >= self._size

    @property
    def _is_probing(self) -> bool:
        return self._first_at >= self._probe_at
