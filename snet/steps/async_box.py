"""Boxes that wait: `async def` functions, whose calls overlap on one event loop."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import Any

from snet.engine.codegen import Code
from snet.engine.keyed import Emitted, Lane, Moment, Operator, Partition
from snet.engine.machine import Context
from snet.engine.namespace import Namespace
from snet.model.errors import ProgramError
from snet.model.event_loop import EventLoop
from snet.model.patterns import Record
from snet.steps.box import Box

_CLOSING_SECONDS = 5.0
# A lane with fewer calls at once would often wait while another has room.
_FEWEST_CALLS = 16
_USUAL_LANES = 4


class AsyncBox(Box, Operator):
    """Its batches go to a few lanes in turn. They share `concurrency`, so that holds for the whole job."""

    def __init__(self, code: Callable[..., Any], *, concurrency: int = 64, **options: Any) -> None:
        if not isinstance(concurrency, int) or concurrency < 1:
            raise ProgramError(f"concurrency must be a whole number, 1 or more, not {concurrency!r}")
        super().__init__(code, **options)
        self.concurrency = concurrency

    @property
    def most_lanes(self) -> int:
        """An instance of a class may hold a limit of its own, so by default there is only one."""
        if self.allotment and self.allotment.instances:
            return min(self.allotment.instances, self.concurrency)
        if inspect.isclass(self.code):
            return 1
        return min(max(self.concurrency // _FEWEST_CALLS, 1), _USUAL_LANES)

    def scatter(self, batch: Partition, lanes: int, context: Context, *, to_all: bool) -> dict[int, Any]:
        return {0: batch} if batch.records or to_all else {}

    def lane(self, context: Context) -> Lane:
        return _Calls(self, context)

    def write(self, code: Code) -> None:
        # Inside a loop, the next round needs this result, so there is nothing to overlap.
        calls = code.once(lambda: _Calls(self, code.machine.context))
        code.fan_out((code.targets[0], f"{code.bind(calls.one)}(r)"))

    def caller(self, instance: Any) -> Callable[[Record], Awaitable[Any]]:
        namespace = Namespace(function=self.guard.around_async(instance))
        arguments = ", ".join(self._call_arguments(namespace.bind))
        return namespace.define("call", "r", [f"return function({arguments})"])

    def _require_runnable(self, code: Any) -> None:
        pass


class _Calls(Lane):
    def __init__(self, box: AsyncBox, context: Context) -> None:
        self._box = box
        self._context = context
        self._instance: Any = None
        self._room = asyncio.Semaphore(box.concurrency // min(box.most_lanes, context.first_lanes))
        self._loop = EventLoop("lpel-calls")
        context.close_later(box, self._close)
        self._call = self._loop.submit(self._build()).result()

    def consume(self, part: Partition, moment: Moment, emitted: Emitted) -> Iterator[Future[Any] | None]:
        if not part.records:
            return
        yield (future := self._loop.submit(self._call_all(part.records)))
        rows = zip(part.positions, part.paths, part.records, future.result(), strict=True)
        for position, path, record, result in rows:
            for output in self._outputs(record, result):
                emitted.add(position, path, output)

    def one(self, record: Record) -> Iterator[Record]:
        return self._outputs(record, self._loop.submit(self._call_one(record)).result())

    def _outputs(self, record: Record, result: Any) -> Iterator[Record]:
        if isinstance(result, _Failure):
            self._context.reject(self._box.failure(record, result.error))
            return iter(())
        return self._box.outputs_of(record, result, self._context)

    async def _build(self) -> Callable[[Record], Awaitable[Any]]:
        # On the loop, because sessions and connection pools attach to the one that is running.
        self._instance = self._box._instance(self._context)
        return self._box.caller(self._instance)

    async def _call_all(self, records: list[Record]) -> list[Any]:
        return await asyncio.gather(*map(self._call_one, records))

    async def _call_one(self, record: Record) -> Any:
        async with self._room:
            try:
                return await self._call(record)
            except (Exception, SystemExit) as error:
                return _Failure(error)

    def _close(self) -> None:
        try:
            self._loop.submit(self._wind_up()).result(_CLOSING_SECONDS)
        finally:
            self._loop.close()

    async def _wind_up(self) -> None:
        calls = asyncio.all_tasks() - {asyncio.current_task()}
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        closes = inspect.isclass(self._box.code) and hasattr(self._instance, "close")
        if closes and inspect.isawaitable(closing := self._instance.close()):
            await closing


class _Failure:
    def __init__(self, error: BaseException) -> None:
        self.error = error
