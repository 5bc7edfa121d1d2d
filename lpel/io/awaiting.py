"""Runs a user's sink to the end of each call, whether its code is ordinary, `async def` or a generator."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from lpel.io.sink import REPEATS, FunctionSink, Sink
from lpel.wire.payloads import unpack
from snet import Record
from snet.model.callables import is_async, is_unfinished

if TYPE_CHECKING:
    from snet.model.event_loop import EventLoop

_METHODS = [name for name, member in vars(Sink).items() if inspect.isfunction(member) and name[0] != "_"]


class Awaiting:
    """The sinks of one job share a loop, and so may share a connection. It starts when it is first needed."""

    def __init__(self) -> None:
        self._loop: EventLoop | None = None

    def adapt(self, sink: Sink) -> Sink:
        is_ours = type(sink).__module__.startswith("lpel.") and not isinstance(sink, FunctionSink)
        return sink if is_ours else _Adapter(sink, self)  # type: ignore[return-value]

    def finish(self, result: Any) -> Any:
        """What a call comes to in the end, given what it has returned."""
        if not is_unfinished(result):
            return result
        if inspect.isgenerator(result) and not inspect.isawaitable(result):
            return list(result)
        if self._loop is None:
            # asyncio takes a while to import.
            from snet.model.event_loop import EventLoop

            self._loop = EventLoop("lpel-sink-loop")
        result, ending = self._loop.submit(_outcome(result)).result()
        if ending:
            raise ending
        return result

    def close(self) -> None:
        if self._loop:
            self._loop.close()
            self._loop = None


class _Adapter:
    """If any of the sink's code is async, all of it runs on the loop, so that it still has one thread."""

    def __init__(self, sink: Sink, awaiting: Awaiting) -> None:
        self._sink = sink
        self._finish = awaiting.finish
        self._function = sink.function if isinstance(sink, FunctionSink) else None
        self._is_async = any(map(is_async, [self._function, *(getattr(sink, name) for name in _METHODS)]))

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._sink, name)
        return partial(self._call, member) if name in _METHODS else member

    def take(self, payload: bytes) -> None:
        if type(self._sink).take is Sink.take:
            self.write(unpack(payload))
        else:
            self._call(self._sink.take, payload)

    def write(self, records: list[Record]) -> None:
        if (function := self._function) is None:
            self._call(self._sink.write, records)
        elif self._is_async:
            self._finish(_call_in_turn(function, records))
        else:
            for record in records:
                if (result := function(record)) is not None:
                    self._finish(result)

    def save(self) -> Any:
        if not self._sink.resumes_by_repeating:
            return self._call(self._sink.save)
        self._call(self._sink.flush)
        return REPEATS

    def resume(self, saved: Any) -> None:
        if self._sink.resumes_by_repeating:
            self._call(self._sink.open)
        else:
            self._call(self._sink.resume, saved)

    def suspend(self) -> None:
        has_own = type(self._sink).suspend is not Sink.suspend
        self._call(
            self._sink.abort if self._sink.resumes_by_repeating and not has_own else self._sink.suspend
        )

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return self._finish(_called(method, arguments) if self._is_async else method(*arguments))


async def _called(method: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return method(*arguments)


async def _call_in_turn(function: Callable[[Record], Any], records: list[Record]) -> None:
    for record in records:
        await _finished(function(record))


async def _finished(result: Any) -> Any:
    while inspect.isawaitable(result):
        result = await result
    if inspect.isasyncgen(result):
        return [each async for each in result]
    return list(result) if inspect.isgenerator(result) else result


async def _outcome(result: Any) -> tuple[Any, BaseException | None]:
    """Raised from a task, these two would stop the loop."""
    try:
        return await _finished(result), None
    except (SystemExit, KeyboardInterrupt) as ending:
        return None, ending
