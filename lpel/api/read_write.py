"""`read` and `write`: the source or sink that a path or URL stands for."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from lpel.connectors.choice import connector_sink, connector_source
from lpel.errors import InputError, OptionError
from lpel.io.compression import codec_of
from lpel.io.delimited.cells import Kind
from lpel.io.delimited.encoding import CsvEncoder
from lpel.io.delimited.layout import CsvOptions, require_delimiter
from lpel.io.delimited.sink import CsvSink
from lpel.io.file_sink import FileSink
from lpel.io.file_source import STANDARD_INPUT, FileSource
from lpel.io.names import DELIMITERS, files_of, format_of
from lpel.io.sink import Sink
from lpel.io.source import Source


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    types: Mapping[str, Kind] | None = None,
    header: int | Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    quotes: bool = True,
    **settings: Any,
) -> Source:
    """The records of a file, or of the files in a folder or matching a pattern; "-" is standard input.

    The suffix tells the format unless `format` does: CSV, TSV, JSON Lines, Parquet or S-Net's XML. Any
    other file is text, which gives `{"line": ...}`. Compressed files are recognised.

    `follow=True` follows a growing log. That, video and the URLs of brokers take the `settings` in
    docs/connectors.md.

    The rest is for CSV and TSV, and is found out if not given. `types` maps labels to str, int, float, bool
    or a function of the cell's text. `header` is the number of its line, or the labels if there is none.
    """
    path = os.fspath(path)
    options = CsvOptions(delimiter, decimal, header, dict(types or {}), quotes)
    if source := connector_source(
        path, format, settings, plain=(options, encoding) == (CsvOptions(), "utf-8")
    ):
        return source
    files = [path] if path == STANDARD_INPUT else files_of(path)
    formats = {format_of(file, format, format_of(path, format, "text")): file for file in files}
    if len(formats) > 1:
        raise InputError(
            f"{path} holds files of several formats, such as {' and '.join(formats.values())}. "
            "Choose some with a pattern, or name the format."
        )
    [chosen] = formats
    if chosen not in DELIMITERS and options != CsvOptions():
        raise OptionError(
            f"types, header, delimiter, decimal and quotes are for CSV and TSV; {path} is {chosen}"
        )
    return FileSource(path, files, chosen, encoding, options)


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
