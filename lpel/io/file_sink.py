"""Writes the bytes that the cores have encoded, under another name until the job has finished."""

from __future__ import annotations

import contextlib
import copy
import functools
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from lpel.errors import OutputError
from lpel.io.compression import Compressing, codec_of
from lpel.io.formats import encode_text
from lpel.io.names import Format
from lpel.io.partial import Partial, remove
from lpel.io.sink import Sink, TableEncoder
from lpel.io.source import Source
from snet import Record

if TYPE_CHECKING:
    from lpel.io.parts.sink import FolderSink

_STANDARD_OUTPUT = 1

# Cuts a payload into a small head, which the sink has to see, and the body that goes into the file.
Opener = Callable[[bytes], tuple[bytes, memoryview]]


class FileSink(Sink):
    # What the summary says if `altered` values could not be written as they were.
    alteration = ""
    # So many bytes at the end of each payload say how many those are. The rest is written as it is.
    trailer_bytes = 0

    def __init__(self, path: str, format: Format, overwrite: bool) -> None:
        self._name = "standard output" if path == "-" else path
        self._path = path if path == "-" else os.path.abspath(path)
        self.is_standard_stream = path == "-"
        self._overwrite = overwrite
        self._codec = codec_of(path)
        self._file: BinaryIO = io.BytesIO()
        self._partial: str | None = None
        self._claim: Partial | None = None
        self._checkpoint: str | None = None
        self._is_durable = self._is_redirected = False
        self.altered = 0
        # What was resumed from, if the earlier run had already given the file its name.
        self._finished: dict[str, Any] | None = None
        # The size and time of the file that `show` has left, which is this job's to replace.
        self._shown: list[int] | None = None
        self._ending = b""
        if format == "xml":
            from lpel.io.xml_records import TERMINATE, encode_records

            self.encoder, self._ending = encode_records, TERMINATE
        else:
            self.encoder = encode_text
        if self._codec:
            # Even an empty file has one piece then, without which it would not be valid.
            self.encoder, self._ending = (
                Compressing(self.encoder, self._codec),
                self._codec.compress(self._ending),
            )

    @property
    def can_resume(self) -> bool:
        # Of a folder, `check` and `resume` say more.
        return not self._is_stream() or os.path.isdir(self._path)

    @property
    def can_start_over(self) -> bool:
        return not self._is_stream()

    @property
    def is_provisional(self) -> bool:
        return self.can_resume or not self._is_stream()

    @property
    def place(self) -> str | None:
        """What no other sink of the job may write, whatever name it knows it by."""
        if self.is_standard_stream:
            return self._name
        return None if self._path == os.devnull else os.path.realpath(self._path)

    @property
    def awaits_name(self) -> bool:
        return self._partial is not None

    @property
    def name(self) -> str:
        return self._name

    @property
    def opener(self) -> Opener | None:
        """None unless others can write the bodies of its payloads, at the places that `reserve` gives."""
        is_plain = type(self).take is FileSink.take and type(self).close is FileSink.close
        return functools.partial(_opened, self.trailer_bytes) if is_plain and self._can_seek else None

    def by_cores(self) -> FolderSink | None:
        """If it has no `opener`: a sink that has the cores write the same file. Called after `expect`."""
        return None

    def expect(self, source: Source) -> None:
        if isinstance(self.encoder, TableEncoder) and (given := source.column_types()):
            from lpel.io.narrow_floats import with_narrow_floats

            self.encoder = with_narrow_floats(self.encoder, given)

    def use_folder(self, folder: Path) -> None:
        self.use_checkpoint(os.path.realpath(folder.parent))

    def use_checkpoint(self, name: str) -> None:
        """It needs no folder, but notes beside its unfinished files which checkpoint needs them."""
        self._checkpoint = name

    def redirect(self, path: str) -> None:
        """Write this file instead, in a folder that something else clears up."""
        self._path, self._is_redirected, self._overwrite = path, True, True

    def open(self) -> None:
        self.check()
        self.altered = 0
        with self._explaining():
            if self._path == "-":
                sys.stdout.flush()
                self._file = open(_STANDARD_OUTPUT, "wb", closefd=False)  # noqa: SIM115
            elif self._is_redirected:
                self._open_partial(f"{self._path}.partial")
            elif self._is_stream():
                self._file = open(self._path, "wb")  # noqa: SIM115
            else:
                self._path = os.path.realpath(self._path)
                self._claim = Partial.beside(self._path, self._checkpoint)
                self._open_partial(self._claim.path)

    def write(self, records: list[Record]) -> None:
        assert self.encoder
        if records:
            self.take(self.encoder(records))

    def take(self, payload: bytes) -> None:
        head, body = _opened(self.trailer_bytes, payload)
        self._append(body)
        self._note_head(head)

    def fits(self, head: bytes) -> bool:
        """Whether the body that goes with it can be written as it is."""
        return True

    def reserve(self, head: bytes, size: int) -> tuple[str, tuple[int, int], int]:
        """Leave a gap. Gives the path, device and inode of the unfinished file, and where the gap starts."""
        assert self._partial
        self._note_head(head)
        with self._explaining():
            status = os.fstat(self._file.fileno())
            return self._partial, (status.st_dev, status.st_ino), self._file.seek(size, os.SEEK_CUR) - size

    def close(self) -> None:
        self._append(self._ending)
        with self._explaining():
            if self._is_durable:
                os.fsync(self._file.fileno())
            self._file.close()
            if self._partial:
                if os.path.isfile(self._path):
                    import shutil

                    shutil.copymode(self._path, self._partial)
                self._take_name(self._partial)
        self._forget_partial()

    def warnings(self) -> list[str]:
        plural = "s" * (self.altered > 1)
        return [f"{self._name}: " + self.alteration.format(n=self.altered, s=plural)] if self.altered else []

    def save(self) -> dict[str, Any]:
        if self._finished:
            return self._finished
        self._become_durable()
        with self._explaining():
            os.fsync(self._file.fileno())
        return {
            "path": self._path,
            "partial": self._partial,
            "size": self._file.tell(),
            "shown": self._shown,
            "altered": self.altered,
        }

    def resume(self, saved: dict[str, Any]) -> None:
        self._require_same_path(saved)
        self._require_one_file(saved)
        partial, size, self._shown = saved["partial"], saved["size"], saved.get("shown")
        self.altered = saved.get("altered", saved.get("marked", 0))
        if os.path.isfile(partial) and os.path.getsize(partial) >= size:
            self.check()
            self._partial = partial
            with self._explaining():
                self._claim = Partial(partial, self._checkpoint)
                self._claim.remove_variants()
                self._become_durable()
                self._file = open(partial, "r+b")  # noqa: SIM115
                self._file.truncate(size)
                self._file.seek(size)
        elif not self._shown and os.path.isfile(self._path) and self._is_finished(size):
            self._finished = saved
        else:
            raise self._gone()

    def show(self) -> None:
        """Finishes a copy, because finishing may rewrite the file from which the next run goes on."""
        assert self._partial
        twin = copy.copy(self)
        twin._claim = None
        try:
            with self._explaining(), open(self._partial, "rb") as written:
                twin._open_partial(self._partial.removesuffix(".partial") + ".copy.partial")
                import shutil

                shutil.copyfileobj(written, twin._file)
            twin.close()
        finally:
            if twin._partial != self._partial:
                twin.abort()
        self._shown = self._stamp()

    def suspend(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        if self._claim:
            self._claim.release()

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        if self._partial:
            remove(self._partial)
        self._forget_partial()
        self.suspend()

    def check(self) -> None:
        if self._path == "-":
            return
        if os.path.isdir(self._path):
            raise OutputError(f"cannot write {self._name}: it is a folder")
        if not os.path.isdir(os.path.dirname(self._path)):
            raise OutputError(f"cannot write {self._name}: its folder does not exist")
        if os.path.isfile(self._path) and not (self._overwrite or self._shown == self._stamp()):
            raise self._exists()

    @property
    def _can_seek(self) -> bool:
        return not (self._is_stream() or self._is_redirected)

    def _note_head(self, head: bytes) -> None:
        self.altered += int.from_bytes(head)

    def _become_durable(self) -> None:
        self._is_durable = True
        if not self._checkpoint:
            self._forget_partial()

    def _forget_partial(self) -> None:
        claim, self._claim = self._claim, None
        if claim:
            claim.forget()

    def _stamp(self) -> list[int]:
        status = os.stat(self._path)
        return [status.st_size, status.st_mtime_ns]

    def _open_partial(self, path: str) -> None:
        """Who could not read the earlier output cannot open this one, even for a moment."""
        replaces = os.path.isfile(self._path)
        opener = functools.partial(os.open, mode=0o600 if replaces else 0o666)
        self._partial, self._file = path, open(path, "wb", opener=opener)  # noqa: SIM115
        if replaces:
            # Cores and a resumed job open it again, even if the earlier output is read-only.
            os.chmod(path, stat.S_IMODE(os.stat(self._path).st_mode) | 0o600)

    def _append(self, data: bytes | memoryview) -> None:
        with self._explaining():
            self._file.write(data)
            self._file.flush()

    def _take_name(self, finished: str) -> None:
        self.check()
        os.replace(finished, self._path)

    def _is_finished(self, size: int) -> bool:
        """Whether the output is what `close` makes of a partial file of this size."""
        return os.path.getsize(self._path) == size + len(self._ending)

    def _require_same_path(self, saved: dict[str, Any]) -> None:
        self._path = os.path.realpath(self._path)
        if self._path != saved["path"]:
            raise self._of_another_path(saved)

    def _require_one_file(self, saved: dict[str, Any]) -> None:
        if "parts" in saved:
            raise OutputError(f"the checkpoint is of a job that wrote {self._name} in parts, not as one file")

    def _of_another_path(self, saved: dict[str, Any]) -> OutputError:
        return OutputError(f"the checkpoint is of a job that wrote {saved['path']}, not {self._name}")

    def _exists(self) -> OutputError:
        return OutputError(f"{self._name} exists. To replace it, pass overwrite=True or --overwrite.")

    def _gone(self) -> OutputError:
        return OutputError(f"cannot resume {self._name}: what the earlier run wrote is gone or changed")

    def _is_stream(self) -> bool:
        """Standard output, a pipe or a device."""
        return self._path == "-" or (os.path.exists(self._path) and not os.path.isfile(self._path))

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(f"cannot write {self._name}: {error.strerror or error}") from error


def _opened(trailer_bytes: int, payload: bytes) -> tuple[bytes, memoryview]:
    end = len(payload) - trailer_bytes
    return bytes(payload[end:]), memoryview(payload)[:end]
