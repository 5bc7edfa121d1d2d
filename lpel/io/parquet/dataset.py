"""The Parquet files of one source, with the labels that their partition folders stand for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

from lpel.io.parquet.conversion import ARROW_ERRORS, conformed
from lpel.io.parquet.nesting import storage_of
from lpel.io.parquet.splitting import ParquetSplitter
from lpel.io.parquet.survey import Columns, ColumnType
from lpel.io.parquet.values import column_of
from lpel.io.splits import Splitting
from snet.columns.table import values_of


class Dataset:
    def __init__(self, files: Iterable[tuple[str, BinaryIO]]) -> None:
        self._columns = Columns(files)
        self._in_folders = self._columns.in_folders

    def splitter(self, file: BinaryIO, name: str, splitting: Splitting) -> ParquetSplitter:
        return ParquetSplitter(file, name, self._columns, splitting)

    def column_types(self, folder_labels: Iterable[str]) -> dict[str, ColumnType]:
        known = (
            label for label in folder_labels if label in self._in_folders and label not in self._columns.types
        )
        return self._columns.types | {label: ColumnType(self._in_folders[label]) for label in known}

    def folder_readers(self) -> dict[str, Callable[[str], Any]]:
        """For the labels whose type the files have kept."""
        readers: dict[str, Callable[[str], Any]] = {}
        for label, field in self._in_folders.items():
            with contextlib.suppress(*ARROW_ERRORS):
                conformed(pa.array([None], pa.string()), storage_of(field.type))
                readers[label] = partial(_value, field)
        return readers


def _value(field: pa.Field, text: str) -> Any:
    array = conformed(pa.array([text]), storage_of(field.type))
    return values_of(column_of(array, field))[0]
