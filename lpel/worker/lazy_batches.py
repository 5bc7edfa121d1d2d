"""Reads a batch for an operator that takes records, without making them."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, count, islice, repeat
from typing import Any, cast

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
    """Rows as lazy records, so many at a time. With `lines`, the rows are only what was scanned of those."""

    def __init__(
        self, slices: Iterable[Rows], source: str | None = None, lines: Iterator[bytes] | None = None
    ) -> None:
        self._slices, self._source, self._lines = iter(slices), source, lines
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
        records, mask = ColumnRecords(columns, len(items), source), [True] * len(items)
        lines = list(islice(self._lines, len(items))) if self._lines else []
        _require_tame(lines)
        for test in tests:
            if not (source and always_passes(test, source, self.labels)):
                passes = _passing(test, records)
                pick, answers = Picker(list(compress(count(), passes))), iter(passes)
                records, lines = records.take(pick), pick(lines)
                mask = passes if len(passes) == len(mask) else [each and next(answers) for each in mask]
        return JsonRecords(lines, records) if self._lines else records, mask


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
        return bool(block.by_source()) or (not self._needed.is_finite and self._has_lines(block))

    def slices(self, block: Block, size: int) -> Iterator[LazyRecords]:
        """Raises `Irregular` if any item needs a closer look."""
        sources, turns = block.by_source() or ({"": [block]}, None)
        feeds = [self._feed(name or None, pieces) for name, pieces in sources.items()]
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
        if self._needed.is_finite or not all(map(self._has_lines, pieces)):
            return Feed(chain.from_iterable(map(_rows, pieces, repeat(self._needed | own))), source)
        texts = [piece.counted() for piece in pieces]
        slices = chain.from_iterable(map(_rows, texts, repeat(self._scanned | own)))
        return Feed(slices, source, chain.from_iterable(io.BytesIO(text.data) for text in texts))

    def _has_lines(self, piece: Any) -> bool:
        return self._scanned.is_finite and _is_json(piece)


def with_lines(chunk: Chunk, scanned: Labels, table_of: Callable[[Iterable[Rows]], Table]) -> Table | None:
    """If it is JSON Lines, and every line is an object with the same of the `scanned` labels."""
    if not _is_json(chunk) or chunk.count < MIN_TABLE_ITEMS:
        return None
    lines: list[bytes] = []

    def keeping(block: bytes) -> list[bytes]:
        _require_tame(own := io.BytesIO(in_utf8(block)).readlines())
        lines.extend(own)
        return own

    try:
        blocks = cast("LineRange | JsonLines", chunk).blocks()
        if (slices := rows_of_objects(chain.from_iterable(map(keeping, blocks)), scanned)) is None:
            return None
        table = table_of(slices)
    except Irregular:
        return None
    if isinstance(chunk, LineRange):
        chunk.note_lines(len(lines))
    return TableWithLines(table.columns, len(table), lines)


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
