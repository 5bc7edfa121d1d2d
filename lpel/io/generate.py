"""A source whose records are made on the cores."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lpel.errors import InputError, PicklingError
from lpel.io.block import Block, Reject, refuse
from lpel.io.source import Extent, Glance, Reader, Source
from lpel.wire.payloads import pack
from lpel.wire.pickled import Pickled
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.model.callables import require_function
from snet.model.errors import blame, brief
from snet.model.patterns import name_of
from snet.steps.box import as_record


def generate(make: Callable[[Any], Record], items: Sequence[Any]) -> Source:
    """The record `make(item)` for each of `items`, such as a range or a list of paths.

    `make` runs on the cores, so only the items travel there. Use it to load or compute large records.
    """
    if not isinstance(items, Sequence):
        raise InputError(f"generate needs a range or a list of items, not {brief(items)}")
    require_function(make, "lpel.generate", returns=True)
    return Generated(make, items)


class Generated(Source):
    live = False

    def __init__(self, make: Callable[[Any], Record], items: Sequence[Any]) -> None:
        self._name = name_of(make)
        self.items = items
        self.functions = (make,)
        try:
            self._make = Pickled(make).pickled()
        except Exception as error:
            raise PicklingError(f"{self._name!r} cannot be sent to the cores: {error}") from None

    def __iter__(self) -> Iterator[Record]:
        for item in self.items:
            yield from _Items(self._name, self._make, [item]).records(refuse)[0]

    def open(self) -> Reader:
        return _ItemReader(self._name, self._make, self.items)

    def extent(self) -> Extent:
        return Extent(len(self.items), repeats=True)

    def fingerprint(self) -> str:
        # Late, since only a job with checkpoints needs it.
        from snet.planner.fingerprint import digest_of

        return digest_of(self.items)


class _ItemReader(Reader):
    def __init__(self, name: str, make: bytes, items: Sequence[Any]) -> None:
        self._block = functools.partial(_Items, name, make)
        self._all = items
        self._next = 0

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        into += self._slice(len(tickets))

    def pack(self, items: Sequence[Any], entry: int) -> Payload:
        return pack(self._block(items), (), "the source")

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        items = self._slice(wanted)
        return (len(items), self.pack(items, entry)) if items else None

    def skip(self, count: int) -> None:
        self._next += count

    def glance(self, wanted: int) -> Glance:
        items = self._slice(wanted)
        return Glance(len(items), lambda count: list(items[-count:]))

    def close(self) -> None:
        pass

    def _slice(self, count: int) -> Sequence[Any]:
        self._next += count
        return self._all[self._next - count : self._next]


@dataclass
class _Items(Block):
    name: str
    make: bytes
    items: Sequence[Any]

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return list(self.each_record(reject)), 0

    def each_record(self, reject: Reject) -> Iterator[Record]:
        make = _opened(self.make)
        for item in self.items:
            try:
                record = make(item)
                if type(record) is not dict:
                    record = as_record(record)
            except (Exception, SystemExit) as error:
                reject(blame(f"the source {self.name!r}", self.name, {"item": item}, error))
            else:
                yield record


@functools.lru_cache(maxsize=8)
def _opened(make: bytes) -> Any:
    return Pickled(data=make).open()
