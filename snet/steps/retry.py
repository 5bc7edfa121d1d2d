"""A box's retries and timeout."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from snet.engine.machine import Context
from snet.model.errors import ProgramError
from snet.model.units import Duration, seconds

_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 5.0


@dataclass(frozen=True)
class Guard:
    """A guarded generator is run to its end within the call, so that a second try repeats no output."""

    retries: int
    timeout: float | None

    @classmethod
    def of(cls, retries: int, timeout: Duration | None) -> Guard:
        if not isinstance(retries, int) or retries < 0:
            raise ProgramError(f"retries must be a whole number, 0 or more, not {retries!r}")
        try:
            return cls(retries, None if timeout is None else seconds(timeout, "timeout"))
        except ValueError as error:
            raise ProgramError(str(error)) from None

    def around(self, function: Callable[..., Any], context: Context) -> Callable[..., Any]:
        if not self.retries and self.timeout is None:
            return function

        def attempt(*args: Any, **kwargs: Any) -> Any:
            with self._limit(context):
                result = function(*args, **kwargs)
                return list(result) if isinstance(result, Iterator) else result

        return self._retried(attempt)

    def around_async(self, function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
        import asyncio

        async def attempt(*args: Any, **kwargs: Any) -> Any:
            try:
                async with asyncio.timeout(self.timeout) as limit:
                    result = function(*args, **kwargs)
                    return (
                        [each async for each in result] if isinstance(result, AsyncIterator) else await result
                    )
            except TimeoutError as error:
                raise too_long(self.timeout or 0) if limit.expired() else error from None

        return self._retried(attempt)

    def _retried(self, attempt: Callable[..., Any]) -> Callable[..., Any]:
        if not self.retries:
            return attempt
        import tenacity

        wait = tenacity.wait_exponential(_FIRST_PAUSE_SECONDS, max=_LONGEST_PAUSE_SECONDS)
        return tenacity.retry(stop=tenacity.stop_after_attempt(self.retries + 1), wait=wait, reraise=True)(
            attempt
        )

    @contextlib.contextmanager
    def _limit(self, context: Context) -> Iterator[None]:
        if self.timeout is not None and context.time_limit:
            with context.time_limit(self.timeout):
                yield
            return
        began = context.clock()
        yield
        if self.timeout is not None and context.clock() - began > self.timeout:
            raise too_long(self.timeout)


def too_long(timeout: float) -> TimeoutError:
    return TimeoutError(f"the call took longer than its timeout of {timeout:g} s")
