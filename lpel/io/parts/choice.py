"""Puts a folder's sink together from its place and its format."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from lpel.errors import OptionError
from lpel.io.compression import codec_of
from lpel.io.file_sink import FileSink
from lpel.io.names import Format
from lpel.io.parts.folder import Folder
from lpel.io.parts.formats import PartFormat, TextParts
from lpel.io.parts.local_folder import LocalFolder
from lpel.io.parts.sink import FolderSink
from snet.model import units

if TYPE_CHECKING:
    from lpel.io.objects.path import ObjectPath

_SHORTEST_ROLL, _LONGEST_ROLL = 0.001, 366 * 86_400


def folder_sink(
    place: str | ObjectPath,
    overwrite: bool,
    format: Format,
    file: FileSink,
    partition_by: tuple[str, ...],
    roll: units.Duration | None,
) -> FolderSink:
    """`file` is the sink that would write one file there."""
    folder: Folder
    if isinstance(place, str):
        folder = LocalFolder(place, overwrite)
    else:
        from lpel.io.objects.folder import StoredFolder

        folder = StoredFolder(place, overwrite)
    parts: PartFormat
    if format == "parquet":
        from lpel.io.parquet.parts import ParquetParts

        parts = ParquetParts(folder.name, partition_by)
    else:
        compression = os.path.splitext(folder.name)[1] * bool(codec_of(folder.name))
        parts = TextParts((".txt" if format == "text" else f".{format}") + compression, partition_by, file)
    return FolderSink(folder, parts, None if roll is None else _seconds(roll))


def _seconds(roll: units.Duration) -> float:
    try:
        seconds = units.seconds(roll, "roll")
    except (TypeError, ValueError) as error:
        raise OptionError(str(error)) from None
    if not _SHORTEST_ROLL <= seconds <= _LONGEST_ROLL:
        raise OptionError(f"roll must be between a millisecond and a year, not {roll!r}")
    return seconds
