"""An output that is a folder of parts, which may lie in partition folders.

What the cores have encoded waits in one temporary file. Each checkpoint, and the job's end, writes a new
part in every folder that has had records since. So one file is open at a time, and parts never grow.
"""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from lpel.errors import OutputError
from lpel.io.file_sink import FileSink
from lpel.io.partial import Partial, may_resume, remove
from lpel.io.partitions import PARTITION_FOLDER, PartitionEncoder
from lpel.io.source import Source

# Marks a folder whose job has not finished, and names its checkpoint. Readers pass over such names.
UNFINISHED = "_UNFINISHED"
MAX_PARTITIONS = 100_000

# The part that is being written.
_NEXT = "_next"
_IS_NEXT = re.compile(r"\.?_next(\.|$)")
_PART = re.compile(r"part-(\d{6,})(\.\w+){1,2}")


class FolderSink(FileSink):
    # Where the parts are once there are any, the parts, and the number of the next.
    _folder: str | None
    _parts: list[Path]
    _number: int

    def __init__(self, path: str, overwrite: bool, partition_by: tuple[str, ...], suffix: str) -> None:
        super().__init__(path, "text", overwrite)
        self._partition_by = partition_by
        self._suffix = suffix
        self._begin()

    def check(self) -> None:
        if self._partition_by and self._is_stream():
            raise OutputError(f"cannot write {self._name}: partition_by= writes a folder")
        if not self._is_ours():
            super().check()
        elif os.listdir(self._path) and not (self._overwrite or self._is_abandoned()):
            raise self._exists()

    def open(self) -> None:
        self.check()
        self._begin()
        self._open_spool()

    def close(self) -> None:
        self._publish(is_last=True)
        assert self._folder
        with self._explaining():
            self._take_name(self._folder)
            os.unlink(os.path.join(self._path, UNFINISHED))
        self._forget_partial()
        self.suspend()

    def save(self) -> dict[str, Any]:
        self._is_durable = True
        self._publish(is_last=False)
        return {"path": self._path, "folder": self._folder, "parts": self._number, "files": len(self._parts)}

    def resume(self, saved: dict[str, Any]) -> None:
        self._require_same_path(saved)
        self._begin()
        self._number, self._is_durable = saved["parts"], True
        with self._explaining():
            self._folder = saved["folder"] if os.path.isdir(saved["folder"]) else self._path
            files = _files_in(self._folder) if os.path.isdir(self._folder) else []
            numbers = {file: int(part[1]) for file in files if (part := _PART.fullmatch(file.name))}
            self._parts = [file for file, number in numbers.items() if number < self._number]
            if not os.path.isdir(self._folder) or len(self._parts) != saved.get("files", self._number):
                raise self._gone()
            self._resume_parts(saved)
            if self._folder != self._path:
                self._claim = Partial(self._folder, self._checkpoint)
                self._become_durable()
            for file in {*numbers, *(file for file in files if _IS_NEXT.match(file.name))} - {*self._parts}:
                file.unlink()
            self._mark_unfinished(self._folder)
            # Folders that only the undone parts needed.
            for folder, _, _ in os.walk(self._folder, topdown=False):
                if not os.listdir(folder):
                    os.rmdir(folder)
        self._open_spool()

    def show(self) -> None:
        """Each checkpoint has published its parts already."""

    def suspend(self) -> None:
        super().suspend()
        with contextlib.suppress(OSError):
            self._spool.close()

    def abort(self) -> None:
        if self._folder and os.path.exists(os.path.join(self._folder, UNFINISHED)):
            remove(self._folder)
        super().abort()

    # A format writes `take`, which calls `_keep`, and these two.

    def _write_part(self, path: str, payloads: Iterator[bytes]) -> None:
        raise NotImplementedError

    def _resume_parts(self, saved: dict[str, Any]) -> None:
        """Hear that `_parts` are those of an earlier run."""

    def _begin(self) -> None:
        self._folder, self._parts, self._number, self.altered = None, [], 0, 0
        # For each partition's folder, the start and size of its payloads in the spool.
        self._waiting: dict[str, array[int]] = {}

    def _open_spool(self) -> None:
        # Beside the output, because the usual place for temporary files may be memory.
        folder = None if self._is_stream() else os.path.dirname(self._path)
        with self._explaining():
            self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def _keep(self, folder: str, payload: bytes) -> None:
        """For the next part in this partition's folder."""
        with self._explaining():
            self._waiting.setdefault(folder, array("q")).extend([self._spool.tell(), len(payload)])
            self._spool.write(payload)
        if len(self._waiting) > MAX_PARTITIONS:
            raise OutputError(
                f"cannot write {self._name}: partition_by= gives over {MAX_PARTITIONS:,} folders. "
                "Partition by labels with fewer values."
            )

    def _spooled(self, folder: str) -> Iterator[bytes]:
        places = self._waiting.get(folder, array("q"))
        for start, size in zip(places[::2], places[1::2], strict=True):
            self._spool.seek(start)
            yield self._spool.read(size)

    def _publish(self, *, is_last: bool) -> None:
        with self._explaining():
            self._folder = self._folder or self._make_folder()
            # An empty folder would not be a dataset.
            folders = list(self._waiting) or [""] * (is_last and not self._parts)
            for folder in folders:
                part = self._partition_folder(folder) / f"part-{self._number:06}{self._suffix}"
                self._replace_part(part, self._spooled(folder))
                self._parts.append(part)
            self._number += bool(folders)
            self._waiting = {}
            self._spool.seek(0)
            self._spool.truncate()

    def _replace_part(self, part: Path, payloads: Iterator[bytes]) -> None:
        assert self._folder
        written = os.path.join(self._folder, _NEXT + self._suffix)
        self._write_part(written, payloads)
        if self._is_durable:
            with open(written, "r+b") as file:
                os.fsync(file.fileno())
        os.replace(written, part)

    def _partition_folder(self, folder: str) -> Path:
        assert self._folder
        path = Path(self._folder)
        for name in filter(None, folder.split("/")):
            path /= name
            if not path.exists():
                path.mkdir()
            elif os.path.exists(path.with_name(name.swapcase())) and name not in os.listdir(path.parent):
                raise OutputError(
                    f"cannot write {self._name}: its file system takes {name} for a folder that differs only "
                    "in capitals. Make the values lower-case."
                )
        return path

    def _make_folder(self) -> str:
        """With checkpoints it is the output itself, unless an earlier one must stay until the end."""
        self._path = os.path.realpath(self._path)
        self._claim = Partial.beside(self._path, self._checkpoint)
        folder = self._claim.path
        if self._is_durable:
            self._become_durable()
        os.mkdir(folder)
        if os.path.exists(self._path):
            # Who could not read the earlier output cannot read this one.
            mode = os.stat(self._path).st_mode & 0o777
            os.chmod(folder, mode | (mode & 0o444) >> 2 | 0o700)
        self._mark_unfinished(folder)
        if not self._is_durable or (os.path.exists(self._path) and not self._is_abandoned()):
            return folder
        self._take_name(folder)
        self._forget_partial()
        return self._path

    def _take_name(self, finished: str) -> None:
        """Neither a file nor a folder can be renamed over a folder, or a folder over a file."""
        if finished == self._path:
            return
        self.check()
        earlier = finished.removesuffix(".partial") + ".old.partial"
        if os.path.isdir(self._path) or (os.path.isdir(finished) and os.path.exists(self._path)):
            os.replace(self._path, earlier)
        os.replace(finished, self._path)
        remove(earlier)

    def _is_stream(self) -> bool:
        return super()._is_stream() and not os.path.isdir(self._path)

    def _is_ours(self) -> bool:
        """Whether the output is a folder that holds nothing but parts. Any other is not ours to replace."""
        return (
            self._path != "-"
            and os.path.isdir(self._path)
            and (bool(self._partition_by) or bool(os.listdir(self._path)))
            and all(
                (_PART.fullmatch(file.name) or file.name == UNFINISHED or _IS_NEXT.match(file.name))
                and all(map(PARTITION_FOLDER.fullmatch, file.relative_to(self._path).parts[:-1]))
                for file in _files_in(self._path)
            )
        )

    def _is_abandoned(self) -> bool:
        try:
            owner = os.fsdecode(Path(self._path, UNFINISHED).read_bytes())
        except OSError:
            return False
        return not may_resume(owner, self._checkpoint)

    def _mark_unfinished(self, folder: str) -> None:
        Path(folder, UNFINISHED).write_bytes(os.fsencode(self._checkpoint or ""))


