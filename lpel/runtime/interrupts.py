"""Makes sure that a signal reaches the main thread."""

from __future__ import annotations

import os
import select
import signal
import threading
from collections.abc import Callable
from types import FrameType

_PATIENCE_MILLISECONDS = 100


def handle_surely(
    number: signal.Signals, handler: Callable[[], None], unblock: Callable[[], None] = lambda: None
) -> None:
    """The kernel may give a signal to any of Ray's threads, or deliver it just before the main thread goes
    to sleep. Python then runs the handler only after that sleep, so the signal is sent again.

    After a signal of any kind, another thread calls `unblock`, in case the main one waits in native code.
    """
    main = threading.get_ident()
    handled = 0
    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal handled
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
