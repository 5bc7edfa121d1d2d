"""Parquet as a sink: one file, or a folder of parts if the job takes checkpoints.

A Parquet file has one schema, which is known only when its last record is. So the cores turn records into
Arrow, the client keeps that in a temporary file, and Parquet is written from there at the end of each part.
"""

from __future__ import annotations

import contextlib
import datetime
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from lpel.errors import OptionError, OutputError
from lpel.io.compression import codec_of
from lpel.io.file_sink import FileSink
from lpel.io.parquet_reading import from_stream, to_stream
from lpel.io.sink import TableEncoder
from snet import Record
from snet.columns.records import column_of, labels_of
from snet.columns.table import Column, Table
from snet.model.errors import brief

# Marks a folder whose job has not finished. Readers of datasets pass over names with an underscore.
UNFINISHED = "_UNFINISHED"

_OUR_FILES = re.compile(rf"part-\d+\.parquet|{UNFINISHED}|_next")
_GROUP_ROWS = 131_072
_GROUP_BYTES = 64 << 20
# Arrow would take these for one type without a word, and change their values.
_NOT_TOGETHER = ({bool, float}, {datetime.date, datetime.datetime})
_ARROW_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


class ArrowEncoder(TableEncoder):
    def __call__(self, records: list[Record]) -> bytes:
        columns = {label: column_of(records, label) for label in labels_of(records)}
        return self.encode_table(Table(columns, len(records)))

    def encode_table(self, table: Table) -> bytes:
        arrays = {str(label): _array(label, column) for label, column in table.columns.items()}
        # Records without labels are rows all the same.
        rows = pa.table(arrays) if arrays else pa.table({"": pa.nulls(len(table))}).select([])
        return bytes(to_stream(rows))