class PartitionedFiles(FolderSink):
    """Each part is written by the sink that `sink_at` gives for its path."""

    def __init__(
        self,
        path: str,
        overwrite: bool,
        partition_by: tuple[str, ...],
        suffix: str,
        sink_at: Callable[[str], FileSink],
    ) -> None:
        super().__init__(path, overwrite, partition_by, suffix)
        self._sink_at = sink_at
        self._sample = sample = sink_at(_NEXT + suffix)
        assert sample.encoder
        self.encoder, self.alteration = PartitionEncoder(partition_by, sample.encoder), sample.alteration

    def expect(self, source: Source) -> None:
        self._sample.expect(source)
        assert self._sample.encoder
        self.encoder = PartitionEncoder(self._partition_by, self._sample.encoder)

    def take(self, payload: bytes) -> None:
        for folder, data in msgspec.msgpack.decode(payload).items():
            self._keep(folder, data)

    def save(self) -> dict[str, Any]:
        return super().save() | {"altered": self.altered}

    def _resume_parts(self, saved: dict[str, Any]) -> None:
        self.altered = saved["altered"]

    def _write_part(self, path: str, payloads: Iterator[bytes]) -> None:
        sink = self._sink_at(path)
        sink.open()
        try:
            for payload in payloads:
                sink.take(payload)
            sink.close()
        except BaseException:
            sink.abort()
            raise
        self.altered += sink.altered


def _files_in(folder: str) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in sorted(names)]
