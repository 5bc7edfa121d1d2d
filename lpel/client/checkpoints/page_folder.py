"""The pages of a job with checkpoints, one file each."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import TYPE_CHECKING

from lpel.client.checkpoints.files import Unfit, read_file, write_file
from lpel.errors import CheckpointError
from lpel.io.partial import sync_folder
from snet.engine.storage.storage import SavedLane

if TYPE_CHECKING:
    from lpel.io.objects.path import ObjectPath

_MAX_WAITING = 24
# A disk makes several files safe in about the time that it takes for one.
_WRITERS = 4


class PageFolder:
    """Threads write pages as they come, so a checkpoint has only the last few to wait for."""

    def __init__(self, path: Path | ObjectPath, name: str, refusal: Callable[[str], CheckpointError]) -> None:
        """`name` is that of the checkpoint folder."""
        self._path = path
        self._name = name
        self._refusal = refusal
        if isinstance(path, Path):
            self._names = set(os.listdir(path)) if path.is_dir() else set()
        else:
            self._names = set(path.listing())
        # Those that no lane can need unless the latest checkpoint names them.
        self._settled = set(self._names)
        self._writers = ThreadPoolExecutor(_WRITERS, "lpel-checkpoint")
        # Removing files can be slow, and no checkpoint has to wait for it.
        self._remover = ThreadPoolExecutor(1, "lpel-checkpoint")
        self._waiting: dict[str, Future[None]] = {}
        self._is_synced = True

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def write(self, name: str, data: bytes) -> None:
        self._names.add(name)
        self._is_synced = False
        self._waiting[name] = self._writers.submit(self._write, name, data)
        self._wait(_MAX_WAITING)

    def read(self, name: str) -> bytes:
        self._wait(0)
        try:
            return read_file(self._path / name)[1]
        except OSError as error:
            raise self._refusal(f"the file {name} cannot be read ({error.strerror})") from None
        except Unfit as unfit:
            raise self._refusal(str(unfit)) from None

    def remove(self, name: str) -> None:
        self._remove([name])

    def sync(self) -> None:
        """Return when every page so far would outlast a crash."""
        if not self._is_synced:
            self._wait(0)
            if isinstance(self._path, Path):
                sync_folder(self._path)
            self._is_synced = True

    def keep_only(self, lanes: Iterable[SavedLane], *, is_last: bool = False) -> None:
        """A checkpoint of these lanes is safe. Pages that were written after its snapshot stay too."""
        needed = set()
        for lane in lanes:
            needed.update(lane.pages)
            own = (name for name in self._names if name.startswith(f"{lane.writer}-"))
            self._settled.update(name for name in own if int(name.partition("-")[2]) < lane.written)
        self._remove((self._names if is_last else self._settled) - needed)
        self._settled = needed

    def close(self) -> None:
        self._writers.shutdown()
        self._remover.shutdown()

    def _write(self, name: str, data: bytes) -> None:
        if isinstance(self._path, Path):
            self._path.mkdir(mode=0o700, exist_ok=True)
        write_file(self._path / name, "page", data)

    def _remove(self, names: Iterable[str]) -> None:
        if names := self._names.intersection(names):
            self._names -= names
            writes = [self._waiting[name] for name in names if name in self._waiting]
            self._remover.submit(_unlink, [self._path / name for name in names], writes)

    def _wait(self, most: int) -> None:
        for name, write in list(self._waiting.items()):
            if len(self._waiting) <= most and not write.done():
                continue
            try:
                write.result()
            except OSError as error:
                # It stays in the queue, so that no later checkpoint can count on that page.
                raise cannot_write(self._name, error) from None
            del self._waiting[name]


def cannot_write(folder: str, error: OSError) -> CheckpointError:
    return CheckpointError(
        f"cannot write a checkpoint to {folder}: {error.strerror}. "
        "The one before is intact, so the job can go on from it once that is mended."
    )


def _unlink(paths: list[Path | ObjectPath], writes: list[Future[None]]) -> None:
    wait(writes)
    for path in paths:
        with contextlib.suppress(OSError):  # The next run tries again.
            path.unlink()