class ParquetSink(FileSink):
    # Where the parts are, once there has been a checkpoint, and the schema of each.
    _folder: str | None
    _parts: list[pa.Schema]
    _rows: int

    def __init__(self, path: str, overwrite: bool) -> None:
        if codec_of(path):
            raise OptionError(f"cannot write {path}: Parquet is compressed already. Drop the last suffix.")
        super().__init__(path, "text", overwrite)
        self.encoder = ArrowEncoder()
        self._begin()

    def check(self) -> None:
        if not self._holds_parts():
            super().check()
        elif not (self._overwrite or _is_unfinished(self._path)):
            raise self._exists()

    def open(self) -> None:
        self.check()
        self._begin()
        self._open_spool()

    def take(self, payload: bytes) -> None:
        table = from_stream(payload)
        self._widen(table.schema)
        self._rows += len(table)
        with self._explaining():
            self._spool.write(payload)
        self._sizes.append(len(payload))

    def close(self) -> None:
        if self._folder is None:
            super().open()
            with self._explaining():
                self._write(self._spooled(), self._file)
            super().close()
        else:
            self._publish(even_if_empty=not self._parts)
            with self._explaining():
                self._take_name(self._folder)
                os.unlink(os.path.join(self._path, UNFINISHED))
        self.suspend()

    def save(self) -> dict[str, Any]:
        self._publish(even_if_empty=False)
        return {"path": self._path, "folder": self._folder, "parts": len(self._parts), "rows": self._rows}

    def resume(self, saved: dict[str, Any]) -> None:
        self._require_same_path(saved)
        self._begin()
        self._rows = saved["rows"]
        self._folder = saved["folder"] if os.path.isdir(saved["folder"]) else self._path
        kept = [self._part(number) for number in range(saved["parts"])]
        if not os.path.isdir(self._folder) or not all(map(os.path.isfile, kept)):
            raise self._gone()
        if sum(pq.read_metadata(part).num_rows for part in kept) != self._rows:
            raise self._gone()
        with self._explaining():
            for name in filter(_OUR_FILES.fullmatch, os.listdir(self._folder)):
                if (path := os.path.join(self._folder, name)) not in kept and name != UNFINISHED:
                    os.unlink(path)
            _mark_unfinished(self._folder)
            self._parts = list(map(pq.read_schema, kept))
        for schema in self._parts:
            self._widen(schema)
        self._open_spool()

    def show(self) -> None:
        """Each checkpoint has published its part already."""

    def suspend(self) -> None:
        super().suspend()
        with contextlib.suppress(OSError):
            self._spool.close()

    def abort(self) -> None:
        super().abort()
        if self._folder and _is_unfinished(self._folder):
            shutil.rmtree(self._folder, ignore_errors=True)

    def _begin(self) -> None:
        self._schema = pa.schema([])
        self._folder, self._parts, self._rows = None, [], 0
        self._sizes: list[int] = []

    def _open_spool(self) -> None:
        # Beside the output, because the usual place for temporary files may be memory.
        folder = None if self._is_stream() else os.path.dirname(self._path)
        with self._explaining():
            self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def _is_stream(self) -> bool:
        return super()._is_stream() and not os.path.isdir(self._path)

    def _holds_parts(self) -> bool:
        """Any other folder is not ours to replace."""
        names = os.listdir(self._path) if self._path != "-" and os.path.isdir(self._path) else []
        return bool(names) and all(map(_OUR_FILES.fullmatch, names))

    def _part(self, number: int) -> str:
        assert self._folder
        return os.path.join(self._folder, f"part-{number:06}.parquet")

    def _widen(self, schema: pa.Schema) -> None:
        if schema != self._schema:
            try:
                self._schema = pa.unify_schemas([self._schema, schema], promote_options="permissive")
            except _ARROW_ERRORS as error:
                raise OutputError(
                    f"cannot write {self._name}: a column of Parquet has one type. {error}"
                ) from None

    def _publish(self, *, even_if_empty: bool) -> None:
        with self._explaining():
            if self._folder is None:
                self._folder = self._make_folder()
            # Readers of a folder take one part's schema for that of all.
            for number, schema in enumerate(self._parts):
                if schema != self._schema:
                    with pq.ParquetFile(self._part(number)) as part:
                        groups = (
                            part.read_row_group(n, use_threads=False) for n in range(part.num_row_groups)
                        )
                        self._write_part(number, groups)
            if self._sizes or even_if_empty:
                self._write_part(len(self._parts), self._spooled())
                self._spool.seek(0)
                self._spool.truncate()
                self._sizes = []

    def _make_folder(self) -> str:
        """The output itself, unless an earlier one must stay as it is until this job has finished."""
        self._path = os.path.realpath(self._path)
        folder = f"{self._path}.partial"
        shutil.rmtree(folder, ignore_errors=True)
        os.mkdir(folder)
        _mark_unfinished(folder)
        if os.path.exists(self._path) and not _is_unfinished(self._path):
            return folder
        self._take_name(folder)
        return self._path

    def _write_part(self, number: int, tables: Iterable[pa.Table]) -> None:
        assert self._folder
        with open(os.path.join(self._folder, "_next"), "wb") as file:
            self._write(tables, file)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self._part(number))
        self._parts[number : number + 1] = [self._schema]

    def _take_name(self, finished: str) -> None:
        """Neither a file nor a folder can be renamed over a folder, or a folder over a file."""
        if finished == self._path:
            return
        self.check()
        if os.path.isdir(self._path):
            shutil.rmtree(self._path)
        elif os.path.isdir(finished) and os.path.exists(self._path):
            os.unlink(self._path)
        os.replace(finished, self._path)

    def _spooled(self) -> Iterator[pa.Table]:
        self._spool.seek(0)
        return (from_stream(self._spool.read(size)) for size in self._sizes)

    def _write(self, tables: Iterable[pa.Table], file: BinaryIO) -> None:
        group: list[pa.Table] = []
        rows = size = 0
        try:
            with pq.ParquetWriter(file, self._schema) as writer:
                for table in tables:
                    group.append(self._conformed(table))
                    rows, size = rows + len(table), size + table.nbytes
                    if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
                        writer.write_table(pa.concat_tables(group).combine_chunks())
                        group, rows, size = [], 0, 0
                if rows:
                    writer.write_table(pa.concat_tables(group).combine_chunks())
        except pa.ArrowException as error:
            raise OutputError(f"cannot write {self._name}: {error}") from None

    def _conformed(self, table: pa.Table) -> pa.Table:
        if table.schema == self._schema:
            return table
        own = dict(zip(table.column_names, table.columns, strict=True))
        columns = []
        for field in self._schema:
            try:
                columns.append(own.get(field.name, pa.nulls(len(table))).cast(field.type))
            except pa.ArrowException as error:
                raise OutputError(
                    f"cannot write {field.name!r} to {self._name} as {field.type}: {error}"
                ) from None
        return pa.table(columns, schema=self._schema)


def _array(label: str, column: Column) -> pa.Array:
    if not isinstance(column, list):
        # What type a column has is for its values to say, as it is when they come as records.
        return pa.nulls(len(column)) if column.null_count == len(column) else column
    examples = dict(zip(map(type, column), column, strict=True))
    try:
        if any(kinds <= examples.keys() for kinds in _NOT_TOGETHER):
            raise TypeError("they are of different types")
        return pa.array(column)
    except _ARROW_ERRORS as error:
        raise OutputError(
            f"cannot write {label!r}: a column of Parquet has one type, and none fits values such as "
            f"{brief(list(examples.values()))} ({error}). Convert them, or drop the label."
        ) from None


def _is_unfinished(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, UNFINISHED))


def _mark_unfinished(folder: str) -> None:
    with open(os.path.join(folder, UNFINISHED), "wb"):
        pass
