"""Ends a call that runs too long, in a core's main thread."""

from __future__ import annotations

import contextlib
import faulthandler
import signal
import sys
from collections.abc import Iterator
from types import FrameType

from snet.steps.retry import too_long

# Native code may not notice a signal. If it has not this long after, the whole core exits.
_GRACE_SECONDS = 2.0


class _Expired(BaseException):
    """Not an Exception, which the box might catch and go on."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    signal.signal(signal.SIGALRM, _expire)
    faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True, file=sys.__stderr__ or 2)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Expired as expired:
        raise too_long(seconds).with_traceback(expired.__traceback__) from None
    finally:
        faulthandler.cancel_dump_traceback_later()


def _expire(number: int, frame: FrameType | None) -> None:
    raise _Expired
