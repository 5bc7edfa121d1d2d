"""Files and standard input as sources."""

from __future__ import annotations

import codecs
import contextlib
import hashlib
import io
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import xxhash

from lpel.errors import InputError, OptionError
from lpel.io.block import refuse
from lpel.io.chunk import LineSplitter, Splitter, SplitterReader
from lpel.io.compression import DAMAGE, decompressed
from lpel.io.delimited.cells import Cells
from lpel.io.delimited.chunk import CsvRows
from lpel.io.delimited.layout import CsvOptions, read_layout
from lpel.io.delimited.rows import Rows
from lpel.io.formats import JsonLines, TextLines
from lpel.io.lines import Lines
from lpel.io.names import DELIMITERS, Format, format_of
from lpel.io.source import Extent, Reader, Source, UnknownLength
from snet import Record
from snet.model.patterns import name_of

STANDARD_INPUT = "-"
_MAX_BATCH_LINES = 32_768
# So much of a file is read to guess how many items it has.
_GUESSING_BYTES = 1 << 20


class FileSource(Source):
    def __init__(
        self, path: str, files: list[str], format: Format, encoding: str, options: CsvOptions
    ) -> None:
        self.name = _name(path)
        self.format = format
        self.is_standard_stream = path == STANDARD_INPUT
        self._files = {
            _name(file): file if file == STANDARD_INPUT else os.path.abspath(file) for file in files
        }
        self._options = options
        self._encoding = encoding
        try:
            codecs.lookup(encoding)
        except LookupError:
            raise OptionError(f"unknown encoding {encoding!r}") from None
        with _explaining(self.name):
            self.live = not stat.S_ISREG(
                os.stat(sys.stdin.fileno() if path == STANDARD_INPUT else files[0]).st_mode
            )
        self._opened: io.BufferedReader | None = None
        self.largest_batch = _MAX_BATCH_LINES if format in ("text", "jsonl") and not self.live else None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": None}

    def expect_records(self) -> None:
        """If the name does not tell the format, choose between XML and JSON Lines by the first character."""
        name, path = next(iter(self._files.items()))
        if format_of(path, None, "jsonl") == "jsonl" != self.format:
            self._opened = self._open_file(name)
            start = self._opened.peek().removeprefix(codecs.BOM_UTF8).lstrip()
            self.format = "xml" if start.startswith(b"<") else "jsonl"

    def __iter__(self) -> Iterator[Record]:
        if self.format == "xml":
            from lpel.io.xml_records import read_records

            for name, stream in self._streams():
                with _explaining(name):
                    yield from read_records(stream, name)
            return
        with contextlib.closing(SplitterReader(self._splitters(), self.name)) as reader:
            for chunk in reader.chunks():
                yield from chunk.records(refuse)[0]

    def open(self) -> Reader:
        return super().open() if self.format == "xml" else SplitterReader(self._splitters(), self.name)

    def extent(self) -> Extent:
        if self.live or self.is_standard_stream:
            raise UnknownLength(f"{self.name} can be read only once, so it cannot be counted")
        with _explaining(self.name):
            sizes = {name: os.path.getsize(path) for name, path in self._files.items()}
        name = max(sizes, key=sizes.__getitem__)
        # Not by `_open_file`, which may have the first file waiting for the job.
        with _explaining(name), open(self._files[name], "rb") as file, decompressed(file) as stream:
            if self.format == "parquet":
                from lpel.io.parquet_reading import ParquetSplitter

                with _seekable(stream) as whole:
                    items, size = ParquetSplitter(whole, name).rows, sizes[name]
            else:
                items = stream.read(_GUESSING_BYTES).count(b"</record>" if self.format == "xml" else b"\n")
                size = file.tell()
        return Extent(max(items, 1) * sum(sizes.values()) // max(size, 1), repeats=True)

    def fingerprint(self) -> str | None:
        if self.live or STANDARD_INPUT in self._files.values():
            return None
        digest = xxhash.xxh3_128()
        for name in self._files:
            with self._open_file(name) as file:
                digest.update(hashlib.file_digest(file, xxhash.xxh3_128).digest())
        types = {label: name_of(kind) for label, kind in self._options.types.items()}
        options = f" {replace(self._options, types={})} {types}" if self.format in DELIMITERS else ""
        return f"{self.format} {codecs.lookup(self._encoding).name}{options} {digest.hexdigest()}"

    def _splitters(self) -> Generator[Splitter]:
        known: dict[str, Cells] = {}
        for name, stream in self._streams():
            if self.format == "parquet":
                from lpel.io.parquet_reading import ParquetSplitter

                with _seekable(stream) as file:
                    yield ParquetSplitter(file, name)
            elif self.format in DELIMITERS:
                rows = Rows(stream, name, self._encoding, live=self.live, keep_crlf=True)
                if layout := read_layout(rows, self._options, DELIMITERS[self.format], known):
                    yield LineSplitter(rows, partial(CsvRows, layout=layout))
            else:
                lines = Lines(stream, name, self._encoding, live=self.live)
                yield LineSplitter(lines, TextLines if self.format == "text" else JsonLines)

    def _streams(self) -> Iterator[tuple[str, io.BufferedReader]]:
        for name in self._files:
            with self._open_file(name) as file, _explaining(name), decompressed(file) as stream:
                yield name, stream

    def _open_file(self, name: str) -> io.BufferedReader:
        opened, self._opened = self._opened, None
        if opened:
            return opened
        with _explaining(name):
            if self._files[name] != STANDARD_INPUT:
                return open(self._files[name], "rb")
            # A reader of its own, because Python cannot exit while a thread waits inside `sys.stdin`.
            return open(sys.stdin.fileno(), "rb", closefd=False)


def _name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


@contextlib.contextmanager
def _seekable(stream: io.BufferedReader) -> Iterator[BinaryIO]:
    """Parquet is read from its end."""
    if isinstance(getattr(stream, "raw", None), io.FileIO) and stream.seekable():
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        with _explaining("the input"):
            shutil.copyfileobj(stream, copy)
        yield copy


@contextlib.contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
