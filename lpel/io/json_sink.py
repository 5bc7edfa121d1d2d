"""JSON Lines as a sink, which counts the numbers that JSON has no form for."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from lpel.io.compression import Codec
from lpel.io.file_sink import FileSink
from lpel.io.formats import JSON_ERRORS, are_simple, encode_jsonl, plain_value, to_json_lines
from lpel.io.sink import TableEncoder
from snet import Record

if TYPE_CHECKING:
    from snet.columns.table import Table

_COUNT_BYTES = 8
# How MessagePack starts a float that is not finite. Looking there is quicker than looking at each value.
_NOT_FINITE = re.compile(rb"\xcb[\x7f\xff][\xf0\xf8]\x00\x00")

_packer = msgspec.msgpack.Encoder(enc_hook=plain_value)


class JsonSink(FileSink):
    alteration = "{n:,} NaN or infinite value{s} became null, since JSON has no form for them."

    def __init__(self, path: str, overwrite: bool) -> None:
        super().__init__(path, "text", overwrite)
        self.encoder = JsonEncoder(self._codec)

    def take(self, payload: bytes) -> None:
        self._append(memoryview(payload)[:-_COUNT_BYTES])
        self.altered += int.from_bytes(payload[-_COUNT_BYTES:])


@dataclass(frozen=True)
class JsonEncoder(TableEncoder):
    """Gives the lines, and then how many numbers became null."""

    codec: Codec | None

    def __call__(self, records: list[Record]) -> bytes:
        lines = encode_jsonl(records)
        return self._payload(lines, count_not_finite(records) if b"null" in lines else 0)

    def lines(self, records: list[Record]) -> bytes | None:
        """A line for each record, for `of_lines`. None if there is more to them than that."""
        lines = encode_jsonl(records)
        is_plain = lines.count(b"\n") == len(records) and not (b"null" in lines and count_not_finite(records))
        return lines if is_plain else None

    def of_lines(self, lines: bytes) -> bytes:
        return self._payload(lines, 0)

    def encode_table(self, table: Table) -> bytes:
        import numpy as np
        import pyarrow as pa

        from snet.columns.table import values_of

        if are_simple(table.columns):
            row = _row_type(tuple(table.columns))
            with contextlib.suppress(*JSON_ERRORS):
                lines, count = to_json_lines(map(row, *map(values_of, table.columns.values()))), 0
                for column in table.columns.values():
                    if isinstance(column, list):
                        count += count_not_finite(column)
                    elif pa.types.is_floating(column.type):
                        finite = np.count_nonzero(np.isfinite(column.to_numpy(zero_copy_only=False)))
                        count += len(column) - column.null_count - int(finite)
                return self._payload(lines, count)
        return self(table.records())

    def _payload(self, lines: bytes, count: int) -> bytes:
        return (self.codec.compress(lines) if self.codec else lines) + count.to_bytes(_COUNT_BYTES)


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


@lru_cache(maxsize=64)
def _row_type(labels: tuple[str, ...]) -> type[msgspec.Struct]:
    """A struct that stands for a JSON object with these labels, and is quicker to make than a dict."""
    names = {f"field{n}": label for n, label in enumerate(labels)}
    return msgspec.defstruct("Row", list(names), rename=names, gc=False)
