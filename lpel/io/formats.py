"""Text and JSON, in and out. All of this runs on the cores."""

from __future__ import annotations

import contextlib
import datetime
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from lpel.errors import OutputError
from lpel.io.block import Reject
from lpel.io.chunk import MIN_TABLE_ITEMS, TextChunk
from lpel.io.json_rows import JSON_ERRORS as JSON_ERRORS
from lpel.io.json_rows import rows_of_lines
from snet import Record
from snet.columns.rows import Irregular, Rows, are_simple, table_of
from snet.model.errors import brief
from snet.model.labels import ALL, Labels

if TYPE_CHECKING:
    from snet.columns.table import Table

_BLANK_LINE = re.compile(rb"\n[ \t]*+(?=\n)")
_JSON_NAMES = {list: "an array", str: "text", bool: "true or false", type(None): "null"}

_decoder = msgspec.json.Decoder(dict)


class TextLines(TextChunk):
    is_plain = True

    def may_have_blanks(self) -> bool:
        return False

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        try:
            return [{"line": line} for line in self.data.decode().split("\n")[:-1]], 0
        except UnicodeDecodeError:
            return self.one_by_one(lambda line: {"line": line}, reject)

    def table(self, needed: Labels = ALL) -> Table | None:
        if self.count < MIN_TABLE_ITEMS:
            return None
        import pyarrow as pa
        import pyarrow.compute as pc

        from lpel.io.arrow_text import as_binary
        from snet.columns.table import Table

        lines = pc.split_pattern(as_binary(self.data), b"\n").flatten()[:-1]
        with contextlib.suppress(pa.ArrowInvalid):
            return Table({"line": lines.cast(pa.string())}, self.count)
        return None


class JsonLines(TextChunk):
    is_plain = True

    def may_have_blanks(self) -> bool:
        return self.data.count(b"\n{") + self.data.startswith(b"{") < self.count

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        # Not `decode_lines`, which would take two objects on a line, or one on two.
        with contextlib.suppress(*JSON_ERRORS):
            return list(map(_decoder.decode, io.BytesIO(self.data))), 0
        return self.one_by_one(_json_record, reject)

    @staticmethod
    def rows_in(blocks: Iterator[bytes], needed: Labels) -> Iterator[Rows] | None:
        return rows_of_lines(blocks, needed)

    def table(self, needed: Labels = ALL) -> Table | None:
        if self.count < MIN_TABLE_ITEMS:
            return None
        if needed.is_finite:
            with contextlib.suppress(Irregular):
                return None if (slices := self.rows(needed)) is None else table_of(slices)
            return None
        from lpel.io.json_columns import read_table

        with contextlib.suppress(*JSON_ERRORS):
            first = _decoder.decode(self.data[: self.data.index(b"\n")])
            if are_simple(first):
                return read_table(self.data, first)
        return None


class JsonItems(JsonLines):
    """Items of an array, or indented objects, that were each put on a line with their brackets in balance."""

    unit = "item"

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        with contextlib.suppress(*JSON_ERRORS):
            if len(records := _decoder.decode_lines(self.data)) == self.count == self._filled():
                return records, 0
        return self.one_by_one(_json_record, reject)

    def _filled(self) -> int:
        return self.count - len(_BLANK_LINE.findall(b"\n" + self.data))


def _json_record(line: str) -> Record | None:
    with contextlib.suppress(*JSON_ERRORS):
        return _decoder.decode(line)
    # Files that were joined have a byte-order mark in the middle.
    if not (line := line.removeprefix("\ufeff")).strip():
        return None
    # Python's own json takes more, such as NaN, 1e999 and half a surrogate pair.
    import json

    try:
        value = json.loads(line)
    except RecursionError:
        raise ValueError("this is nested too deeply.") from None
    except json.JSONDecodeError as error:
        found = brief(line[error.pos :][:20]) if line[error.pos :].strip() else "its end"
        raise ValueError(
            f"this is not one JSON object: {error.msg.removesuffix(' at')} at {found}."
        ) from None
    if not isinstance(value, dict):
        raise ValueError(
            f"this is {_JSON_NAMES.get(type(value), 'a number')}, but a record is a JSON object."
        )
    return value


def plain_value(value: Any) -> Any:
    """What stands in JSON for a value that msgspec does not know."""
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars.
        return _plain_numpy(value) if hasattr(value, "astype") else value.tolist()
    if type(value).__name__ in ("NaTType", "NAType"):  # pandas' missing values.
        return None
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta) and hasattr(value, "isoformat"):
        return re.sub(r"\+00:00$", "Z", value.isoformat())
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"JSON has no {type(value).__name__}")


def _plain_numpy(value: Any) -> Any:
    if type(value).__module__.partition(".")[0] != "numpy":
        return value.tolist()
    kind, is_scalar = value.dtype.kind, not value.ndim
    if kind in "mM" and not is_scalar:
        # `tolist` would give nanoseconds as bare integers.
        return list(value)
    if kind in "mM" and value != value:
        return None
    if kind == "M":
        return str(value)
    if kind == "m" and value.dtype.str.endswith("[ns]"):
        from lpel.io.exact_times import Duration

        return Duration.of(value.item(), None)
    # Not for arrays, which would take five times as long to write.
    if kind == "f" and is_scalar and value.itemsize < 8 and not hasattr(value, "mask"):
        return float(str(value))
    return value.tolist()


_encoder = msgspec.json.Encoder(enc_hook=plain_value)


def to_json(value: Any) -> str:
    return _encoder.encode(value).decode()


def to_json_lines(values: Iterable[Any]) -> bytes:
    return _encoder.encode_lines(values)


def encode_jsonl(records: list[Record]) -> bytes:
    try:
        return _encoder.encode_lines(records)
    except JSON_ERRORS as error:
        if isinstance(error, UnicodeEncodeError):
            return b"".join(map(_escaped_line, records))
        explain_unwritable(records)
        raise


def _escaped_line(record: Record) -> bytes:
    """Half of a surrogate pair has no form in UTF-8, but has one as an escape."""
    try:
        return _encoder.encode_lines([record])
    except JSON_ERRORS:
        with contextlib.suppress(*JSON_ERRORS):
            plain = msgspec.to_builtins(record, enc_hook=plain_value, str_keys=True)
            import json

            plain = json.loads(json.dumps(plain), parse_constant=lambda _: None)
            return json.dumps(plain, separators=(",", ":")).encode() + b"\n"
        explain_unwritable([record])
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
