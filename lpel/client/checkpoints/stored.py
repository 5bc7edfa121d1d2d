"""A checkpoint folder in object storage, which has neither locks nor files that grow."""

from __future__ import annotations

import contextlib
import io
import secrets
import shutil
import threading
import time
from pathlib import Path

import msgspec

from lpel.client.checkpoints.files import write_file
from lpel.client.checkpoints.folder import CheckpointFolder
from lpel.client.checkpoints.saved import Saved
from lpel.errors import CheckpointError, OptionError
from lpel.io.file_sink import FileSink
from lpel.io.objects.path import ObjectPath
from lpel.io.objects.url import object_at
from lpel.io.sink import Sink
from lpel.io.source import Source
from lpel.scratch import scratch_folder

# A running job gives a sign of life so often, and counts as dead once it has missed so many.
BEAT_SECONDS = 2.0
_MISSED_BEATS = 3


class StoredCheckpoints(CheckpointFolder):
    """The object `lock` names the run that may write. Another takes it over once `alive` stops changing."""

    _folder: ObjectPath

    def __init__(self, url: str) -> None:
        if not (folder := object_at(url)).key:
            raise OptionError(f"checkpoints need a prefix of their own, such as {folder}/checkpoints")
        self._run = secrets.token_hex(16).encode()
        self._is_closed = threading.Event()
        self._cleanup = contextlib.ExitStack()
        # By their path in `_local`: the size and time of each file that has been uploaded, and its object.
        self._kept: dict[str, tuple[tuple[int, int], str]] = {}
        self._begin(str(folder), folder)

    def lend_to(self, source: Source, outputs: dict[str, Sink]) -> None:
        """They get local folders, whose files are uploaded with each checkpoint."""
        if source.awaits_acknowledgement:
            raise CheckpointError(
                "a job that reads MQTT needs its checkpoints on a disk, since each message is stored there "
                f"before the broker may forget it; {self.name} is in object storage"
            )
        self._local = Path(self._cleanup.enter_context(scratch_folder()), "kept")
        self._local.mkdir()
        self._lend(self._local, source, outputs)
        for output in outputs.values():
            if isinstance(output, FileSink):
                output.use_checkpoint(self.name)

    def restore(self, saved: Saved) -> None:
        try:
            for name, stored in saved.kept.items():
                (path := self._local / name).parent.mkdir(parents=True, exist_ok=True)
                with io.BufferedReader((self._folder / stored).open()) as data, open(path, "wb") as file:
                    shutil.copyfileobj(data, file)
                self._kept[name] = (_stamp(path), stored)
        except OSError as error:
            raise self.refusal(f"the file {stored} cannot be read ({error.strerror})") from None

    def _lock(self) -> None:
        self._folder.bucket.require()
        if sign := self._sign_of_life():
            for _ in range(_MISSED_BEATS):
                time.sleep(BEAT_SECONDS)
                if (later := self._sign_of_life()) is None:
                    break
                if later != sign:
                    raise self._in_use()
        (self._folder / "lock").write_bytes(self._run)
        self._give_sign_of_life()
        self._litter = {f"kept/{name}" for name in (self._folder / "kept").listing()}
        beating = threading.Thread(target=self._beat, name="lpel-checkpoint", daemon=True)
        beating.start()
        self._cleanup.callback(self._unlock, beating)

    def _unlock(self, beating: threading.Thread) -> None:
        self._is_closed.set()
        beating.join()
        with contextlib.suppress(OSError):
            if self._holds_lock():
                (self._folder / "alive").unlink()

    def _replace(self, saved: Saved) -> None:
        """A run that was only paused must not write, and must commit nothing if it has."""
        self._require_lock()
        saved.kept = self._upload_kept()
        write_file(self._folder / "checkpoint", "checkpoint", msgspec.msgpack.encode(saved))
        self._require_lock()
        for name in self._litter - {*saved.kept.values()}:
            (self._folder / name).unlink(missing_ok=True)
        self._litter = {*saved.kept.values()}

    def _upload_kept(self) -> dict[str, str]:
        earlier, self._kept = self._kept, {}
        for path in filter(Path.is_file, self._local.rglob("*")):
            name, stamp = path.relative_to(self._local).as_posix(), _stamp(path)
            if name in earlier and earlier[name][0] == stamp:
                self._kept[name] = earlier[name]
                continue
            with open(path, "rb") as file:
                (self._folder / (stored := f"kept/{secrets.token_hex(12)}")).upload(file)
            self._kept[name] = (stamp, stored)
        return {name: stored for name, (_, stored) in self._kept.items()}

    def _holds_lock(self) -> bool:
        return (self._folder / "lock").read_bytes() == self._run

    def _require_lock(self) -> None:
        if not self._holds_lock():
            raise CheckpointError(f"another job has taken over the checkpoint folder {self.name}")

    def _sign_of_life(self) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return (self._folder / "alive").read_bytes()
        return None

    def _give_sign_of_life(self) -> None:
        (self._folder / "alive").write_bytes(secrets.token_hex(8).encode())

    def _beat(self) -> None:
        while not self._is_closed.wait(BEAT_SECONDS):
            # If the server stays away, the next checkpoint says so.
            with contextlib.suppress(OSError):
                self._give_sign_of_life()


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
