"""Chooses the sink for a file or standard output."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from lpel.connectors.choice import connector_sink
from lpel.errors import OptionError
from lpel.io.compression import codec_of
from lpel.io.delimited.encoding import CsvEncoder
from lpel.io.delimited.layout import require_delimiter
from lpel.io.delimited.sink import CsvSink
from lpel.io.file_sink import FileSink
from lpel.io.names import DELIMITERS, format_of
from lpel.io.sink import Sink

__all__ = ["FileSink", "write"]


def write(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    overwrite: bool = False,
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    raw_formulas: bool = False,
    **settings: Any,
) -> Sink:
    """A sink that writes a file; "-" is standard output. The file gets its name when the job has finished.

    The suffix tells the format unless `format` does: CSV, TSV, Parquet, S-Net's XML, or for `.txt` and
    `.log` each record's "line". Any other file is JSON Lines. `.gz`, `.bz2`, `.xz` and `.zst` compress.

    Video and the URLs of brokers take the `settings` in docs/connectors.md.

    The rest is for CSV and TSV. `columns` names the labels to write, in order. Text that a spreadsheet
    would run as a formula gets a leading apostrophe, unless `raw_formulas`.
    """
    path = os.fspath(path)
    is_plain = columns is None and delimiter is None and not raw_formulas
    if sink := connector_sink(path, format, overwrite, settings, plain=is_plain):
        return sink
    chosen = format_of(path, format, "jsonl")
    if chosen in DELIMITERS:
        delimiter = DELIMITERS[chosen] if delimiter is None else delimiter
        require_delimiter(delimiter)
        if columns is not None and (isinstance(columns, str) or not 0 < len(columns) == len(set(columns))):
            raise OptionError(f"columns= is a list of different labels, not {columns!r}")
        labels = None if columns is None else list(columns)
        return CsvSink(path, overwrite, CsvEncoder(delimiter, codec_of(path), labels, not raw_formulas))
    if columns is not None or delimiter is not None or raw_formulas:
        raise OptionError(f"columns, delimiter and raw_formulas are for CSV and TSV; {path} is {chosen}")
    if chosen == "parquet":
        from lpel.io.parquet_writing import ParquetSink

        return ParquetSink(path, overwrite)
    return FileSink(path, chosen, overwrite)
