"""Several named sources as one."""

from __future__ import annotations

import heapq
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, zip_longest
from typing import Any

from lpel.errors import InputError
from lpel.io.source import Source, as_source
from snet import Record
from snet.errors import brief
from snet.keys import key_name

_WAITING_RECORDS = 1024


def merge(*, by: str | Callable[[Record], Any] | None = None, **sources: Iterable[Record]) -> Source:
    """The records of all `sources`, each with its source's name under the label "source".

    With `by`, a label or a function, the next record is always the one with the lowest value, which keeps
    sources that are sorted by time in step. Otherwise files and lists take turns, and if any source is
    live, records go in the order in which they arrive.
    """
    if not sources:
        raise InputError("merge needs named sources, such as merge(orders=..., payments=...)")
    return _Merged({name: as_source(source) for name, source in sources.items()}, by)


class _Merged(Source):
    def __init__(self, sources: dict[str, Source], by: str | Callable[[Record], Any] | None) -> None:
        self._sources = sources
        self._by = by
        self.names = tuple(sources)
        self.live = any(source.live for source in sources.values())

    def __iter__(self) -> Iterator[Record]:
        streams = [_named(name, source) for name, source in self._sources.items()]
        if self._by is not None:
            return heapq.merge(*streams, key=self._by if callable(self._by) else self._value)
        if self.live:
            return _as_they_arrive(streams)
        return filter(None, chain.from_iterable(zip_longest(*streams)))

    def fingerprint(self) -> str | None:
        parts = {name: source.fingerprint() for name, source in self._sources.items()}
        return None if None in parts.values() else repr((parts, key_name(self._by)))

    def _value(self, record: Record) -> Any:
        try:
            return record[str(self._by)]
        except KeyError:
            raise InputError(
                f"merge goes by {self._by!r}, which this record lacks: {brief(record)}"
            ) from None


def _named(name: str, source: Source) -> Iterator[Record]:
    for record in source:
        try:
            named = {**record, "source": name}
        except TypeError:
            raise InputError(f"the source {name!r} gave {brief(record)}, but a record is a dict") from None
        if len(named) == len(record) and record["source"] != name:
            raise InputError(f"merge sets the label 'source', but {name!r} has its own: {brief(record)}")
        yield named


def _as_they_arrive(streams: list[Iterator[Record]]) -> Iterator[Record]:
    arrivals: queue.SimpleQueue[Record | BaseException | None] = queue.SimpleQueue()
    room, stopped = threading.Semaphore(_WAITING_RECORDS), threading.Event()

    def forward(stream: Iterator[Record]) -> None:
        try:
            while room.acquire() and not stopped.is_set() and (record := next(stream, None)):
                arrivals.put(record)
            arrivals.put(None)
        except BaseException as error:
            arrivals.put(error)

    for stream in streams:
        threading.Thread(target=forward, args=(stream,), name="lpel-merge", daemon=True).start()
    try:
        for _ in streams:
            for arrival in iter(arrivals.get, None):
                if isinstance(arrival, BaseException):
                    raise arrival
                room.release()
                yield arrival
    finally:
        stopped.set()
        room.release(len(streams))
