"""Files and standard input as sources."""

from __future__ import annotations

import codecs
import hashlib
import io
import os
import stat
import sys
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import xxhash

from lpel.errors import InputError, OptionError
from lpel.io.block import Block, refuse
from lpel.io.formats import Format, JsonLines, TextLines, format_of
from lpel.io.source import Reader, Source
from lpel.wire.parcels import pack
from lpel.wire.spill import Parcel
from snet import Record

MAX_LINE_CHARACTERS = 64_000_000


def read(path: str | os.PathLike[str], *, format: str | None = None, encoding: str = "utf-8") -> FileSource:
    """The records of a file; "-" is standard input.

    `.jsonl`, `.ndjson` and `.json` hold one JSON object per line, `.xml` holds S-Net's records, and any
    other file is text, which gives `{"line": ...}`. `format` overrides the suffix.
    """
    return FileSource(os.fspath(path), format_of(os.fspath(path), format, "text"), encoding)


class FileSource(Source):
    def __init__(self, path: str, format: Format, encoding: str) -> None:
        self.name = "standard input" if path == "-" else path
        self.format = format
        self._path = path if path == "-" else os.path.abspath(path)
        try:
            # The byte-order mark that Windows editors write is not part of the first line.
            self._encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        except LookupError:
            raise OptionError(f"unknown encoding {encoding!r}") from None
        try:
            mode = os.stat(sys.stdin.fileno() if path == "-" else path).st_mode
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror or error}") from None
        if stat.S_ISDIR(mode):
            raise InputError(f"cannot read {self.name}: it is a folder")
        self.live = not stat.S_ISREG(mode)
        self._opened: io.BufferedReader | None = None

    def expect_records(self) -> None:
        """If the name does not tell the format, choose between XML and JSON Lines by the first character."""
        if format_of(self._path, None, "jsonl") == "jsonl" != self.format:
            self._opened = self._open_bytes()
            start = self._opened.peek().removeprefix(codecs.BOM_UTF8).lstrip()
            self.format = "xml" if start.startswith(b"<") else "jsonl"

    def __iter__(self) -> Iterator[Record]:
        if self.format == "xml":
            from lpel.io.xml_records import read_records

            with self._open_bytes() as stream:
                yield from read_records(stream, self.name)
            return
        reader = self._open_lines()
        try:
            lines: list[str] = []
            while True:
                reader.draw([None] * (1 if self.live else 256), lines)
                if not lines:
                    break
                yield from reader.block(lines).records(refuse)[0]
                lines.clear()
        finally:
            reader.close()

    def open(self) -> Reader:
        return super().open() if self.format == "xml" else self._open_lines()

    def fingerprint(self) -> str | None:
        if self.live or self._path == "-":
            return None
        with open(self._path, "rb") as file:
            digest = hashlib.file_digest(file, xxhash.xxh3_128)  # type: ignore[arg-type]
        return f"{self.format} {self._encoding} {digest.hexdigest()}"

    def _open_lines(self) -> _LineReader:
        # Escaping bad bytes instead of raising lets `block` name the line that they are in.
        text = io.TextIOWrapper(self._open_bytes(), self._encoding, "surrogateescape")
        return _LineReader(text, self.name, TextLines if self.format == "text" else JsonLines)

    def _open_bytes(self) -> io.BufferedReader:
        opened, self._opened = self._opened, None
        if opened:
            return opened
        try:
            # A reader of its own, because Python cannot exit while a thread waits inside `sys.stdin`.
            return open(
                sys.stdin.fileno() if self._path == "-" else self._path, "rb", closefd=self._path != "-"
            )
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None


class _LineReader(Reader):
    def __init__(self, file: io.TextIOWrapper, name: str, kind: type[TextLines]) -> None:
        super().__init__(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""))
        self._file = file
        self._name = name
        self._kind = kind
        self._next_line = 1

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        try:
            into.extend(map(itemgetter(1), zip(tickets, self._items, strict=False)))
        except (OSError, UnicodeError) as error:
            raise InputError(f"{self._name}, after line {self._next_line + len(into) - 1}: {error}") from None

    def pack(self, items: list[Any], entry: int) -> Parcel:
        return pack(self.block(items), (), self._name)

    def discard(self, items: list[Any]) -> None:
        self._next_line += len(items)

    def block(self, lines: list[str]) -> Block:
        text, first = "".join(lines), self._next_line
        self._next_line += len(lines)
        if len(text) > MAX_LINE_CHARACTERS:
            for number, line in enumerate(lines, first):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(f"{self._name}, line {number}: over {MAX_LINE_CHARACTERS:,} characters")
        try:
            # UTF-16 without a byte-order mark is also valid UTF-8, with a NUL after every letter.
            if first == 1 and "\0" in lines[0]:
                raise self._not_text(1)
            return self._kind(self._name, first, len(lines), text.encode())
        except UnicodeEncodeError as error:
            raise self._not_text(first + text.count("\n", 0, error.start)) from None

    def close(self) -> None:
        self._file.close()

    def _not_text(self, line: int) -> InputError:
        return InputError(
            f"{self._name}, line {line}: this is not {self._file.encoding.removesuffix('-sig')} text. "
            "Name the file's encoding, such as cp1252 or utf-16, with encoding= or --encoding."
        )
