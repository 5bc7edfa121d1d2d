"""Makes sure that a signal reaches the main thread, and not in the middle of an import."""

from __future__ import annotations

import os
import select
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

RESPITE_SECONDS = 30.0
_PATIENCE_MILLISECONDS = 100


class Respite:
    """Lets an import finish. One that is cut short leaves its library broken for every later job."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._until: float | None = None

    def is_due(self, frame: FrameType | None) -> bool:
        """Whether a signal that found the thread in this frame should be sent again later."""
        while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
            frame = frame.f_back
        if self._until is None:
            self._until = self._clock() + RESPITE_SECONDS
        if not frame or self._clock() > self._until:
            self._until = None
        return self._until is not None


def handle_surely(
    number: signal.Signals, handler: Callable[[], None], unblock: Callable[[], None] = lambda: None
) -> None:
    """The kernel may give a signal to any of Ray's threads, or deliver it just before the main thread goes
    to sleep. Python then runs the handler only after that sleep, so the signal is sent again.

    After a signal of any kind, another thread calls `unblock`, in case the main one waits in native code.
    """
    main = threading.get_ident()
    handled, respite = 0, Respite()
    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal handled
        if not respite.is_due(frame):
            handled += 1
            handler()

    def insist() -> None:
        arrived, poll = 0, select.poll()
        poll.register(arrivals, select.POLLIN)
        while True:
            if poll.poll(_PATIENCE_MILLISECONDS if arrived > handled else None):
                arrived += os.read(arrivals, 256).count(number)
                unblock()
            elif arrived > handled:
                # Signals that come close together are handled once.
                arrived = handled
                signal.pthread_kill(main, number)

    signal.signal(number, handle)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    threading.Thread(target=insist, name="lpel-interrupts", daemon=True).start()
