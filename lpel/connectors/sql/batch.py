"""Turns records into columns of plain values, on the cores."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import msgspec

from lpel.connectors.sql.values import ABSENT, RESTORERS, Kind, plain_column, plain_values
from lpel.errors import OutputError
from lpel.io.sink import TableEncoder
from snet import Record
from snet.model.errors import brief

if TYPE_CHECKING:
    from snet.columns.table import Table


class Column(msgspec.Struct, array_like=True):
    # That of all values but None, or else that of each.
    kinds: Kind | list[Kind]
    values: list[Any]

    def each_kind(self) -> list[Kind]:
        if isinstance(kinds := self.kinds, list):
            return kinds
        return ["null" if value is None else kinds for value in self.values]

    def distinct_kinds(self) -> list[Kind]:
        """Those of its values, in the order in which they first appear."""
        kinds = dict.fromkeys(self.kinds) if isinstance(self.kinds, list) else [self.kinds]
        return [kind for kind in kinds if kind not in ("null", "absent", "invalid")]


class Batch(msgspec.Struct, array_like=True):
    """Journals store it, so a new field goes last and has a default."""

    count: int
    columns: dict[str, Column]

    def record(self, row: int) -> Record:
        record = {}
        for label, column in self.columns.items():
            kind = column.kinds[row] if isinstance(column.kinds, list) else column.kinds
            restore, value = RESTORERS.get(kind), column.values[row]
            if kind != "absent":
                record[label] = restore(value) if restore and value is not None else value
        return record


class _Head(msgspec.Struct, array_like=True):
    count: int


decode_batch = msgspec.msgpack.Decoder(Batch).decode
_decode_head = msgspec.msgpack.Decoder(_Head).decode


def count_of(payload: bytes) -> int:
    return _decode_head(payload).count


def joined(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    columns = {}
    for label in dict.fromkeys(chain.from_iterable(batch.columns for batch in batches)):
        parts = [b.columns.get(label) or Column(["absent"] * b.count, [None] * b.count) for b in batches]
        kinds = parts[0].kinds
        if isinstance(kinds, list) or any(part.kinds != kinds for part in parts):
            kinds = [kind for part in parts for kind in part.each_kind()]
        values: list[Any] = []
        for part in parts:
            values += part.values
        columns[label] = Column(kinds, values)
    return Batch(sum(batch.count for batch in batches), columns)


class BatchEncoder(TableEncoder):
    def __call__(self, records: list[Record]) -> bytes:
        return _encode(len(records), _columns_of(records))

    def encode_table(self, table: Table) -> bytes:
        from snet.columns.table import values_of

        return _encode(len(table), {label: values_of(column) for label, column in table.columns.items()})


def _columns_of(records: list[Record]) -> dict[str, list[Any]]:
    if len(set(map(len, records))) == 1:
        try:
            return {label: list(map(itemgetter(label), records)) for label in records[0]}
        except KeyError:
            pass
    labels = dict.fromkeys(chain.from_iterable(records))
    return {label: [record.get(label, ABSENT) for record in records] for label in labels}


def _encode(count: int, given: dict[str, list[Any]]) -> bytes:
    columns = {}
    for label, values in given.items():
        if not isinstance(label, str):
            raise OutputError(f"the name of a column is text, but a record has the label {brief(label)}")
        try:
            column = Column(*plain_column(values))
            if column.kinds == "int" and not _fit_64_bits(values):
                raise OverflowError
            data = msgspec.msgpack.encode(column)
        except (OverflowError, UnicodeError):
            data = msgspec.msgpack.encode(Column(*plain_values(values)))
        columns[label] = msgspec.Raw(data)
    return msgspec.msgpack.encode([count, columns])


def _fit_64_bits(values: list[int | None]) -> bool:
    """MessagePack refuses the others, except for those that would fit without a sign."""
    return max(filter(None, values), default=0) < 2**63
