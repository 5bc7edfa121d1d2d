"""Reads a batch for an operator that takes records, without making them."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, compress, count, repeat
from typing import Any

from lpel.io.block import Block
from lpel.io.chunk import MIN_TABLE_ITEMS, Chunk
from lpel.io.formats import JsonLines
from lpel.io.json_rows import in_utf8, rows_of_objects
from lpel.io.line_ranges import LineRange
from snet.columns.records import column_of
from snet.columns.rows import Irregular, Rows, columns_of, rows_of
from snet.columns.table import Table, TableWithLines
from snet.engine.lazy_records import (
    ColumnRecords,
    JsonRecords,
    LazyRecords,
    MixedRecords,
    Picker,
    interleaved,
)
from snet.model.harmless import always_passes
from snet.model.labels import Labels, labels_read

# A scan passes over numbers and nesting that Python would refuse. Only a long line can have those.
_LONG_BYTES, _MOST_BRACKETS = 1000, 500
_HUGE_NUMBER = re.compile(rb"(?<!\d)\d{640}")
_SOURCE = Labels.of("source")


class Feed:
    """Rows as lazy records, so many at a time.

    With `lines`, the rows are only what was scanned of those. That list grows as the rows are read.
    """

    def __init__(
        self,
        slices: Iterable[Rows],
        source: str | None = None,
        lines: list[bytes] | None = None,
        *,
        is_json: bool = False,
    ) -> None:
        self._slices, self._source, self._lines, self._is_json = iter(slices), source, lines, is_json
        self._left = next(self._slices, Rows((), []))
        self.labels = self._left.labels

    def slices(self, size: int) -> Iterator[LazyRecords]:
        while records := self.take(size, ())[0]:
            yield records

    def take(self, wanted: int, tests: Sequence[Callable[..., Any]]) -> tuple[LazyRecords, list[Any]]:
        """Those of the next ones that pass the `tests`, and whether each did."""
        items = self._left.items
        while len(items) < wanted and (rows := next(self._slices, None)) is not None:
            if rows.labels != self.labels:
                raise Irregular
            items += rows.items
        items, self._left.items = items[:wanted], items[wanted:]
        columns, source = dict(columns_of(Rows(self.labels, items))), self._source
        if source and "source" in columns:
            if columns["source"].count(source) < len(items):
                raise Irregular
            source = None
        records, mask = ColumnRecords(columns, len(items), source, is_json=self._is_json), [True] * len(items)
        unread = self._lines or []
        lines, unread[: len(items)] = unread[: len(items)], []
        for test in tests:
            if not (source and always_passes(test, source, self.labels)):
                passes = _passing(test, records)
                pick, answers = Picker(list(compress(count(), passes))), iter(passes)
                records, lines = records.take(pick), pick(lines)
                mask = passes if len(passes) == len(mask) else [each and next(answers) for each in mask]
        return records if self._lines is None else JsonRecords(lines, records), mask


class LazyReader:
    """Reads the `needed` labels, or else keeps whole lines of JSON and reads only those that are `scanned`.

    It leaves out the records that fail one of the `tests`, which are harmless.
    """

    def __init__(self, needed: Labels, scanned: Labels, tests: Sequence[Callable[..., Any]]) -> None:
        self._needed = needed
        self._scanned = scanned
        self._tests = tests
        for test in tests:
            self._scanned |= labels_read(test)

    def suits(self, block: Block) -> bool:
        """Other chunks do as well in a `RowLoop`."""
        return bool(block.by_source()) or (
            _is_json(block) and (self._needed.is_finite or self._scanned.is_finite)
        )

    def slices(self, block: Block, size: int) -> Iterator[LazyRecords]:
        """Raises `Irregular` if any item needs a closer look."""
        sources, turns = block.by_source() or ({"": [block]}, None)
        feeds = [self._feed(name or None, pieces) for name, pieces in sources.items()]
        if "" in sources and self._needed.is_finite and is_misspelt(self._needed, feeds[0].labels):
            raise Irregular
        if turns is None:
            while (taken := feeds[0].take(size, self._tests))[1]:
                yield taken[0]
            return
        for start in range(0, len(turns), size):
            some = turns[start : start + size]
            parts, masks = zip(
                *(feed.take(some.count(n), self._tests) for n, feed in enumerate(feeds)), strict=True
            )
            if sum(map(len, masks)) < len(some):
                raise Irregular
            if sum(map(len, parts)) < len(some):
                some = bytes(compress(some, interleaved(masks, some)))
            yield MixedRecords.of(parts, some)

    def _feed(self, source: str | None, pieces: Sequence[Any]) -> Feed:
        own = _SOURCE if source else Labels()
        is_json = all(map(_is_json, pieces))
        if self._needed.is_finite or not (is_json and self._scanned.is_finite):
            return Feed(
                chain.from_iterable(map(_rows, pieces, repeat(self._needed | own))), source, is_json=is_json
            )
        lines: list[bytes] = []
        return Feed(_scanning(pieces, self._scanned | own, lines) if pieces else (), source, lines)


def is_misspelt(needed: Labels, labels: Collection[str]) -> bool:
    """Whether a label may be. The error must then show which ones the record has."""
    return "source" not in labels and bool(needed.named.difference(labels, ["source"]))


def with_lines(chunk: Chunk, scanned: Labels, table_of: Callable[[Iterable[Rows]], Table]) -> Table | None:
    """If it is JSON Lines, and every line is an object with the same of the `scanned` labels."""
    if not _is_json(chunk) or chunk.count < MIN_TABLE_ITEMS:
        return None
    lines: list[bytes] = []
    try:
        table = table_of(_scanning([chunk], scanned, lines))
    except Irregular:
        return None
    return TableWithLines(table.columns, len(table), lines)


def _scanning(chunks: Sequence[Any], scanned: Labels, lines: list[bytes]) -> Iterator[Rows]:
    """Rows of JSON Lines. It adds each line to `lines` before it gives its row."""

    def blocks() -> Iterator[list[bytes]]:
        for chunk in chunks:
            total = 0
            for block in chunk.blocks():
                _require_tame(own := io.BytesIO(in_utf8(block)).readlines())
                lines.extend(own)
                total += len(own)
                yield own
            if type(chunk) is LineRange:
                chunk.note_lines(total)

    if (slices := rows_of_objects(chain.from_iterable(blocks()), scanned)) is None:
        raise Irregular
    return slices


def _is_json(piece: Any) -> bool:
    return (piece.kind if type(piece) is LineRange else type(piece)) is JsonLines


def _rows(piece: Chunk | list[Any], needed: Labels) -> Iterator[Rows]:
    """Few items come as records."""
    if isinstance(piece, Chunk):
        if slices := piece.rows(needed):
            return slices
        if piece.is_columnar and (table := piece.table(needed)):
            return rows_of(table, needed)
        piece, blank = piece.records(_irregular)
        if blank:
            raise Irregular
    if not piece or set(map(type, piece)) != {dict} or len(set(map(tuple, piece))) > 1:
        raise Irregular
    return rows_of(Table({label: column_of(piece, label) for label in needed.among(piece[0])}, len(piece)))


def _irregular(error: Exception) -> None:
    raise Irregular


def _passing(test: Callable[..., Any], records: ColumnRecords) -> list[bool]:
    try:
        return list(map(bool, records.values(test)))
    except Exception:
        raise Irregular from None


def _require_tame(lines: list[bytes]) -> None:
    if max(map(len, lines), default=0) >= _LONG_BYTES and not all(map(_is_tame, lines)):
        raise Irregular


def _is_tame(line: bytes) -> bool:
    if len(line) < _LONG_BYTES:
        return True
    return line.count(b"[") + line.count(b"{") < _MOST_BRACKETS and not _HUGE_NUMBER.search(line)
