"""The first Ctrl-C or SIGTERM lets a job drain; the second ends it at once."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
from types import FrameType, TracebackType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lpel.client.job import Job

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopping:
    """Does nothing outside the main thread, or to a signal that is being ignored."""

    def __init__(self, job: Job) -> None:
        self._job = job
        is_main = threading.current_thread() is threading.main_thread()
        handlers = {number: signal.getsignal(number) for number in (_SIGNALS if is_main else ())}
        self._earlier = {number: was for number, was in handlers.items() if was not in (signal.SIG_IGN, None)}

    def __enter__(self) -> Job:
        for number in self._earlier:
            signal.signal(number, self._handle)
        return self._job

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)

    def pass_on(self) -> None:
        """Let the signal do what it would have done, in a way that lets `finally` blocks run."""
        if received := self._job.stopped_by:
            if callable(handler := self._earlier[received]):
                handler(received, None)
            raise SystemExit(128 + received)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self.pass_on()
        self._job.stopped_by = signal.Signals(number)
        # The signal may have come in the middle of another write, and the stream then refuses this one.
        with contextlib.suppress(RuntimeError, OSError):
            print("\nlpel: finishing what is in flight. To stop at once, do that again.", file=sys.stderr)
        self._job.stop()
