"""JSON Lines as a sink, which counts the numbers that JSON has no form for."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from lpel.io.compression import Codec
from lpel.io.file_sink import FileSink
from lpel.io.formats import JSON_ERRORS, encode_jsonl, plain_value, to_json_lines
from lpel.io.sink import TableEncoder
from snet import Record
from snet.columns.rows import Rows, are_simple, rows_of

if TYPE_CHECKING:
    from snet.columns.table import Table

_COUNT_BYTES = 8
# How MessagePack starts a float that is not finite. Looking there is quicker than looking at each value.
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0\xf8]\x00\x00")

_packer = msgspec.msgpack.Encoder(enc_hook=plain_value)


class JsonSink(FileSink):
    alteration = "{n:,} NaN or infinite value{s} became null, since JSON has no form for them."
    trailer_bytes = _COUNT_BYTES

    def __init__(self, path: str, overwrite: bool) -> None:
        super().__init__(path, "text", overwrite)
        self.encoder = JsonEncoder(self._codec)


class JsonEncoder(TableEncoder, Struct, frozen=True):
    """Gives the lines, and then how many numbers became null."""

    codec: Codec | None

    def __call__(self, records: list[Record]) -> bytes:
        lines = encode_jsonl(records)
        return self._payload([lines], count_not_finite(records) if _has_null(lines) else 0)

    def lines(self, records: list[Record]) -> bytes | None:
        """A line for each record, for `of_lines`. None if there is more to them than that."""
        lines = encode_jsonl(records)
        is_plain = lines.count(b"\n") == len(records) and not (_has_null(lines) and count_not_finite(records))
        return lines if is_plain else None

    def of_lines(self, lines: bytes) -> bytes:
        return self._payload([lines], 0)

    def encode_table(self, table: Table) -> bytes:
        return self.encode_rows(rows_of(table))

    def encode_rows(self, slices: Iterable[Rows], without: tuple[str, ...] = ()) -> bytes:
        parts, count = [], 0
        for rows in (each.without(without) for each in slices):
            parts.append(lines := _lines_of(rows))
            count += count_not_finite(rows.records()) if _has_null(lines) else 0
        return self._payload(parts, count)

    def _payload(self, parts: list[bytes], count: int) -> bytes:
        parts = [self.codec.compress(b"".join(parts))] if self.codec else parts
        return b"".join([*parts, count.to_bytes(_COUNT_BYTES)])


def _lines_of(rows: Rows) -> bytes:
    if are_simple(rows.labels):
        with contextlib.suppress(*JSON_ERRORS):
            return to_json_lines(rows.items)
    return encode_jsonl(rows.records())


def _has_null(lines: bytes) -> bool:
    """Twice as fast as `in`."""
    return lines.rfind(b"null") >= 0


def count_not_finite(values: list[Any]) -> int:
    with contextlib.suppress(*JSON_ERRORS, OverflowError):
        if not _NOT_FINITE.search(_packer.encode(values)):
            return 0
    return _count(values)


def _count(value: Any) -> int:
    if isinstance(value, float):
        return not math.isfinite(value)
    if isinstance(value, Mapping):
        value = value.values()
    elif hasattr(value, "tolist"):
        return _count(value.tolist())
    elif not isinstance(value, list | tuple | set | frozenset):
        return 0
    return sum(map(_count, value))
