"""Makes sure that a signal reaches the main thread."""

from __future__ import annotations

import os
import queue
import signal
import threading
from collections.abc import Callable
from types import FrameType

_PATIENCE_SECONDS = 0.1


def handle_surely(number: signal.Signals, handler: Callable[[], None]) -> None:
    """The kernel may give a signal to any of Ray's threads, or deliver it just before the main thread goes
    to sleep. Python then runs the handler only after that sleep, so the signal is sent again."""
    main = threading.get_ident()
    # Not an Event, whose lock a handler that interrupts itself would wait for.
    handled: queue.SimpleQueue[None] = queue.SimpleQueue()
    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)

    def handle(number: int, frame: FrameType | None) -> None:
        handled.put(None)
        handler()

    def insist() -> None:
        while arrived := os.read(arrivals, 256):
            if number in arrived:
                try:
                    handled.get(timeout=_PATIENCE_SECONDS)
                    while not handled.empty():
                        handled.get()
                except queue.Empty:
                    signal.pthread_kill(main, number)

    signal.signal(number, handle)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    threading.Thread(target=insist, name="lpel-interrupts", daemon=True).start()
