"""One Parquet file as a sink. Its records wait in a temporary file until the types are known."""

from __future__ import annotations

import contextlib
import os
import tempfile
from array import array
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lpel.errors import OptionError
from lpel.io.compression import codec_of
from lpel.io.file_sink import FileSink
from lpel.io.parquet.encoding import ArrowEncoder
from lpel.io.parquet.joining import JoinedParts, join
from lpel.io.parquet.parts import ParquetParts
from lpel.io.parquet.reading import from_stream
from lpel.io.parquet.result_types import ResultTypes
from lpel.io.parquet.writing import write_results
from lpel.io.partial import replace_whole
from lpel.io.parts.sink import FolderSink
from lpel.io.source import Source


class ParquetSink(FileSink):
    def __init__(self, path: str, overwrite: bool) -> None:
        if codec_of(path):
            raise OptionError(f"cannot write {path}: Parquet is compressed already. Drop the last suffix.")
        super().__init__(path, "text", overwrite)
        self._given: Mapping[str, Any] = {}
        self.encoder = ArrowEncoder(())

    @property
    def can_resume(self) -> bool:
        return False

    def expect(self, source: Source) -> None:
        self._given = source.column_types()
        self.encoder = ArrowEncoder((), ResultTypes(self._given, self._name).guides)

    def by_cores(self) -> FolderSink | None:
        if not self._can_seek:
            return None
        parts = JoinedParts(self._name, self._path, self.check, self._join)
        return FolderSink(parts, ParquetParts(self._name, (), self._given), None)

    def check(self) -> None:
        """It may replace the folder that a run with checkpoints has written in its place."""
        if self.with_checkpoints and not self._is_redirected and _has_files(self._path):
            self.with_checkpoints.check()
        else:
            super().check()

    def open(self) -> None:
        self.check()
        self._types, self._sizes = ResultTypes(self._given, self._name), array("q")
        # Beside the output, because the usual place for temporary files may be memory.
        folder = None if self._is_stream() else os.path.dirname(self._path)
        with self._explaining():
            self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def take(self, payload: bytes) -> None:
        if len(table := from_stream(payload)):
            self._types.note(table)
            self._sizes.append(len(payload))
            with self._explaining():
                self._spool.write(payload)

    def close(self) -> None:
        super().open()
        with self._explaining():
            self._spool.seek(0)
            write_results(self._file, map(from_stream, map(self._spool.read, self._sizes)), self._types, ())
        super().close()
        self.suspend()

    def suspend(self) -> None:
        super().suspend()
        with contextlib.suppress(OSError, AttributeError):
            self._spool.close()

    def _join(self, parts: list[Path]) -> None:
        try:
            super().open()
            with self._explaining():
                join(parts, self._file)
            super().close()
        except BaseException:
            self.abort()
            raise

    def _is_stream(self) -> bool:
        return super()._is_stream() and not os.path.isdir(self._path)

    def _take_name(self, finished: str) -> None:
        self.check()
        replace_whole(finished, self._path)


def _has_files(path: str) -> bool:
    return os.path.isdir(path) and bool(os.listdir(path))
