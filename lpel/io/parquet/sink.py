"""Parquet as a sink: one file, or a folder of parts if it is partitioned or the job takes checkpoints."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lpel.errors import OptionError, OutputError
from lpel.io.compression import codec_of
from lpel.io.file_sink import FileSink
from lpel.io.folder_sink import FolderSink
from lpel.io.parquet.encoding import ArrowEncoder
from lpel.io.parquet.reading import ParquetRows, from_stream, to_stream
from lpel.io.parquet.result_types import ResultTypes
from lpel.io.parquet.splitting import ParquetSplitter
from lpel.io.parquet.survey import PARTITION_SCHEMA, Columns
from lpel.io.parquet.writing import write_file
from lpel.io.source import Source

_REWRITTEN_ROWS = 65_536
_SORTED_BYTES = 32 << 20


class ParquetSink(FolderSink):
    def __init__(self, path: str, overwrite: bool, partition_by: tuple[str, ...]) -> None:
        if codec_of(path):
            raise OptionError(f"cannot write {path}: Parquet is compressed already. Drop the last suffix.")
        self._given: Mapping[str, Any] = {}
        super().__init__(path, overwrite, partition_by, ".parquet")
        self.encoder = ArrowEncoder(partition_by)
        self._types = ResultTypes({}, self._name)

    def expect(self, source: Source) -> None:
        self._given = source.column_types()
        self._types = ResultTypes(self._given, self._name)
        self.encoder = ArrowEncoder(self._partition_by, self._types.guides)

    def take(self, payload: bytes) -> None:
        if not len(table := from_stream(payload)):
            return
        if not self._partition_by:
            self._types.note(table)
            self._keep("", payload)
            return
        self._types.note(table.remove_column(table.num_columns - 1))
        self._unsorted.append(table)
        self._unsorted_bytes += len(payload)
        if self._unsorted_bytes > _SORTED_BYTES:
            self._sort()

    def close(self) -> None:
        if self._folder or self._partition_by:
            super().close()
            return
        FileSink.open(self)
        with self._explaining():
            self._write(self._file, self._spooled(""))
        FileSink.close(self)
        self.suspend()

    def save(self) -> dict[str, Any]:
        seen = pa.schema(self._types.seen.values()).serialize().to_pybytes()
        return super().save() | {
            "rows": self._types.rows,
            "seen": seen,
            "changed": sorted(self._types.changed),
        }

    def _begin(self) -> None:
        super()._begin()
        self._types = ResultTypes(self._given, self._name)
        # Batches are sorted into folders many at a time, since each may have a row or two for every folder.
        self._unsorted: list[pa.Table] = []
        self._unsorted_bytes = 0
        # The columns of the parts so far, if they are known.
        self._published: list[pa.Field] | None = None

    def _sort(self) -> None:
        tables, self._unsorted, self._unsorted_bytes = self._unsorted, [], 0
        for schema, run in groupby(tables, attrgetter("schema")):
            table, last = pa.concat_tables(run), len(schema) - 1
            folders = table.column(last).combine_chunks().dictionary_encode()
            numbers = folders.indices.to_numpy()
            table, start = table.remove_column(last).take(np.argsort(numbers, kind="stable")), 0
            for folder, count in zip(
                folders.dictionary.to_pylist(), np.bincount(numbers).tolist(), strict=True
            ):
                self._keep(folder, to_stream(table.slice(start, count)))
                start += count

    def _resume_parts(self, saved: dict[str, Any]) -> None:
        self._types.rows = saved["rows"]
        if sum(pq.read_metadata(part).num_rows for part in self._parts) != self._types.rows:
            raise self._gone()
        if "seen" in saved:
            self._types.widen(pa.ipc.read_schema(pa.py_buffer(saved["seen"])))
            self._types.changed = set(saved["changed"])
        else:
            # Format 1 wrote the types that the values had shown.
            for part in self._parts:
                self._types.widen(pq.read_schema(part))
            self._types.changed = set(self._types.seen)

    def _publish(self, *, is_last: bool) -> None:
        self._sort()
        fields = [column.field for column in self._types.columns()]
        # Readers of a folder take one part's schema for that of all.
        if self._parts and fields != self._published:
            with self._explaining():
                for part in self._parts:
                    if self._published is not None or not self._is_current(part, fields):
                        self._replace_part(part, _payloads_of(part))
        self._published = fields
        super()._publish(is_last=is_last)

    def _is_current(self, part: Path, fields: list[pa.Field]) -> bool:
        stored = [field for field in fields if field.name not in self._partition_by]
        with open(part, "rb") as file:
            return bool(ParquetSplitter(file, str(part), None).schema == pa.schema(stored))

    def _write_part(self, path: str, payloads: Iterator[bytes]) -> None:
        with open(path, "wb") as file:
            self._write(file, payloads)

    def _write(self, file: BinaryIO, payloads: Iterable[bytes]) -> None:
        columns = self._types.columns()
        # Without any record, the only file is in no partition's folder.
        in_folders = [c.field for c in columns if c.field.name in self._partition_by and self._types.rows]
        metadata = {PARTITION_SCHEMA: pa.schema(in_folders).serialize().hex()} if in_folders else {}
        try:
            stored = [column for column in columns if column.field not in in_folders]
            write_file(file, map(from_stream, payloads), stored, metadata)
        except (pa.ArrowException, ValueError) as error:
            raise OutputError(f"cannot write {self._name}: {error}") from None


def _payloads_of(part: Path) -> Iterator[bytes]:
    with open(part, "rb") as file:
        splitter = ParquetSplitter(file, str(part), Columns([(str(part), file)]))
        while rows := splitter.cut(_REWRITTEN_ROWS):
            assert isinstance(rows, ParquetRows)
            yield rows.data
