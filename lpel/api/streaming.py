"""The results of one job on an instance of its own: for a loop, an async loop, or a table."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable
from typing import TYPE_CHECKING, Any, Unpack

from lpel.api.oneshot import running

if TYPE_CHECKING:
    import pyarrow as pa

    from lpel.client.options import Options
    from snet import Net, Record

    Input = Iterable[Record] | AsyncIterable[Record]


def stream(net: Net, source: Input, **options: Unpack[Options]) -> Stream:
    """The results of `net`, in order. Takes the options of both `launch` and `submit`.

    The instance starts with the first result that is asked for, and stops when the loop is left.
    """
    return Stream(net, source, options)


class Stream(Generator["Record", None, None]):
    """What `lpel.stream` gives: a generator, which also works with ``async for`` and can become a table.

    With ``async for``, nothing blocks the event loop, and a source that is an async iterable runs on it.
    """

    # As a source it gives each record as it comes, though it has Arrow's interface.
    _gives_records = True

    def __init__(self, net: Net, source: Input, options: Options) -> None:
        self._job = net, source, options
        self._results = _results(net, source, options)
        self._awaited: AsyncGenerator[Record, None] | None = None
        self._exported: pa.Table | None = None

    def __iter__(self) -> Generator[Record, None, None]:
        return self._results

    def __next__(self) -> Record:
        return next(self._results)

    def __aiter__(self) -> AsyncGenerator[Record, None]:
        if self._awaited is None:
            self._require_unused("async for")
            self._awaited = _awaited_results(*self._job)
        return self._awaited

    def send(self, value: None) -> Record:
        return self._results.send(value)

    def throw(self, *error: Any) -> Record:
        return self._results.throw(*error)

    def close(self) -> None:
        """Stop the instance."""
        self._results.close()

    async def aclose(self) -> None:
        """Stop the instance of an ``async for``, and wait for that."""
        await aiter(self).aclose()

    def to_arrow(self) -> pa.Table:
        """Run the job to its end, and give all its results as a table. The cores make the columns."""
        from lpel.io.arrow_sink import ArrowSink

        self._require_unused("to_arrow()")
        (net, source, options), sink = self._job, ArrowSink()
        with running(net, source, sink, options) as job:
            job.wait()
        return sink.table()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        # DuckDB asks twice.
        if self._exported is None:
            self._exported = self._rest() if self._has_begun else self.to_arrow()
        return self._exported.__arrow_c_stream__(requested_schema)

    @property
    def _has_begun(self) -> bool:
        return bool(getattr(self._results, "gi_suspended", False))

    def _rest(self) -> pa.Table:
        from lpel.io.arrow_sink import table_of

        return table_of(self._results, None)

    def _require_unused(self, use: str) -> None:
        import inspect

        from lpel.errors import Error

        if inspect.getgeneratorstate(self._results) != inspect.GEN_CREATED:
            raise Error(f"{use} needs a stream that has not been used. Call lpel.stream again.")
        self._results.close()


def _results(net: Net, source: Input, options: Options) -> Generator[Record, None, None]:
    with contextlib.ExitStack() as instance:
        try:
            yield from instance.enter_context(running(net, source, None, options))
        except GeneratorExit:
            # The collector closes a forgotten stream on whichever thread is running. One of the job's own
            # may hold a lock that closing needs, and cannot wait for itself to end.
            if threading.current_thread().name.startswith("lpel"):
                threading.Thread(target=instance.pop_all().close, name="lpel-closing", daemon=True).start()
            raise


async def _awaited_results(net: Net, source: Input, options: Options) -> AsyncGenerator[Record, None]:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from contextvars import copy_context

    from lpel.io.async_source import on_this_loop

    instance, context = contextlib.ExitStack(), copy_context()
    # With one thread, an instance is closed after it has started, even if the task is cancelled meanwhile.
    owner = ThreadPoolExecutor(1, "stream")
    try:
        starting = running(net, on_this_loop(source), None, options)
        job = await asyncio.wrap_future(owner.submit(lambda: context.run(instance.enter_context, starting)))
        async for record in job:
            yield record
    finally:
        closing = owner.submit(context.run, instance.close)
        owner.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closing))
