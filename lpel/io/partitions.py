"""Partition folders such as `region=north/`, whose names give a label and its value as Hive does."""

from __future__ import annotations

import contextlib
import datetime
import decimal
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct

from lpel.errors import InputError, OutputError
from lpel.io.block import Reject
from lpel.io.chunk import Chunk
from lpel.io.names import is_object
from lpel.io.sink import TableEncoder
from lpel.io.splits import SharedFile
from snet import Record
from snet.columns.records import column_of
from snet.columns.rows import Rows, rows_of, table_of
from snet.columns.table import Table, values_of
from snet.model.errors import brief
from snet.model.labels import ALL, Labels

if TYPE_CHECKING:
    from lpel.wire.program import Encoder

PARTITION_FOLDER = re.compile(r"([^=]+)=(.*)", re.DOTALL)

_NULL = "__HIVE_DEFAULT_PARTITION__"
# Some writers say this instead. Among text it is text.
_OTHER_NULL = "NULL"
_STRETCH_ROWS = 2048
_MAX_NAME_BYTES = 255
# What a label's values are read as if all of them, as they are spelled in the path, have this form.
_FORMS: dict[str, Callable[[str], Any]] = {
    r"0|-?[1-9][0-9]{0,18}": int,
    r"\d{4}-\d\d?-\d\d?": lambda text: datetime.date(*map(int, text.split("-"))),
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?": datetime.datetime.fromisoformat,
}


def folder_texts(file: str, root: str) -> dict[str, str]:
    """The partition folders inside `root` and those that directly enclose them, with values still escaped."""
    folders = _names_in(file)[:-1]
    start = min(len(_names_in(root)), len(folders))
    while start and PARTITION_FOLDER.fullmatch(folders[start - 1]):
        start -= 1
    found = filter(None, map(PARTITION_FOLDER.fullmatch, folders[start:]))
    return {unquote(match[1]): match[2] for match in found}


def _names_in(path: str) -> list[str]:
    return path.split("/") if is_object(path) else os.path.abspath(path).split(os.sep)


def folder_labels(
    texts: Mapping[str, Mapping[str, str]], readers: Mapping[str, Callable[[str], Any]]
) -> dict[str, Record]:
    """The labels that each file has from its folders. `readers` make the values of some from their text."""
    values = {}
    for label in dict.fromkeys(label for own in texts.values() for label in own):
        spelled = {own[label] for own in texts.values() if own.get(label, _NULL) != _NULL}
        try:
            if label in readers:
                values[label] = {text: readers[label](unquote(text, errors="strict")) for text in spelled}
            else:
                values[label] = _inferred(spelled)
        except ValueError as error:
            raise InputError(f"cannot read the folders named {label}=...: {error}") from None
    return {
        name: {label: known.get(own.get(label, _NULL)) for label, known in values.items()}
        for name, own in texts.items()
    }


def _inferred(spelled: set[str]) -> dict[str, Any]:
    filled = spelled - {_OTHER_NULL}
    for form, read in _FORMS.items():
        if filled and all(re.fullmatch(form, text, re.ASCII) for text in filled):
            with contextlib.suppress(ValueError):
                values = {text: read(text) for text in filled}
                if read is not int or all(-(1 << 63) <= value < 1 << 63 for value in values.values()):
                    return values
    return {text: unquote(text, errors="strict") for text in spelled}


@dataclass
class LabelledChunk(Chunk):
    """Adds `labels` to each record that lacks them."""

    chunk: Chunk
    labels: Record

    def __post_init__(self) -> None:
        self.count, self.is_columnar = self.chunk.count, self.chunk.is_columnar

    @property
    def surplus(self) -> int:
        return self.chunk.surplus

    @property
    def held_bytes(self) -> float:
        return self.chunk.held_bytes

    def may_have_blanks(self) -> bool:
        return self.chunk.may_have_blanks()

    def shared_file(self) -> SharedFile | None:
        return self.chunk.shared_file()

    def span(self) -> tuple[int, int] | None:
        return self.chunk.span()

    def open_on_core(self) -> None:
        self.chunk.open_on_core()

    def carried(self, is_over: Callable[[], bool]) -> Chunk:
        return replace(self, chunk=self.chunk.carried(is_over))

    def without_file(self) -> Chunk:
        return replace(self, chunk=self.chunk.without_file())

    def unpacked(self) -> list[Chunk]:
        return [replace(self, chunk=chunk) for chunk in self.chunk.unpacked()]

    def counted(self) -> Chunk:
        return replace(self, chunk=self.chunk.counted())

    def slice(self, start: int, stop: int) -> Chunk:
        return replace(self, chunk=self.chunk.slice(start, stop))

    def joined(self, following: Chunk) -> list[Chunk]:
        if isinstance(following, LabelledChunk) and following.labels == self.labels:
            return [replace(self, chunk=chunk) for chunk in self.chunk.joined(following.chunk)]
        return [self, following]

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        records, blank = self.chunk.records(reject)
        for label, value in self.labels.items():
            for record in records:
                record.setdefault(label, value)
        return records, blank

    def table(self, needed: Labels = ALL) -> Table | None:
        table = self.chunk.table(needed)
        return None if table is None else self._labelled(table, needed)

    def rows(self, needed: Labels) -> Iterator[Rows] | None:
        if (slices := self.chunk.rows(needed)) is None or not needed.among(self.labels):
            return slices
        return chain.from_iterable(rows_of(self._labelled(table_of([rows]), needed)) for rows in slices)

    def _labelled(self, table: Table, needed: Labels) -> Table:
        for label in needed.among(self.labels):
            table.columns.setdefault(label, [self.labels[label]] * len(table))
        return table


