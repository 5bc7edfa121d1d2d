"""What a folder of parts needs to know of a file format."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

from lpel.io.file_sink import FileSink
from lpel.io.partitions import PartitionEncoder
from lpel.io.source import Source
from lpel.wire.program import Encoder

# What a format has learnt of some records, such as their types, as plain data.
Notes = dict[str, Any]
# By the folder of their partition, which is "" without `partition_by`.
Shares = dict[str, list[bytes]]


class PartFormat:
    """It is sent to the cores. Only where all parts must have one schema are there notes and shapes."""

    encoder: Encoder
    # As in `FileSink`.
    alteration = ""

    def __init__(self, suffix: str, partition_by: tuple[str, ...]) -> None:
        self.suffix = suffix
        self.partition_by = partition_by

    def expect(self, source: Source) -> None:
        raise NotImplementedError

    def split(self, payloads: Sequence[bytes]) -> tuple[Shares, Notes]:
        """Takes what `encoder` has given."""
        raise NotImplementedError

    def write(self, path: str, shares: Iterable[bytes], notes: Notes) -> int:
        """Says how many values were altered."""
        raise NotImplementedError

    def merged(self, earlier: Notes, later: Notes) -> Notes:
        return {}

    def shape(self, notes: Notes) -> str:
        """Stands for the schema that `write` would give a part."""
        return ""

    def shares_in(self, part: BinaryIO, name: str) -> Iterator[bytes]:
        """For writing a part again in another shape."""
        raise NotImplementedError

    def notes_of_format_1(self, saved: dict[str, Any], parts: list[str]) -> Notes:
        return {}


class TextParts(PartFormat):
    """Each part is written by a copy of `sample`, which is never opened itself."""

    def __init__(self, suffix: str, partition_by: tuple[str, ...], sample: FileSink) -> None:
        super().__init__(suffix, partition_by)
        self._sample = sample
        self.alteration = sample.alteration
        self._take_encoder()

    def expect(self, source: Source) -> None:
        self._sample.expect(source)
        self._take_encoder()

    def split(self, payloads: Sequence[bytes]) -> tuple[Shares, Notes]:
        if not self.partition_by:
            return {"": list(payloads)} if payloads else {}, {}
        shares: dict[str, list[Any]] = defaultdict(list)
        for payload in payloads:
            for folder, share in msgspec.msgpack.decode(payload, type=list[tuple[str, memoryview]]):
                shares[folder].append(share)
        return shares, {}

    def write(self, path: str, shares: Iterable[bytes], notes: Notes) -> int:
        sink = copy.copy(self._sample)
        sink.redirect(path)
        sink.open()
        try:
            for share in shares:
                sink.take(share)
            sink.close()
        except BaseException:
            sink.abort()
            raise
        return sink.altered

    def _take_encoder(self) -> None:
        encoder = self._sample.encoder
        assert encoder
        self.encoder = PartitionEncoder(self.partition_by, encoder) if self.partition_by else encoder
