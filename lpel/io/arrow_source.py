"""A table of pandas, Polars or Arrow as a source, or anything else that has Arrow's stream interface."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sized
from typing import Any

import msgspec
import pyarrow as pa
import xxhash

from lpel.errors import InputError
from lpel.io.block import refuse
from lpel.io.chunk import Splitter, SplitterReader
from lpel.io.parquet.conversion import ARROW_ERRORS, conformed
from lpel.io.parquet.nesting import fields_of, leaves_of, storage_of, with_fields
from lpel.io.parquet.reading import ParquetRows, to_stream
from lpel.io.parquet.survey import ColumnType, marked_if_exact
from lpel.io.source import Extent, Source
from lpel.io.splits import BULK_ITEMS, Splitting
from snet import Record
from snet.model.frames import is_pandas, to_arrow
from snet.model.labels import ALL, Labels

_CHUNK_BYTES = 8 << 20
_HASHED_ROWS = 4096
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class ArrowSource(Source):
    """A stream is read as it comes, unless a checkpoint or a deadline needs to see all of it first."""

    live = False

    def __init__(self, given: Any) -> None:
        self._name = f"the {type(given).__name__}"
        self._given = given
        self._table: pa.Table | None = None
        # Also a relation of DuckDB, whose stream would break off when its connection is next used.
        if isinstance(given, Sized):
            self._whole()

    def __iter__(self) -> Iterator[Record]:
        with contextlib.closing(self.open()) as reader:
            for chunk in reader.chunks():
                yield from chunk.records(refuse)[0]

    def open(self) -> SplitterReader[Splitter]:
        return SplitterReader(self._splitters, self._name)

    def column_types(self) -> Mapping[str, Any]:
        fields = () if self._table is None else self._table.schema
        return {field.name: ColumnType(_compact(field)) for field in fields}

    def extent(self) -> Extent:
        return Extent(len(self._whole()), repeats=True)

    def fingerprint(self) -> str:
        """Of the values, because equal tables may be laid out differently."""
        digest, encode = xxhash.xxh3_128(), msgspec.msgpack.Encoder(enc_hook=repr).encode
        rows = _Rows(self._whole(), self._name, 0)
        while chunk := rows.cut(_HASHED_ROWS):
            for record in chunk.records(lambda error: None)[0]:
                digest.update(encode(record))
        return f"{len(self._whole())} rows {digest.hexdigest()}"

    def _whole(self) -> pa.Table:
        if self._table is None:
            advice = " Convert that column, or pass to_dict('records')." * is_pandas(self._given)
            with self._explaining(advice):
                self._table, self._given = self._checked(to_arrow(self._given)), None
        return self._table

    def _stream(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_stream(self._given)

    def _splitters(self, splitting: Splitting) -> Generator[Splitter]:
        if self._table is not None:
            yield _Rows(self._table, self._name, 0, splitting.needed)
            return
        passed = 0
        with self._explaining(), self._stream() as batches:
            for batch in batches:
                yield _Rows(
                    self._checked(pa.Table.from_batches([batch])), self._name, passed, splitting.needed
                )
                passed += len(batch)

    def _checked(self, table: pa.Table) -> pa.Table:
        if twice := [label for label, count in Counter(table.column_names).items() if count > 1]:
            raise InputError(f"{self._name} has two columns called {twice[0]!r}. Rename one.")
        schema = pa.schema(map(marked_if_exact, table.schema, table.columns))
        table = pa.Table.from_arrays(table.columns, schema=schema) if table.num_columns else table
        for number, field in enumerate(schema):
            # Arrow cannot look up a dictionary of views, which is what Polars makes of its categories.
            if any(
                pa.types.is_dictionary(leaf.type) and storage_of(leaf.type) in _VIEWS
                for leaf in leaves_of(field)
            ):
                field = _compact(field, keeps_dictionaries=True)
                table = table.set_column(number, field, table.column(number).cast(field.type))
        return table

    @contextlib.contextmanager
    def _explaining(self, advice: str = "") -> Iterator[None]:
        try:
            yield
        except (*ARROW_ERRORS, OSError) as error:
            raise InputError(
                f"cannot read {self._name}: {'; '.join(map(str, error.args))}.{advice}"
            ) from None


class _Rows:
    """`before` is how many rows of the source come before this table."""

    def __init__(self, table: pa.Table, name: str, before: int, needed: Labels = ALL) -> None:
        self._needed = needed
        self._table, self._name, self._before = table, name, before
        self._schema = pa.schema(map(_compact, table.schema))
        self._most = _CHUNK_BYTES * len(table) // (table.get_total_buffer_size() + 1) + 1
        self._passed = 0

    def cut(self, wanted: int) -> ParquetRows | None:
        first = self._passed
        if not (count := self.skip(min(wanted, self._most))):
            return None
        if wanted >= BULK_ITEMS and (needed := self._needed) != ALL:
            labels = needed.among(self._schema.names) or self._schema.names[:1]
            self._table, self._needed = self._table.select(labels) if labels else self._table, ALL
            self._schema = pa.schema(map(self._schema.field, labels))
        rows = self._table.slice(first, count)
        if rows.schema != self._schema:
            columns = map(_compacted, rows.columns, self._schema.types)
            rows = pa.Table.from_arrays(list(columns), schema=self._schema)
        return ParquetRows(self._name, self._before + first + 1, count, to_stream(rows))

    def skip(self, count: int) -> int:
        count = min(count, len(self._table) - self._passed)
        self._passed += count
        return count


def _compact(field: pa.Field, *, keeps_dictionaries: bool = False) -> pa.Field:
    """A slice of views or of a dictionary would take all its text along, to every core."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        values = _compact(field.with_type(kind.value_type))
        return field.with_type(pa.dictionary(kind.index_type, values.type)) if keeps_dictionaries else values
    inner = [_compact(each, keeps_dictionaries=keeps_dictionaries) for each in fields_of(kind)]
    if inner != fields_of(kind):
        return field.with_type(with_fields(kind, inner))
    return field.with_type(_VIEWS.get(kind, kind))


def _compacted(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    return (
        column if column.type == kind else pa.chunked_array([conformed(c, kind) for c in column.chunks], kind)
    )
