"""Writes rows under one header, though batches differ in their labels."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import msgspec

from lpel.errors import OutputError
from lpel.io.delimited.encoding import CsvEncoder, Rows
from lpel.io.delimited.rows import Dialect
from lpel.io.file_sink import FileSink, Opener
from snet.model.warning import warn

_REWRITTEN_AT_ONCE = 4096
# The label that a window gains when its job is stopped, which is no reason to fail that job.
_CUT_SHORT = "partial"


class CsvSink(FileSink):
    """The columns are the labels in the order in which they first came.

    Rows that were written before a label came are short, so the file is then written once more at the end.
    """

    alteration = (
        "{n:,} cell{s} that a spreadsheet would run as a formula got a leading apostrophe. "
        "raw_formulas=True or --raw-formulas leaves them as they are."
    )

    def __init__(self, path: str, overwrite: bool, encoder: CsvEncoder) -> None:
        super().__init__(path, "text", overwrite)
        self.encoder = self._encoder = encoder
        self._begin({})

    @property
    def opener(self) -> Opener | None:
        return _opened if self._can_seek else None

    def fits(self, head: bytes) -> bool:
        rows = msgspec.msgpack.decode(head, type=Rows)
        return bool(self._rows and rows.count) and rows.labels == self._labels

    def open(self) -> None:
        super().open()
        self._begin({})

    def take(self, payload: bytes) -> None:
        rows = msgspec.msgpack.decode(payload, type=Rows)
        if not rows.count:
            return
        if not self._rows:
            self._write_header(rows.labels if self._partial else rows.labels[: rows.first_width])
        data: bytes | memoryview = rows.data
        if rows.labels != self._labels:
            self._add_labels(rows.labels)
            data = self._rearranged(rows)
        self._append(data)
        self._rows += rows.count
        self.altered += rows.marked

    def close(self) -> None:
        if not self._rows and self._encoder.labels:
            self._write_header(self._encoder.labels)
        if self._partial and len(self._labels) > self._header_width:
            self._close_widened(self._partial)
        else:
            super().close()
        self.altered += self._encoder.header(self._labels)[1]

    def save(self) -> dict[str, Any]:
        return super().save() | {"labels": self._labels, "header": self._header_width, "rows": self._rows}

    def resume(self, saved: dict[str, Any]) -> None:
        self._begin(saved)
        super().resume(saved)

    def _note_head(self, head: bytes) -> None:
        rows = msgspec.msgpack.decode(head, type=Rows)
        self._rows += rows.count
        self.altered += rows.marked

    def _begin(self, saved: dict[str, Any]) -> None:
        self._labels: list[str] = saved.get("labels", [])
        self._header_width: int = saved.get("header", 0)
        self._rows: int = saved.get("rows", 0)

    def _is_finished(self, size: int) -> bool:
        if self._rows and len(self._labels) == self._header_width:
            return super()._is_finished(size)
        with contextlib.suppress(Exception), open(self._path, "rb") as file:
            widths = list(map(len, self._parsed(file)))
            return not self._rows or widths == [len(self._labels)] * (self._rows + 1)
        return False

    def _write_header(self, labels: list[str]) -> None:
        self._labels, self._header_width = labels, len(labels)
        self._append(self._encoder.header(labels)[0])

    def _add_labels(self, labels: list[str]) -> None:
        if self._is_stream() and _CUT_SHORT in labels and _CUT_SHORT not in self._labels:
            labels = [label for label in labels if label != _CUT_SHORT]
            warn(f"{self._name} has no column {_CUT_SHORT!r} to mark the windows that were cut short")
        widened = list(dict.fromkeys(self._labels + labels))
        if len(widened) > len(self._labels) and self._is_stream():
            raise OutputError(
                f"cannot write {widened[len(self._labels)]!r} to {self._name}: the header has gone out with "
                "the labels of the first record. Name all the columns with columns= or --columns, "
                "or write to a file."
            )
        self._labels = widened

    def _rearranged(self, rows: Rows) -> bytes:
        own = {label: index for index, label in enumerate(rows.labels)}
        places = [own.get(label) for label in self._labels]
        cells = (
            ["" if at is None else row[at] for at in places] for row in self._parsed(io.BytesIO(rows.data))
        )
        return self._encoder.rows(cells, len(places))

    def _close_widened(self, narrow: str) -> None:
        """The narrow file stays until the wide one has its name, because a checkpoint may refer to it."""
        width = len(self._labels)
        self._file.close()
        claim, self._claim = self._claim, None
        try:
            with self._explaining(), open(narrow, "rb") as file:
                self._open_partial(narrow.removesuffix(".partial") + ".wide.partial")
                self._write_header(self._labels)
                rows = (row + [""] * (width - len(row)) for row in islice(self._parsed(file), 1, None))
                while some := list(islice(rows, _REWRITTEN_AT_ONCE)):
                    self._append(self._encoder.rows(some, width))
            super().close()
        except BaseException:
            if self._partial != narrow:
                self.abort()
                self._partial = narrow
            raise
        finally:
            self._claim = claim
        os.unlink(narrow)
        self._forget_partial()

    def _parsed(self, file: BinaryIO) -> Iterator[list[str]]:
        stream = self._codec.open(file) if self._codec else file
        return Dialect(self._encoder.delimiter).parse(io.TextIOWrapper(stream, "utf-8", newline=""))


def _opened(payload: bytes) -> tuple[bytes, memoryview]:
    rows = msgspec.msgpack.decode(payload, type=Rows)
    body, rows.data = rows.data, memoryview(b"")
    return msgspec.msgpack.encode(rows), body
