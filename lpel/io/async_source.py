"""An async iterable that is read on its owner's event loop, to which its queues and sockets are bound."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any

from lpel.errors import InputError
from lpel.io.given import as_source
from lpel.io.merge import Merged
from lpel.io.source import AsyncSource, Reader, Source, WatchfulReader
from snet import Record

_END: Any = object()


def on_this_loop(given: Iterable[Record] | AsyncIterable[Record]) -> Iterable[Record]:
    """For a caller who will never block its loop to wait for the job."""
    if isinstance(given, Merged) and any(isinstance(each, AsyncSource) for each in given.sources.values()):
        return Merged({name: as_source(on_this_loop(each)) for name, each in given.sources.items()}, given.by)
    if isinstance(given, AsyncSource):
        return _LoopSource(given.given)
    return (
        _LoopSource(given) if isinstance(given, AsyncIterable) and not isinstance(given, Iterable) else given
    )


class _LoopSource(Source):
    def __init__(self, records: AsyncIterable[Record]) -> None:
        self._records = records
        self._loop = asyncio.get_running_loop()
        self.loop_thread = threading.get_ident()

    def open(self) -> Reader:
        return _LoopReader(aiter(self._records), self._loop)


class _LoopReader(WatchfulReader):
    def __init__(self, records: AsyncIterator[Record], loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(self._each(records, loop))
        self._next = Future[Record]()
        self._is_interrupted = False

    def __iter__(self) -> Iterator[Record]:
        return self._items

    def interrupt(self) -> bool:
        self._is_interrupted = True
        self._next.cancel()
        return True

    def _each(self, records: AsyncIterator[Record], loop: asyncio.AbstractEventLoop) -> Iterator[Record]:
        async def following() -> Record:
            return await anext(records, _END)

        while not self._is_interrupted:
            self._next = asyncio.run_coroutine_threadsafe(following(), loop)
            if self._is_interrupted:
                self._next.cancel()
            try:
                record = self._next.result()
            except CancelledError:
                if self._is_interrupted:
                    return
                raise InputError("the source was cancelled on its event loop") from None
            if record is _END:
                return
            yield record
