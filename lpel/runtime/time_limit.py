"""Ends a call that runs too long, in a core's main thread, and the processes that it has started."""

from __future__ import annotations

import contextlib
import faulthandler
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

from lpel.runtime.interrupts import RESPITE_SECONDS, Respite
from lpel.runtime.subprocesses import Moment, Subprocesses
from snet.steps.retry import too_long

# Native code may not notice a signal. If it has not this long after, the whole core exits.
_GRACE_SECONDS = 2.0
_AGAIN_SECONDS = 0.05
_STDERR = 2


class _Expired(BaseException):
    """Not an Exception, which the box might catch and go on."""


class TimeLimit:
    def __init__(self, subprocesses: Subprocesses) -> None:
        self._subprocesses = subprocesses
        # When the running call began, and when its time is up.
        self._call: tuple[Moment, float] | None = None
        # A second try must not begin while another thread still ends the processes of the first.
        self._ending = threading.RLock()
        # Set once the running call's time is up.
        self._respite: Respite | None = None

    @contextlib.contextmanager
    def __call__(self, seconds: float) -> Iterator[None]:
        self._respite = None
        signal.signal(signal.SIGALRM, self._expire)
        faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=_STDERR)
        try:
            self._call = self._subprocesses.now(), time.monotonic() + seconds
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                yield
                if self._respite:
                    raise _Expired
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except _Expired as expired:
            raise too_long(seconds).with_traceback(expired.__traceback__) from None
        finally:
            self._call = None
            faulthandler.cancel_dump_traceback_later()

    def end_overdue_processes(self) -> None:
        """From any thread. A call that waits for them, as `os.system` does, notices no signal until then."""
        with self._ending:
            if (call := self._call) and time.monotonic() >= call[1]:
                self._call = None
                self._subprocesses.end_since(call[0])

    def _expire(self, number: int, frame: FrameType | None) -> None:
        self.end_overdue_processes()
        self._respite = self._respite or Respite()
        if not self._respite.is_due(frame):
            raise _Expired
        faulthandler.dump_traceback_later(RESPITE_SECONDS, exit=True, file=_STDERR)
        signal.setitimer(signal.ITIMER_REAL, _AGAIN_SECONDS)
