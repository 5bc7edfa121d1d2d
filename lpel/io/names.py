"""What the name of a file says about its format, and which files a name stands for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from typing import Literal, get_args

from lpel.errors import InputError, OptionError
from lpel.io.compression import codec_of

Format = Literal["text", "jsonl", "csv", "tsv", "parquet", "xml"]
FORMATS: tuple[Format, ...] = get_args(Format)
DELIMITERS: dict[Format, str] = {"csv": ",", "tsv": "\t"}

# In a folder of parts: says that its job has not finished, and names its checkpoint.
UNFINISHED = "_UNFINISHED"
# Under a prefix of parts in object storage: holds what has not been committed.
STAGING = "_staging"
# There too: the list of the parts of whole commits, alone in a folder as Athena and Trino need it.
MANIFESTS = "_symlink_format_manifest"
MANIFEST = f"{MANIFESTS}/manifest"

_SUFFIXES: dict[str, Format] = {
    ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".xml": "xml", ".txt": "text", ".log": "text",
    ".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".parquet": "parquet", ".pq": "parquet",
}  # fmt: skip
# Taking these for lines of text would give wrong results without a word.
_UNSUPPORTED = {".xlsx", ".xls", ".ods", ".zip", ".tar", ".tgz", ".7z", ".lz4", ".avro", ".orc", ".feather"}
# But a partition's folder may have any value.
_PARTIAL = re.compile(r"\.partial$|\.[0-9a-f]{8}\.partial[/\\]|(^|[/\\])[^=/\\]*\.partial[/\\]")


def format_of(path: str, asked: str | None, default: Format) -> Format:
    if asked is not None:
        for known in FORMATS:
            if asked == known or (asked, known) == ("json", "jsonl"):
                return known
        raise OptionError(f"unknown format {asked!r}. Choose one of {', '.join(FORMATS)}.")
    if (suffix := suffix_of(path)) in _UNSUPPORTED:
        raise _unsupported(path, suffix)
    return _SUFFIXES.get(suffix, default)


def output_format_of(path: str, asked: str | None, default: Format) -> Format:
    """A file must not get a name that promises other contents, so only one without a suffix has a default."""
    if asked is None and (suffix := suffix_of(path)) and suffix not in _SUFFIXES:
        raise _unsupported(path, suffix)
    return format_of(path, asked, default)


def suffix_of(path: str) -> str:
    """Without that of its compression."""
    return os.path.splitext(os.path.splitext(path)[0] if codec_of(path) else path)[1].lower()


def _unsupported(path: str, suffix: str) -> OptionError:
    return OptionError(
        f"{path}: {suffix} files are not supported. The formats are {', '.join(FORMATS)}; name one with "
        "format=, --input-format or --output-format to use it whatever the file is called."
    )


def files_of(path: str) -> list[str]:
    """The file itself, those in a folder, or those that match a pattern, with part-2 before part-10."""
    if os.path.isdir(path):
        found = [
            file
            for file in _matching(os.path.join(glob.escape(path), "**"))
            if is_data(os.path.relpath(file, path))
        ]
        if not found:
            raise InputError(f"cannot read {path}: the folder holds no files")
    elif os.path.lexists(path) or not glob.has_magic(path):
        return [path]
    elif not (found := _matching(path)):
        raise InputError(f"cannot read {path}: no file matches")
    return in_natural_order(found)


def is_object(path: str) -> bool:
    return path[:5].lower() == "s3://"


def without_options(path: str) -> str:
    """In a URL, they start at a question mark that a name and ``=`` follow. Any other is of a pattern."""
    return re.split(r"\?\w+=", path)[0] if is_object(path) else path


def in_natural_order(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=_natural)


def is_partial(path: str) -> bool:
    """An output that is still being written is never input."""
    return bool(_PARTIAL.search(path))


def _matching(pattern: str) -> list[str]:
    found = glob.glob(pattern, recursive=True)
    return [path for path in found if os.path.isfile(path) and not is_partial(path)]


def is_data(relative: str) -> bool:
    """Writers of datasets mark their own files, such as _SUCCESS, with an underscore."""
    *folders, name = relative.replace(os.sep, "/").split("/")
    return not (name.startswith("_") or any(part.startswith("_") and "=" not in part for part in folders))


def _natural(path: str) -> tuple[list[str | int], str]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", path))], path
