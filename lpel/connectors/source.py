"""What logs and brokers have in common as sources."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

from lpel.io.block import refuse
from lpel.io.source import Source
from lpel.io.stretch import ReaderOfStretches
from snet import Record

# For what a job survives, but its user should know: a lost connection, a truncated log.
log = logging.getLogger("lpel")


class StretchSource(Source):
    def open(self) -> ReaderOfStretches:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Record]:
        """Outside a job, a stretch is acknowledged when the loop asks for the record after it."""
        with contextlib.closing(self.open()) as reader:
            count = 0
            for stretch in reader.stretches():
                yield from stretch.records(refuse)[0]
                count += stretch.count
                reader.acknowledge(count)
