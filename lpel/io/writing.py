"""Files and standard output as sinks."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

from lpel.errors import OutputError
from lpel.io.formats import Format, encode_jsonl, encode_text, format_of
from lpel.io.sink import Sink
from snet import Record

_STANDARD_OUTPUT = 1


def write(path: str | os.PathLike[str], *, format: str | None = None, overwrite: bool = False) -> Sink:
    """A sink that writes a file; "-" is standard output.

    `.txt` and `.log` take each record's "line", `.xml` takes S-Net's records, and any other file is JSON
    Lines. `format` overrides the suffix. The file gets its name only when the job has finished.
    """
    return FileSink(os.fspath(path), format_of(os.fspath(path), format, "jsonl"), overwrite)


class FileSink(Sink):
    _file: BinaryIO

    def __init__(self, path: str, format: Format, overwrite: bool) -> None:
        self._name = "standard output" if path == "-" else path
        self._path = path if path == "-" else os.path.abspath(path)
        self._overwrite = overwrite
        self._partial: str | None = None
        self._is_durable = False
        self._ending = b""
        if format == "xml":
            from lpel.io.xml_records import TERMINATE, encode_records

            self.encoder, self._ending = encode_records, TERMINATE
        else:
            self.encoder = encode_text if format == "text" else encode_jsonl

    @property
    def can_resume(self) -> bool:
        return not self._is_stream()

    def open(self) -> None:
        self.check()
        with self._explaining():
            if self._path == "-":
                sys.stdout.flush()
                self._file = open(_STANDARD_OUTPUT, "wb", closefd=False)  # noqa: SIM115
            elif self._is_stream():
                self._file = open(self._path, "wb")  # noqa: SIM115
            else:
                self._path = os.path.realpath(self._path)
                self._partial = f"{self._path}.{secrets.token_hex(4)}.partial"
                self._file = open(self._partial, "xb")  # noqa: SIM115
                if os.path.exists(self._path):
                    shutil.copymode(self._path, self._partial)

    def write(self, records: list[Record]) -> None:
        assert self.encoder
        self.take(self.encoder(records))

    def take(self, parcel: bytes) -> None:
        with self._explaining():
            self._file.write(parcel)
            self._file.flush()

    def close(self) -> None:
        self.take(self._ending)
        with self._explaining():
            if self._is_durable:
                os.fsync(self._file.fileno())
            self._file.close()
            if self._partial:
                self.check()
                os.replace(self._partial, self._path)

    def save(self) -> dict[str, Any]:
        self._is_durable = True
        with self._explaining():
            os.fsync(self._file.fileno())
        return {"path": self._path, "partial": self._partial, "size": self._file.tell()}

    def resume(self, saved: dict[str, Any]) -> None:
        self._path, partial, size = os.path.realpath(self._path), saved["partial"], saved["size"]
        if self._path != saved["path"]:
            raise OutputError(f"the checkpoint is of a job that wrote {saved['path']}, not {self._name}")
        if os.path.isfile(partial) and os.path.getsize(partial) >= size:
            self.check()
            self._partial = partial
        elif not (os.path.isfile(self._path) and os.path.getsize(self._path) == size + len(self._ending)):
            raise OutputError(f"cannot resume {self._name}: what the earlier run wrote is gone or changed")
        with self._explaining():
            self._file = open(self._partial or os.devnull, "r+b")  # noqa: SIM115
            if self._partial:
                self._file.truncate(size)
                self._file.seek(size)

    def suspend(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def abort(self) -> None:
        self.suspend()
        if self._partial:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._partial)

    def check(self) -> None:
        if self._path == "-":
            return
        if os.path.isdir(self._path):
            raise OutputError(f"cannot write {self._name}: it is a folder")
        if not os.path.isdir(os.path.dirname(self._path)):
            raise OutputError(f"cannot write {self._name}: its folder does not exist")
        if os.path.isfile(self._path) and not self._overwrite:
            raise OutputError(f"{self._name} exists. To replace it, pass overwrite=True or --overwrite.")

    def _is_stream(self) -> bool:
        """Standard output, a pipe or a device."""
        return self._path == "-" or (os.path.exists(self._path) and not os.path.isfile(self._path))

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(f"cannot write {self._name}: {error.strerror or error}") from error
