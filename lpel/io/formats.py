"""Text and JSON Lines, in and out. All of this runs on the cores."""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import msgspec

from lpel.errors import MalformedRecord, OptionError, OutputError
from lpel.io.block import Block, Reject
from snet import Record
from snet.errors import brief

Format = Literal["text", "jsonl", "xml"]
FORMATS: tuple[Format, ...] = get_args(Format)

_SUFFIXES: dict[str, Format] = {
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".xml": "xml", ".txt": "text", ".log": "text",
}  # fmt: skip
# Taking these for lines of text would give wrong results without a word.
_UNSUPPORTED = {".csv", ".tsv", ".parquet", ".xlsx", ".gz", ".bz2", ".xz", ".zst", ".zip"}

_decoder = msgspec.json.Decoder(dict)


def format_of(path: str, asked: str | None, default: Format) -> Format:
    if asked is not None:
        for known in FORMATS:
            if asked == known:
                return known
        raise OptionError(f"unknown format {asked!r}. Choose one of {', '.join(FORMATS)}.")
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _UNSUPPORTED:
        raise OptionError(
            f"{path}: {suffix} files are not supported. The formats are {', '.join(FORMATS)}; "
            "name one to use it whatever the file is called."
        )
    return _SUFFIXES.get(suffix, default)


@dataclass
class TextLines(Block):
    """`count` whole lines of the file `name`, in UTF-8, starting with line number `first`."""

    name: str
    first: int
    count: int
    data: bytes

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return [{"line": line} for line in self.data.decode().split("\n")[: self.count]], 0


class JsonLines(TextLines):
    def records(self, reject: Reject) -> tuple[list[Record], int]:
        lines = self.data.split(b"\n")[: self.count]
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return list(map(_decoder.decode, lines)), 0
        filled = [(number, line) for number, line in enumerate(lines, self.first) if line.strip()]
        records = []
        for number, line in filled:
            try:
                records.append(_decoder.decode(line))
            except (msgspec.DecodeError, RecursionError) as error:
                cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
                message = (
                    f"{self.name}, line {number}: {cause}. Each line must hold one JSON object.\n"
                    f"line: {brief(line.decode())}"
                )
                reject(MalformedRecord(message, "read", {"line": line.decode()}))
        return records, len(lines) - len(filled)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars.
        return value.tolist()
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


_encoder = msgspec.json.Encoder(enc_hook=_plain)


def encode_jsonl(records: list[Record]) -> bytes:
    try:
        return _encoder.encode_lines(records)
    except (TypeError, ValueError, RecursionError):
        for record in records:
            for label, value in record.items():
                try:
                    _encoder.encode({label: value})
                except (TypeError, ValueError, RecursionError) as error:
                    raise OutputError(
                        f"cannot write {label!r}: {error}. Convert the value, or drop the label.\n"
                        f"record: {brief(record)}"
                    ) from None
        raise


def encode_text(records: list[Record]) -> bytes:
    try:
        return "\n".join([record["line"] for record in records] + [""]).encode()
    except (KeyError, TypeError):
        culprit = next(record for record in records if not isinstance(record.get("line"), str))
        raise OutputError(
            "a text file takes the text labelled 'line' of each record, and this one has none. "
            f"To keep whole records, write a .jsonl file.\nrecord: {brief(culprit)}"
        ) from None
