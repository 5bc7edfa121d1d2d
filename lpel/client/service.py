"""A standing job that answers calls."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from math import inf
from typing import Any, Self

from lpel.client.calls import Calls
from lpel.client.job import Job
from lpel.client.options import JobOptions, job_settings
from lpel.errors import Cancelled, InputError, OptionError
from lpel.io.sink import Sink
from lpel.io.source import Reader, Source
from lpel.report import Report
from lpel.wire.payloads import pack, unpack
from lpel.wire.program import steps_of
from lpel.wire.shared_buffer import Payload
from snet import Net, Record
from snet.model.errors import brief
from snet.model.patterns import IMMUTABLE
from snet.model.units import Duration, seconds
from snet.planner.calls import for_calls

_OPTIONS = ("name", "latency", "fuse", "state_memory", "state_limit", "record")


class Service:
    """What `Session.service` gives. Any number of threads and tasks may call it at once."""

    def __init__(self, submit: Callable[..., Job], net: Net, max_calls: int, options: JobOptions) -> None:
        if unfit := options.keys() - _OPTIONS:
            raise OptionError(f"a service takes max_calls, {', '.join(_OPTIONS)}, but not {min(unfit)}")
        if type(max_calls) is not int or max_calls < 1:
            raise OptionError(f"max_calls must be a whole number, 1 or more, not {brief(max_calls)}")
        net, latency = for_calls(net), job_settings(options).latency
        self._calls = calls = Calls(max_calls, latency or inf)
        is_told_to_wait = bool(latency) or any(step.limits_wait for step in steps_of(net))
        source = _CallSource(calls, is_told_to_wait=is_told_to_wait)
        job = submit(net, source, _AnswerSink(source), errors=calls.note_failure, ordered=False, **options)
        self._job = source.job = job
        try:
            source.is_ready.wait()
        except BaseException:
            job.cancel()
            raise
        if not self.is_running:
            job.wait()

    def call(self, record: Record, timeout: Duration | None = None) -> list[Record]:
        """The record's results, in order. If the net drops it there are none.

        Raises:
            snet.BoxError: A step failed on this record. Other calls are not harmed.
            Overloaded: The service has no room, and has not taken the record.
            TimeoutError: No answer came within `timeout`. The record may still run.
            InstanceError: The service is closed, or its job has failed.
        """
        limit = None if timeout is None else seconds(timeout, "timeout")
        answer = self._add(record)
        try:
            return answer.result(limit)
        except TimeoutError:
            raise TimeoutError(f"the service {self._job.name!r} gave no answer within {limit} s") from None
        finally:
            answer.cancel()

    async def acall(self, record: Record) -> list[Record]:
        """As `call`, without blocking the event loop. It may be cancelled, as by `asyncio.timeout`."""
        import asyncio

        return await asyncio.wrap_future(self._add(record))

    def report(self) -> Report:
        """The figures of its job. A call that failed counts as a dead letter."""
        return self._job.report()

    @property
    def is_running(self) -> bool:
        """False once it has closed or failed."""
        return self._job.status() == "running"

    def stop(self) -> None:
        """Refuse new calls, and end once those in progress have been answered. Returns at once."""
        self._calls.close()

    def close(self) -> None:
        """`stop`, and wait until the class boxes have been closed. Raises what made the job fail."""
        self.stop()
        with contextlib.suppress(Cancelled):
            self._job.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self._job.cancel()
        else:
            self.close()

    def __repr__(self) -> str:
        return f"<Service {self._job.name!r}, {self._job.status()}, {len(self._calls)} calls in progress>"

    def _add(self, record: Record) -> Future[list[Record]]:
        if not isinstance(record, Mapping):
            raise InputError(f"a call takes a record, which is a dict, not {brief(record)}")
        record = dict(record)
        if not IMMUTABLE.issuperset(map(type, [*record, *record.values()])):
            # A value that cannot travel must fail this call alone, and not its whole batch.
            record = unpack(pack(record, [record], "the caller"))
        return self._calls.add(record)


class _CallSource(Source):
    follows_batches = waits_for_boxes = packs_records = True
    job: Job | None = None

    def __init__(self, calls: Calls, *, is_told_to_wait: bool) -> None:
        self.calls = calls
        self.is_told_to_wait = is_told_to_wait
        # The job has asked for its first record, or never will.
        self.is_ready = threading.Event()

    @property
    def failure(self) -> BaseException | None:
        return self.job.error if self.job else None

    def __iter__(self) -> Iterator[Record]:
        self.is_ready.set()
        yield from iter(self.calls.draw, None)

    def open(self) -> Reader:
        return _CallReader(self)


class _CallReader(Reader):
    def __init__(self, source: _CallSource) -> None:
        super().__init__(iter(source))
        self._source = source
        self._packed = 0
        # By the count at which each ends.
        self._batches: dict[int, list[Record]] = {}

    def pack(self, items: list[Any], entry: int) -> Payload:
        self._packed += len(items)
        self._batches[self._packed] = items
        return super().pack(items, entry)

    def expects_no_company(self) -> bool:
        return self._source.calls.come_singly and not self._source.is_told_to_wait

    def acknowledge(self, count: int) -> None:
        self._source.calls.finish(self._batches.pop(count))

    def interrupt(self) -> bool:
        self._source.calls.close(self._source.failure)
        self._source.is_ready.set()
        return True


class _AnswerSink(Sink):
    def __init__(self, source: _CallSource) -> None:
        self._source = source

    def write(self, records: list[Record]) -> None:
        for record in records:
            self._source.calls.note_result(record)

    def close(self) -> None:
        self._source.calls.abandon(self._source.failure)

    abort = close
