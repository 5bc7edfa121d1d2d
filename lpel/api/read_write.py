"""`read` and `write`: the source or sink that a path or URL stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lpel.connectors.choice import connector_sink, connector_source
from lpel.errors import InputError, OptionError
from lpel.io.compression import codec_of
from lpel.io.delimited.options import CsvOptions, Totals, require_delimiter
from lpel.io.file_sink import FileSink
from lpel.io.file_source import FileSource
from lpel.io.input_files import STANDARD_INPUT, InputFile, LocalFile
from lpel.io.json_sink import JsonSink
from lpel.io.names import DELIMITERS, files_of, format_of, is_object, output_format_of, without_options
from lpel.io.sink import Sink
from lpel.io.source import Source
from snet.model.units import Duration

if TYPE_CHECKING:
    from lpel.io.delimited.cells import Kind


def read(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    encoding: str = "utf-8",
    partitions: bool = True,
    types: Mapping[str, Kind] | None = None,
    header: int | Sequence[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    totals: Totals | None = None,
    quotes: bool = True,
    **settings: Any,
) -> Source:
    """A source of the records in a file, in several files, or at a URL.

    Compressed files are recognised. What is not said about a CSV or TSV file is found out from its first
    1,000 lines, and a file that can be read in two ways is refused with the option that settles it.

    :param path: A file, a folder, a pattern such as ``logs/**/*.csv``, ``-`` for standard input, a key,
        prefix or pattern that starts with ``s3://``, or the URL of a broker, database or camera.
    :param format: ``csv``, ``tsv``, ``jsonl`` (or ``json``), ``parquet``, ``xml`` or ``text``. By default the
        suffix tells, and any other file is text, which gives ``{"line": ...}``.
    :param encoding: That of a file of text, such as ``cp1252``.
    :param partitions: Whether a folder named like ``region=north`` gives that label to the records inside it.
    :param types: For the columns of CSV and TSV and for partition folders: ``str``, ``int``, ``float``,
        ``bool``, or a function of the text such as ``date.fromisoformat``.
    :param header: The number of the line that holds the labels, from 1, or the labels if no line does.
    :param delimiter: What parts the cells. By default, whichever of comma, semicolon, bar and tab fits.
    :param decimal: The decimal mark, ``.`` or ``,``. The other may then group thousands.
    :param totals: Whether to ``skip`` or ``keep`` rows that say ``Total``. By default they are malformed.
    :param quotes: Whether a cell that starts with a double quote is quoted.
    :param settings: ``follow=True`` follows a growing log, from its start or with ``start="latest"`` from its
        end. A database takes ``table``, or ``query`` with a list or dict of ``parameters``. Object storage
        takes ``endpoint``, ``region``, ``anonymous``, ``access_key``, ``secret_key`` and ``session_token``.
        Brokers and video have settings of their own.
    """
    path = os.fspath(path)
    options = CsvOptions(delimiter, decimal, header, dict(types or {}), quotes, totals)
    files: Sequence[InputFile]
    if is_object(path):
        from lpel.io.objects.listing import objects_of
        from lpel.io.objects.url import object_at

        stored = object_at(path, settings)
        files, prefix = objects_of(stored)
        path, root = str(stored), str(prefix)
    elif source := connector_source(path, format, encoding, settings, plain=options == CsvOptions()):
        return source
    else:
        files = list(map(LocalFile, [path] if path == STANDARD_INPUT else files_of(path)))
        root = path if os.path.isdir(path) else os.path.dirname(re.split(r"[*?[]", path)[0])
    formats = {format_of(file.name, format, format_of(path, format, "text")): file.name for file in files}
    if len(formats) > 1:
        raise InputError(
            f"{path} holds files of several formats, such as {' and '.join(formats.values())}. "
            "Choose some with a pattern, or name the format."
        )
    [chosen] = formats
    return FileSource(path, files, root, chosen, encoding, options, partitions)


def write(
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    overwrite: bool = False,
    parts: bool = False,
    roll: Duration | None = None,
    partition_by: str | Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    raw_formulas: bool = False,
    **settings: Any,
) -> Sink:
    """A sink that writes a file, a folder of parts, or to a URL.

    A file gets its name when the job has finished, so a failed job leaves an earlier one as it was.

    :param path: A file, ``-`` for standard output, ``s3://bucket/key``, or the URL of a broker or database.
        A last suffix ``.gz``, ``.bz2``, ``.xz`` or ``.zst`` compresses.
    :param format: ``csv``, ``tsv``, ``jsonl``, ``parquet``, ``xml``, or ``text`` for each record's ``line``.
        By default the suffix tells. A name without one gets JSON Lines, or Parquet if it is a folder.
    :param overwrite: Whether an existing output may be replaced.
    :param parts: Whether ``path`` is a folder of files like ``part-000000.parquet``, which cores write.
        In object storage, a last ``/`` says the same.
    :param roll: How long a record may wait until its part is committed, such as ``"30s"``. It implies
        ``parts``. By default parts appear at the job's end, or with checkpoints when they are full or a
        minute old.
    :param partition_by: One or more labels. ``path`` is then a folder of parts, with a folder such as
        ``region=north`` for each of their values.
    :param columns: For CSV and TSV, the labels to write, in order.
    :param delimiter: For CSV and TSV, what parts the cells.
    :param raw_formulas: For CSV and TSV, whether text that a spreadsheet would run as a formula is written as
        it is. By default it gets a leading apostrophe.
    :param settings: A database takes ``table``, and ``key``, one or more labels, to upsert instead of append.
        Object storage takes the same as in `read`. Brokers and video have settings of their own.
    """
    path = os.fspath(path)
    is_plain = columns is None and delimiter is None and not raw_formulas
    is_folder = parts or roll is not None or partition_by is not None
    stored = None
    if is_object(path):
        from lpel.io.objects.url import object_at

        stored = object_at(path, settings)
        is_folder |= without_options(path).endswith("/") or not stored.key
        path = str(stored)
    elif sink := connector_sink(path, format, overwrite, settings, plain=is_plain and not is_folder):
        return sink
    keys = _labels("partition_by", [partition_by] if isinstance(partition_by, str) else partition_by)
    path = path.rstrip("/") or path if is_folder else path
    chosen = output_format_of(path, format, "parquet" if is_folder else "jsonl")
    if chosen not in DELIMITERS and not is_plain:
        raise OptionError(f"columns, delimiter and raw_formulas are for CSV and TSV; {path} is {chosen}")
    labels = [label for label in _labels("columns", columns) if label not in keys] or None
    if delimiter is not None:
        require_delimiter(delimiter)
    file: FileSink
    if chosen == "parquet":
        from lpel.io.parquet.sink import ParquetSink

        file = ParquetSink(path, overwrite)
    elif chosen in DELIMITERS:
        from lpel.io.delimited.encoding import CsvEncoder
        from lpel.io.delimited.sink import CsvSink

        encoder = CsvEncoder(delimiter or DELIMITERS[chosen], codec_of(path), labels, not raw_formulas)
        file = CsvSink(path, overwrite, encoder)
    else:
        file = JsonSink(path, overwrite) if chosen == "jsonl" else FileSink(path, chosen, overwrite)
    if is_folder or (chosen == "parquet" and path != "-"):
        from lpel.io.parts.choice import folder_sink

        folder = folder_sink(stored or path, overwrite, chosen, file, keys, roll)
        if is_folder:
            return folder
        file.with_checkpoints = folder
    if stored is None:
        return file
    from lpel.io.objects.sink import ObjectSink

    return ObjectSink(stored, overwrite, file)


def _labels(option: str, given: Sequence[str] | None) -> tuple[str, ...]:
    if given is None:
        return ()
    is_list = isinstance(given, list | tuple) and all(isinstance(label, str) for label in given)
    if not (is_list and 0 < len(given) == len(set(given))):
        raise OptionError(f"{option}= is a list of different labels, not {given!r}")
    return tuple(given)