class PartitionEncoder(TableEncoder, Struct, frozen=True):
    """Encodes the records of each folder by themselves, without the labels that the folder stands for.

    It gives a list of folders and their shares, in which a folder may come several times.
    """

    labels: tuple[str, ...]
    encoder: Encoder

    def __call__(self, records: list[Record]) -> bytes:
        require_labels(records, self.labels)
        folders = defaultdict(list)
        paths = folders_of({label: column_of(records, label) for label in self.labels})
        for path, rest in zip(paths, map(dict, records), strict=True):
            for label in self.labels:
                del rest[label]
            folders[path].append(rest)
        return msgspec.msgpack.encode([(path, self.encoder(rests)) for path, rests in folders.items()])

    def encode_table(self, table: Table) -> bytes:
        if not (isinstance(self.encoder, TableEncoder) and len(table)):
            return self(table.records())
        require_labels([table.columns], self.labels)
        return msgspec.msgpack.encode(self._shares(self.encoder, table))

    def encode_rows(self, slices: Iterable[Rows], without: tuple[str, ...] = ()) -> bytes:
        """Neighbours mostly share their folder. Such slices are encoded while they are in the CPU's cache."""
        if not isinstance(encoder := self.encoder, TableEncoder):
            return super().encode_rows(slices, without)
        shares = []
        for path, run in groupby((rows.without(without) for rows in slices), self._only_folder):
            if path is None:
                shares += self._shares(encoder, table_of(run))
            else:
                shares.append((path, encoder.encode_rows(run, self.labels)))
        return msgspec.msgpack.encode(shares)

    def _only_folder(self, rows: Rows) -> str | None:
        require_labels([rows.labels], self.labels)
        return _only_folder({label: rows.column(label) for label in self.labels})

    def _shares(self, encoder: TableEncoder, table: Table) -> list[tuple[str, bytes]]:
        rest = {label: values_of(column) for label, column in table.columns.items()}
        folders, encoded = _rows_by_folder({label: rest.pop(label) for label in self.labels}, len(table)), []
        for path, rows in folders.items():
            is_run = rows[-1] - rows[0] < len(rows)
            pick = itemgetter(slice(rows[0], rows[-1] + 1)) if is_run else itemgetter(*rows)
            columns = {label: list(pick(values)) for label, values in rest.items()}
            encoded.append((path, encoder.encode_table(Table(columns, len(rows)))))
        return encoded


def _rows_by_folder(columns: Mapping[str, list[Any]], count: int) -> dict[str, list[int]]:
    """Neighbours mostly share their folder, so they are looked at a stretch at a time."""
    folders: dict[str, list[int]] = defaultdict(list)
    for start in range(0, count, _STRETCH_ROWS):
        rows = range(start, min(start + _STRETCH_ROWS, count))
        some = {label: values[start : rows.stop] for label, values in columns.items()}
        if only := _only_folder(some):
            folders[only] += rows
            continue
        for row, path in zip(rows, folders_of(some), strict=True):
            folders[path].append(row)
    return folders


def _only_folder(columns: Mapping[str, list[Any]]) -> str | None:
    for values in columns.values():
        is_plain = type(values[0]) is str or _is_plain(values)
        if not (is_plain and values.count(values[0]) == len(values)):
            return None
    return "/".join(_plain_folder_name(label, values[0]) for label, values in columns.items())


def _is_plain(values: list[Any]) -> bool:
    """Whether those that are equal have the same text, as 1, 1.0 and True have not."""
    return set(map(type, values)) in ({str}, {int})


def require_labels(records: Iterable[Collection[str]], labels: tuple[str, ...]) -> None:
    needed = set(labels)
    for record in records:
        if not needed.issubset(record):
            lacking = next(label for label in labels if label not in record)
            raise OutputError(f"partition_by= names {lacking!r}, but a record has only {brief(list(record))}")
        if len(record) == len(needed):
            raise OutputError(
                f"partition_by= names all of {brief(list(record))}, which leaves nothing to write"
            )


def folders_of(columns: Mapping[str, list[Any]]) -> list[str]:
    """The folder of each row."""
    levels = []
    for label, values in columns.items():
        if _is_plain(values):
            plain = {value: _plain_folder_name(label, value) for value in set(values)}
            levels.append(map(plain.__getitem__, values))
            continue
        typed = list(zip(map(type, values), values, strict=True))
        try:
            distinct = set(typed)
        except TypeError:
            distinct = typed  # type: ignore[assignment]
        names = {key: _folder_name(label, key[1]) for key in distinct}
        levels.append(map(names.__getitem__, typed))
    return list(map("/".join, zip(*levels, strict=True)))


def _folder_name(label: str, value: Any) -> str:
    """Whatever the text, this is the name of one folder, which no reader hides or takes for null."""
    text = _NULL if value is None else _escaped(_text(label, value))
    name = f"{_escaped(label)}={text}"
    if len(name) > _MAX_NAME_BYTES:
        raise OutputError(
            f"cannot partition by {label!r}: {brief(value)} is too long for the name of a folder"
        )
    return name


_plain_folder_name = lru_cache(maxsize=1024)(_folder_name)


def _escaped(text: str) -> str:
    escaped = re.sub(r"^\.|\.$", "%2E", quote(text, safe="", errors="surrogatepass"))
    is_reserved = escaped == _NULL or escaped.upper() == _OTHER_NULL
    return f"%{ord(escaped[0]):02X}{escaped[1:]}" if is_reserved else escaped


def _text(label: str, value: Any) -> str:
    if hasattr(value, "dtype") and not value.shape:
        value = value.item()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float | decimal.Decimal | datetime.date | datetime.time | uuid.UUID):
        return str(value)
    raise OutputError(
        f"cannot partition by {label!r}: a folder is named by text, a number, a date or a time, "
        f"not {brief(value)}"
    )
