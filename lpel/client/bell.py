"""Lets coroutines wait for what a job's threads do, with no thread of their own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial


class Bell:
    def __init__(self) -> None:
        self._wakers: list[Callable[[], object]] = []

    def ring(self) -> None:
        """From any thread: something has changed."""
        for wake in self._wakers.copy():
            # Its loop may have closed.
            with contextlib.suppress(RuntimeError):
                wake()

    async def until(self, condition: Callable[[], object]) -> None:
        """Other tasks get a turn even if it holds at once."""
        import asyncio

        rung = asyncio.Event()
        self._wakers.append(wake := partial(asyncio.get_running_loop().call_soon_threadsafe, rung.set))
        try:
            await asyncio.sleep(0)
            while not condition():
                await rung.wait()
                rung.clear()
        finally:
            self._wakers.remove(wake)
