"""A queue between the threads of one process."""

from __future__ import annotations

import threading
import time
from collections import deque
from math import inf
from typing import Generic, TypeVar

T = TypeVar("T")


class Inbox(Generic[T]):
    """For any number of senders and one receiver.

    A finaliser or signal handler may `put` at any moment, which with a `queue.Queue` can deadlock. And a
    `queue.SimpleQueue` waits for ever if its timeout runs out just as it begins to wait.
    """

    def __init__(self) -> None:
        self.items: deque[T] = deque()
        # Released to wake the receiver.
        self._bell = threading.Lock()

    def put(self, item: T) -> None:
        self.items.append(item)
        if self._bell.locked():
            try:  # noqa: SIM105
                self._bell.release()
            except RuntimeError:
                pass  # Another sender was quicker.

    def wait(self, until: float = inf) -> bool:
        """Whether there are `items` by this time on the monotonic clock."""
        while not self.items:
            if (seconds := until - time.monotonic()) <= 0:
                return False
            self._bell.acquire(timeout=seconds if seconds < threading.TIMEOUT_MAX else -1)
        return True
