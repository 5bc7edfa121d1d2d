"""Collects a job's results as one Arrow table."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from lpel.errors import OutputError
from lpel.io.parquet.encoding import ArrowEncoder
from lpel.io.parquet.reading import from_stream
from lpel.io.parquet.result_types import ResultTypes
from lpel.io.parquet.writing import joined_column
from lpel.io.sink import Sink
from lpel.io.source import Source
from snet import Record

_NAME = "a table"
_ENCODED_ROWS = 8192


class ArrowSink(Sink):
    """Labels get their types as in a Parquet file, and nulls where records lack them."""

    takes_any_name = True

    def __init__(self) -> None:
        self._types = ResultTypes({}, _NAME)
        self.encoder = self._encoder = ArrowEncoder(())
        self._tables: list[pa.Table] = []

    def expect(self, source: Source) -> None:
        self._types = ResultTypes(source.column_types(), _NAME)
        self.encoder = self._encoder = ArrowEncoder((), self._types.guides)

    def write(self, records: list[Record]) -> None:
        self.take(self._encoder(records))

    def take(self, payload: bytes) -> None:
        if len(table := from_stream(payload)):
            self._types.note(table)
            self._tables.append(table)

    def table(self) -> pa.Table:
        if not (columns := self._types.columns()):
            # Records without labels are rows all the same.
            return pa.table({"": pa.nulls(self._types.rows)}).select([])
        try:
            chunks = [[joined_column([t], c.field, c.categories) for t in self._tables] for c in columns]
        except ValueError as error:
            raise OutputError(f"cannot write {_NAME}: {error}") from None
        fields = [column.field for column in columns]
        return pa.table(
            {f.name: pa.chunked_array(own, f.type) for f, own in zip(fields, chunks, strict=True)}
        )


def table_of(results: Iterator[Record], source: Source | None) -> pa.Table:
    """For results that have come to the client as records."""
    sink = ArrowSink()
    if source is not None:
        sink.expect(source)
    while records := list(islice(results, _ENCODED_ROWS)):
        sink.write(records)
    return sink.table()
