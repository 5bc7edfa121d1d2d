"""Keeps logs and brokers inside a merge in touch with their job: acknowledged, woken and closed."""

from __future__ import annotations

import contextlib
import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping

from lpel.connectors.source import StretchSource
from lpel.io.block import refuse
from lpel.io.source import Source
from snet import Record


class _Member:
    def __init__(self, source: StretchSource) -> None:
        self.reader = source.open()
        self.taken = self.finished = 0
        self._reading = threading.Lock()

    def __iter__(self) -> Iterator[Record]:
        stretches = self.reader.stretches()
        while True:
            with self._reading:
                if not (stretch := next(stretches, None)):
                    return
            self.taken += stretch.count
            yield from stretch.records(refuse)[0]

    def close(self) -> None:
        self.reader.interrupt()
        with self._reading:
            self.reader.close()


class Members:
    """`streams` stands for `sources`, with the logs and brokers among them opened."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._members: dict[str, _Member] = {}
        with contextlib.ExitStack() as closing:
            for name, source in sources.items():
                if isinstance(source, StretchSource):
                    self._members[name] = _Member(source)
                    closing.callback(self._members[name].close)
            self.close = closing.pop_all().close
        self.streams: dict[str, Iterable[Record]] = {**sources, **self._members}
        self._may_block = any(source.live and name not in self._members for name, source in sources.items())
        self._acknowledging = {name for name, source in sources.items() if source.acknowledges}
        # The source of each record that has been drawn and is not yet finished.
        self._names: deque[str] = deque()
        self._finished = 0

    @property
    def waiting(self) -> int:
        return sum(max(member.reader.arrived() - member.taken, 0) for member in self._members.values())

    def noted(self, merged: Iterator[Record]) -> Iterator[Record]:
        return self._noting(merged) if self._acknowledging else merged

    def acknowledge(self, count: int) -> None:
        if self._acknowledging:
            counts = Counter(self._names.popleft() for _ in range(count - self._finished))
            self._finished = count
            for name in counts.keys() & self._acknowledging & self._members.keys():
                member = self._members[name]
                member.finished += counts[name]
                member.reader.acknowledge(member.finished)

    def interrupt(self) -> bool:
        return all([member.reader.interrupt() for member in self._members.values()]) and not self._may_block  # noqa: C419

    def _noting(self, merged: Iterator[Record]) -> Iterator[Record]:
        for record in merged:
            self._names.append(record["source"])
            yield record
