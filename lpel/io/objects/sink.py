"""One ordered file in object storage.

An object cannot grow, so the file is written on the client's disk and uploaded at the end. Each checkpoint
uploads what is new as a piece, from which a run on any machine can put the file together again.
"""

from __future__ import annotations

import contextlib
import io
import os
import shutil
from typing import Any

import xxhash

from lpel.errors import OutputError
from lpel.io.file_sink import FileSink
from lpel.io.objects.path import ObjectPath
from lpel.io.source import Source
from lpel.scratch import scratch_folder

# Smaller pieces are uploaded again together with those after them, so that there are never many.
_PIECE_BYTES = 32 << 20
# Among the pieces: says that the output, if it exists, is this job's.
_TAKEN = "taken"


class ObjectSink(FileSink):
    """`file` is the sink of its format."""

    def __init__(self, path: ObjectPath, overwrite: bool, file: FileSink) -> None:
        super().__init__(str(path), "text", overwrite)
        self._object, self._path = path, str(path)
        self._local = file
        self.encoder, self.with_checkpoints = file.encoder, file.with_checkpoints
        self._scratch: contextlib.ExitStack | None = None
        self._token = ""
        # Where each piece starts and ends in the file, and those that the next checkpoint will not need.
        self._pieces: list[tuple[int, int]] = []
        self._superseded: list[tuple[int, int]] = []

    @property
    def can_resume(self) -> bool:
        return self.with_checkpoints is None

    @property
    def place(self) -> str:
        return self._path

    def expect(self, source: Source) -> None:
        self._local.expect(source)
        self.encoder = self._local.encoder

    def check(self) -> None:
        with self._explaining():
            self._object.bucket.require()
            if self._object.is_file():
                if not (self._overwrite or (self._checkpoint and (self._kept / _TAKEN).is_file())):
                    raise self._exists()
            elif not self._object.key or self._object.listing():
                raise OutputError(f"cannot write {self._name}: it is a folder")

    def open(self) -> None:
        if self._checkpoint:
            with self._explaining():
                self._kept.remove_tree()
        self.check()
        self._pieces = []
        self._redirect()
        self._local.open()

    def take(self, payload: bytes) -> None:
        if self._finished:
            raise self._gone()
        self._local.take(payload)

    def close(self) -> None:
        if not self._finished:
            self._local.close()
            self._upload()
        if self._checkpoint:
            with self._explaining():
                self._kept.remove_tree()
        self.suspend()

    def warnings(self) -> list[str]:
        return self._local.warnings()

    def save(self) -> dict[str, Any]:
        if self._finished:
            return self._finished
        local = self._local.save()
        start, stop = self._pieces[-1][1] if self._pieces else 0, local["size"]
        if start < stop or not self._pieces:
            while self._pieces and start - self._pieces[-1][0] <= min(stop - start, _PIECE_BYTES):
                self._superseded.append(self._pieces.pop())
                start = self._superseded[-1][0]
            with self._explaining(), open(local["partial"], "rb") as file:
                file.seek(start)
                self._piece(start, stop).upload(file)
            self._pieces.append((start, stop))
        return local | {
            "path": self._path,
            "partial": None,
            "shown": None,
            "token": self._token,
            "pieces": self._pieces,
        }

    def checkpointed(self, saved: Any) -> None:
        with self._explaining():
            while self._superseded:
                self._piece(*self._superseded.pop()).unlink(missing_ok=True)

    def resume(self, saved: dict[str, Any]) -> None:
        if saved["path"] != self._path:
            raise self._of_another_path(saved)
        self._require_one_file(saved)
        self._token = saved["token"]
        self._pieces = [(start, stop) for start, stop in saved["pieces"]]
        with self._explaining():
            if not self._kept.listing().keys() >= {self._piece(*each).name for each in self._pieces}:
                if not self._object.is_file():
                    raise self._gone()
                self._finished = saved
                return
            self.check()
            self._redirect()
            with open(partial := f"{self._copy}.partial", "wb") as file:
                for piece in self._pieces:
                    with io.BufferedReader(self._piece(*piece).open()) as stored:
                        shutil.copyfileobj(stored, file)
        self._local.resume(saved | {"path": self._copy, "partial": partial})

    def show(self) -> None:
        self._local.show()
        self._upload()

    def suspend(self) -> None:
        self._local.suspend()
        if self._scratch:
            self._scratch.close()
            self._scratch = None

    abort = suspend

    @property
    def _kept(self) -> ObjectPath:
        """The prefix of the pieces. A run that starts afresh in the same checkpoint finds the old ones."""
        self._token = self._token or xxhash.xxh32_hexdigest(os.fsencode(self._checkpoint or ""))
        return ObjectPath(self._object.bucket, f"{self._object.key}.{self._token}.partial")

    def _piece(self, start: int, stop: int) -> ObjectPath:
        return self._kept / f"{start}-{stop}"

    def _redirect(self) -> None:
        self._scratch = contextlib.ExitStack()
        with self._explaining():
            self._copy = os.path.join(self._scratch.enter_context(scratch_folder()), "output")
        self._local.redirect(self._copy)

    def _upload(self) -> None:
        self.check()
        with self._explaining(), open(self._copy, "rb") as file:
            if self._checkpoint:
                (self._kept / _TAKEN).write_bytes(b"")
            self._object.upload(file)
