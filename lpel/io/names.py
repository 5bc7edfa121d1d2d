"""What the name of a file says about its format, and which files a name stands for."""

from __future__ import annotations

import glob
import os
import re
from typing import Literal, get_args

from lpel.errors import InputError, OptionError
from lpel.io.compression import codec_of

Format = Literal["text", "jsonl", "csv", "tsv", "parquet", "xml"]
FORMATS: tuple[Format, ...] = get_args(Format)
DELIMITERS: dict[Format, str] = {"csv": ",", "tsv": "\t"}

_SUFFIXES: dict[str, Format] = {
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".xml": "xml", ".txt": "text", ".log": "text",
    ".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".parquet": "parquet", ".pq": "parquet",
}  # fmt: skip
# Taking these for lines of text would give wrong results without a word.
_UNSUPPORTED = {".xlsx", ".xls", ".ods", ".zip", ".tar", ".tgz", ".7z", ".lz4", ".avro", ".orc", ".feather"}


def format_of(path: str, asked: str | None, default: Format) -> Format:
    if asked is not None:
        for known in FORMATS:
            if asked == known:
                return known
        raise OptionError(f"unknown format {asked!r}. Choose one of {', '.join(FORMATS)}.")
    suffix = os.path.splitext(os.path.splitext(path)[0] if codec_of(path) else path)[1].lower()
    if suffix in _UNSUPPORTED:
        raise OptionError(
            f"{path}: {suffix} files are not supported. The formats are {', '.join(FORMATS)}; "
            "name one to use it whatever the file is called."
        )
    return _SUFFIXES.get(suffix, default)


def files_of(path: str) -> list[str]:
    """The file itself, those in a folder, or those that match a pattern, with part-2 before part-10."""
    if os.path.isdir(path):
        found = [file for file in _matching(os.path.join(glob.escape(path), "**")) if _is_data(file, path)]
        if not found:
            raise InputError(f"cannot read {path}: the folder holds no files")
    elif os.path.lexists(path) or not glob.has_magic(path):
        return [path]
    elif not (found := _matching(path)):
        raise InputError(f"cannot read {path}: no file matches")
    return sorted(found, key=_natural)


def _matching(pattern: str) -> list[str]:
    """An output that is still being written is never input."""
    found = glob.glob(pattern, recursive=True)
    return [path for path in found if os.path.isfile(path) and not re.search(r"\.partial(/|$)", path)]


def _is_data(file: str, folder: str) -> bool:
    """Writers of datasets mark their own files, such as _SUCCESS, with an underscore."""
    return not any(part.startswith("_") for part in os.path.relpath(file, folder).split(os.sep))


def _natural(path: str) -> tuple[list[str | int], str]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", path))], path
