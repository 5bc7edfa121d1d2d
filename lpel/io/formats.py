"""Text and JSON Lines, in and out. All of this runs on the cores."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

from lpel.errors import OutputError
from lpel.io.block import Reject
from lpel.io.chunk import MIN_TABLE_ITEMS, TextChunk
from lpel.io.sink import TableEncoder
from snet import Record
from snet.model.errors import brief

if TYPE_CHECKING:
    from snet.columns.table import Table

JSON_ERRORS = (TypeError, ValueError, RecursionError)

# What msgspec can name a field, and what stands for itself in JSON.
_SIMPLE_LABEL = re.compile(r'[^"\\\x00-\x1f]+')
_MAX_TABLE_LABELS = 200

_decoder = msgspec.json.Decoder(dict)


class TextLines(TextChunk):
    def records(self, reject: Reject) -> tuple[list[Record], int]:
        try:
            return [{"line": line} for line in self.data.decode().split("\n")[:-1]], 0
        except UnicodeDecodeError:
            return self.one_by_one(lambda line: {"line": line}, reject)

    def table(self) -> Table | None:
        if self.count < MIN_TABLE_ITEMS:
            return None
        import pyarrow as pa
        import pyarrow.compute as pc

        from snet.columns.table import Table

        lines = pc.split_pattern(pa.array([self.data]), b"\n").flatten()[:-1]
        with contextlib.suppress(pa.ArrowInvalid):
            return Table({"line": lines.cast(pa.string())}, self.count)
        return None


class JsonLines(TextChunk):
    def records(self, reject: Reject) -> tuple[list[Record], int]:
        records = decode_objects(self.data, self.count)
        return self.one_by_one(_json_record, reject) if records is None else (records, 0)

    def table(self) -> Table | None:
        if self.count < MIN_TABLE_ITEMS:
            return None
        from lpel.io.json_columns import read_table

        with contextlib.suppress(*JSON_ERRORS):
            first = _decoder.decode(self.data[: self.data.index(b"\n")])
            if _are_simple(first):
                return read_table(self.data, first)
        return None


def decode_objects(data: bytes, lines: int) -> list[Record] | None:
    """The object on each of so many lines. None if they need a closer look."""
    # msgspec takes any space for the end of an object. No object holds this, so these are the lines.
    if data.count(b"}\n{") == lines - 1:
        with contextlib.suppress(*JSON_ERRORS):
            if len(records := _decoder.decode_lines(data)) == lines:
                return records
    return None


def _json_record(line: str) -> Record | None:
    try:
        return _decoder.decode(line) if line.strip() else None
    except JSON_ERRORS as error:
        # Python's own json writes these, though they are not JSON.
        if line.lstrip().startswith("{") and ("NaN" in line or "Infinity" in line):
            with contextlib.suppress(*JSON_ERRORS):
                return dict(json.loads(line))
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise ValueError(f"{cause}. Each line must hold one JSON object.") from None


def _are_simple(labels: Collection[Any]) -> bool:
    if not 0 < len(labels) <= _MAX_TABLE_LABELS:
        return False
    return all(isinstance(label, str) and _SIMPLE_LABEL.fullmatch(label) for label in labels)


@lru_cache(maxsize=64)
def _row_type(labels: tuple[str, ...]) -> type[msgspec.Struct]:
    """A struct that stands for a JSON object with these labels, and is quicker to make than a dict."""
    names = {f"field{n}": label for n, label in enumerate(labels)}
    return msgspec.defstruct("Row", list(names), rename=names, gc=False)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars.
        return str(value) if type(value).__name__ == "datetime64" else value.tolist()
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


def to_json(value: Any) -> str:
    return _encoder.encode(value).decode()


def to_json_lines(values: Iterable[Any]) -> bytes:
    return _encoder.encode_lines(values)


def encode_jsonl(records: list[Record]) -> bytes:
    try:
        return _encoder.encode_lines(records)
    except JSON_ERRORS:
        explain_unwritable(records)
        raise


def explain_unwritable(records: list[Record]) -> None:
    """Raise an error that names the first value for which JSON has no form."""
    for record in records:
        for label, value in record.items():
            try:
                _encoder.encode({label: value})
            except JSON_ERRORS as error:
                raise OutputError(
                    f"cannot write {label!r}: {error}. Convert the value, or drop the label.\n"
                    f"record: {brief(record)}"
                ) from None


class JsonEncoder(TableEncoder):
    def __call__(self, records: list[Record]) -> bytes:
        return encode_jsonl(records)

    def encode_table(self, table: Table) -> bytes:
        from snet.columns.table import values_of

        if _are_simple(table.columns):
            row = _row_type(tuple(table.columns))
            with contextlib.suppress(*JSON_ERRORS):
                return _encoder.encode_lines(map(row, *map(values_of, table.columns.values())))
        return self(table.records())


def encode_text(records: list[Record]) -> bytes:
    try:
        return to_utf8([record["line"] for record in records])
    except (KeyError, TypeError):
        culprit = next(record for record in records if not isinstance(record.get("line"), str))
        raise OutputError(
            "a text file takes the text labelled 'line' of each record, and this one has none. "
            f"To keep whole records, write a .jsonl file.\nrecord: {brief(culprit)}"
        ) from None


def to_utf8(lines: list[str]) -> bytes:
    try:
        return "\n".join([*lines, ""]).encode()
    except UnicodeEncodeError as error:
        line = error.object[error.object.rfind("\n", 0, error.start) + 1 : error.end]
        raise OutputError(f"cannot write {brief(line)}: it is not valid Unicode") from None
