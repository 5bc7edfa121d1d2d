"""The files of a checkpoint folder. Each is private, and is a line with a checksum followed by its body."""

from __future__ import annotations

import io
import os
import re
import stat
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from lpel.client.checkpoints.saved import FORMAT

if TYPE_CHECKING:
    from lpel.io.objects.path import ObjectPath

_HEADER = re.compile(rb"ralpel (?:checkpoint|page) (\d+) (\w+)\n")


class Unfit(Exception):
    """Why a file must not be used."""


def _private(path: str | Path, flags: int) -> int:
    return os.open(path, flags, 0o600)


def write_file(path: Path | ObjectPath, kind: str, body: bytes) -> None:
    header = f"ralpel {kind} {FORMAT} {xxhash.xxh3_128_hexdigest(body)}\n".encode()
    if not isinstance(path, Path):
        path.write_bytes(header + body)
        return
    # One that is there already may be open to others.
    path.unlink(missing_ok=True)
    with open(path, "xb", opener=_private) as file:
        file.write(header)
        file.write(body)
        file.flush()
        os.fsync(file.fileno())


def read_file(path: Path | ObjectPath) -> tuple[int, bytes]:
    """Its format and its body."""
    with open(path, "rb") if isinstance(path, Path) else io.BytesIO(path.read_bytes()) as file:
        if isinstance(path, Path):
            _require_own(path, os.fstat(file.fileno()))
        header, body = _HEADER.fullmatch(file.readline(100)), file.read()
    if header and int(header[1]) > FORMAT:
        raise Unfit(f"it has format {int(header[1])}, from a newer release; this one reads {FORMAT}")
    if not header or header[2].decode() != xxhash.xxh3_128_hexdigest(body):
        raise Unfit(f"it is damaged in the file {path.name}")
    return int(header[1]), body


def _require_own(path: Path, status: os.stat_result) -> None:
    """State is pickled, so whoever can write it can run code as this user."""
    if os.name != "posix" or (status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH):
        return
    import tempfile

    # Some file systems show every file with one owner and mode.
    with tempfile.TemporaryFile(dir=path.parent) as probe:
        own = os.fstat(probe.fileno())
    if status.st_uid != own.st_uid or status.st_mode & ~own.st_mode & stat.S_IWOTH:
        raise Unfit(
            f"another user owns or may write the file {path.name}, and could run code through it "
            "(if you trust it, make it yours with chown and chmod)"
        )
