"""Compressed files. In all these formats pieces may follow each other, so each core compresses its own."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO

from msgspec import Struct

from lpel.io.sink import TableEncoder
from snet import Record

if TYPE_CHECKING:
    from lpel.wire.program import Encoder
    from snet.columns.table import Table

# What reading a damaged or truncated file raises.
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError)


class Codec(Struct, frozen=True):
    magic: bytes
    compress: Callable[[bytes], bytes]
    open: Callable[[Any], Any]


class Compressing(TableEncoder, Struct, frozen=True):
    encoder: Encoder
    codec: Codec

    def __call__(self, records: list[Record]) -> bytes:
        return self.codec.compress(self.encoder(records))

    def encode_table(self, table: Table) -> bytes:
        if isinstance(self.encoder, TableEncoder):
            return self.codec.compress(self.encoder.encode_table(table))
        return self(table.records())


def _compress_zstd(data: bytes) -> bytes:
    import pyarrow as pa

    return bytes(pa.compress(data, "zstd", asbytes=True))


def _open_zstd(file: BinaryIO) -> Any:
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(file, "zstd"))


_CODECS = {
    ".gz": Codec(rb"\x1f\x8b", partial(gzip.compress, compresslevel=6, mtime=0), gzip.open),
    ".bz2": Codec(rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.compress, bz2.open),
    ".xz": Codec(rb"\xfd7zXZ\0", partial(lzma.compress, preset=3), lzma.open),
    ".zst": Codec(rb"\x28\xb5\x2f\xfd", _compress_zstd, _open_zstd),
}


def codec_of(path: str) -> Codec | None:
    return _CODECS.get(os.path.splitext(path)[1].lower())


def decompressed(file: io.BufferedReader) -> io.BufferedReader:
    """Goes by the first bytes, since a pipe has no name. Closing the result may leave `file` open."""
    start = file.peek()
    return next((codec.open(file) for codec in _CODECS.values() if re.match(codec.magic, start)), file)
