"""Parquet in a folder of parts, all of which have one schema."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from lpel.io.parquet.encoding import ArrowEncoder
from lpel.io.parquet.reading import ParquetRows, from_stream, to_stream
from lpel.io.parquet.result_types import ResultTypes
from lpel.io.parquet.splitting import ParquetSplitter
from lpel.io.parquet.survey import Columns
from lpel.io.parquet.writing import write_results
from lpel.io.parts.formats import Notes, PartFormat, Shares
from lpel.io.source import Source
from snet.columns.conversion import arrow_of, numpy_of

_REWRITTEN_ROWS = 65_536


class ParquetParts(PartFormat):
    def __init__(
        self, name: str, partition_by: tuple[str, ...], given: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(".parquet", partition_by)
        self._name = name
        self._given = given or {}
        self.encoder = ArrowEncoder(partition_by)

    def expect(self, source: Source) -> None:
        self._given = source.column_types()
        self.encoder = ArrowEncoder(self.partition_by, self._types().guides)

    def split(self, payloads: Sequence[bytes]) -> tuple[Shares, Notes]:
        types, tables = self._types(), [table for table in map(from_stream, payloads) if len(table)]
        for table in tables:
            types.note(table.remove_column(table.num_columns - 1) if self.partition_by else table)
        return _by_folder(tables) if self.partition_by else {"": list(payloads)}, types.notes()

    def write(self, path: str, shares: Iterable[bytes], notes: Notes) -> int:
        with open(path, "wb") as file:
            write_results(file, map(from_stream, shares), self._types(notes), self.partition_by)
        return 0

    def merged(self, earlier: Notes, later: Notes) -> Notes:
        return self._types(earlier, later).notes() if later else earlier

    def shape(self, notes: Notes) -> str:
        schema = pa.schema(column.field for column in self._types(notes).columns())
        return xxhash.xxh3_64_hexdigest(schema.serialize())

    def shares_in(self, part: BinaryIO, name: str) -> Iterator[bytes]:
        splitter = ParquetSplitter(part, name, Columns([(name, part)]))
        while rows := splitter.cut(_REWRITTEN_ROWS):
            assert isinstance(rows, ParquetRows)
            yield rows.data

    def notes_of_format_1(self, saved: dict[str, Any], parts: list[str]) -> Notes:
        """It wrote the types that the values had shown."""
        types = self._types()
        for part in parts:
            types.widen(pq.read_schema(part))
        types.rows, types.changed = saved["rows"], set(types.seen)
        return types.notes()

    def _types(self, *notes: Notes) -> ResultTypes:
        types = ResultTypes(self._given, self._name)
        for each in filter(None, notes):
            types.add_notes(each)
        return types


def _by_folder(tables: list[pa.Table]) -> Shares:
    """Many batches are sorted at a time, since each may have a row or two for every folder."""
    shares = defaultdict(list)
    for schema, run in groupby(tables, attrgetter("schema")):
        table, last = pa.concat_tables(run), len(schema) - 1
        folders = table.column(last).combine_chunks().dictionary_encode()
        numbers = numpy_of(folders.indices)
        table, start = table.remove_column(last).take(arrow_of(np.argsort(numbers, kind="stable"))), 0
        for folder, count in zip(folders.dictionary.to_pylist(), np.bincount(numbers).tolist(), strict=True):
            shares[folder].append(to_stream(table.slice(start, count)))
            start += count
    return shares
