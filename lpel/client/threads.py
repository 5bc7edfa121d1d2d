"""The one thread on which a job's source is read, or on which its sinks are written."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextvars import Context
from functools import partial
from math import inf
from typing import Any, Generic, TypeVar

from lpel.wire.inbox import Inbox

T = TypeVar("T")


def is_on_top_of(*functions: Callable[..., Any]) -> bool:
    """Whether this thread is in the middle of one of them, as it may be in a signal handler or finaliser."""
    codes = [function.__code__ for function in functions]
    return any(frame.f_code in codes for frame, _ in traceback.walk_stack(sys._getframe()))


class Call(Generic[T]):
    def __init__(self, work: Callable[[], T]) -> None:
        self.done = threading.Event()
        self._work = work
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error
        self.done.set()

    def result(self) -> T:
        self.done.wait()
        if self._error:
            raise self._error
        return self._value


class CallThread:
    """Runs calls in order, on one thread and in one context.

    With a `name` it is a new thread, which unlike an executor's does not keep the process alive. Without,
    it is the thread that makes this, which runs the calls whenever it is in `serve` or `wait`.
    """

    def __init__(self, context: Context, name: str | None = None, nudge: Callable[[], None] | None = None):
        self._context = context.copy()
        self.is_borrowed = not name
        self._nudge = nudge
        self._calls = Inbox[Call[Any]]()
        self._is_serving = self._is_closed = False
        self._thread = threading.current_thread()
        if name:
            self._thread = threading.Thread(target=self.wait, name=name, daemon=True)
            self._thread.start()

    @property
    def native_id(self) -> int:
        return self._thread.native_id or 0

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def submit(self, function: Callable[..., T], *arguments: Any) -> Call[T]:
        self._calls.put(call := Call(partial(function, *arguments)))
        if self._nudge:
            self._nudge()
        return call

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if self._is_serving and self.is_current:
            return function(*arguments)
        call = self.submit(function, *arguments)
        self.serve()
        return call.result()

    def serve(self) -> None:
        """Run the calls that are waiting, if this is their thread."""
        while self._calls.items and self.is_current and not self._is_serving:
            self._is_serving = True
            try:
                self._context.run(self._calls.items.popleft().run)
            finally:
                self._is_serving = False

    def wait(self, timeout: float | None = None) -> None:
        """On its thread: run calls until it is closed."""
        until = inf if timeout is None else time.monotonic() + timeout
        while not (self._is_closed or self._is_serving) and self._calls.wait(until):
            self.serve()
            if time.monotonic() > until:
                break

    def close(self) -> None:
        """After the calls that were submitted before."""
        self.submit(setattr, self, "_is_closed", True)


class AttendedEvent(threading.Event):
    """While the thread of `calls` waits for this, it runs them. No call may come after it is set."""

    def __init__(self, calls: CallThread) -> None:
        super().__init__()
        self._calls = calls

    def set(self) -> None:
        super().set()
        self._calls.close()

    def wait(self, timeout: float | None = None) -> bool:
        if not self._calls.is_current:
            return super().wait(timeout)
        self._calls.wait(timeout)
        return self.is_set()
