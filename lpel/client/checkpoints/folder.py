"""A folder that holds a job's latest checkpoint: the file `checkpoint`, and the `pages` that it names."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

import filelock
import msgspec

from lpel.client.checkpoints.files import Unfit, read_file, write_file
from lpel.client.checkpoints.page_folder import PageFolder, cannot_write
from lpel.client.checkpoints.saved import Saved
from lpel.errors import CheckpointError
from lpel.io.partial import sync_folder
from lpel.io.sink import Sink
from lpel.io.source import Source

if TYPE_CHECKING:
    from lpel.io.objects.path import ObjectPath


class CheckpointFolder:
    """Locked from when it is made until `close`, or until the process ends."""

    _folder: Path | ObjectPath

    def __init__(self, path: str) -> None:
        self._path = Path(path).absolute()
        self._cleanup = contextlib.ExitStack()
        self._begin(path, self._path)

    def lend_to(self, source: Source, outputs: dict[str, Sink]) -> None:
        """Give each a place for files of its own."""
        self._lend(self._path, source, outputs)

    def restore(self, saved: Saved) -> None:
        """Bring those files back. On a disk they have stayed where they were."""

    def read(self) -> tuple[int, bytes] | None:
        """The format and the body of its checkpoint, if it has one."""
        try:
            return read_file(self._folder / "checkpoint")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self.refusal(f"it cannot be read ({error.strerror})") from None
        except Unfit as unfit:
            raise self.refusal(str(unfit)) from None

    def write(self, saved: Saved) -> None:
        """After a crash at any point, the folder holds this checkpoint or the one before."""
        try:
            self.pages.sync()
            self._replace(saved)
        except OSError as error:
            raise cannot_write(self.name, error) from None
        self.pages.keep_only(saved.lanes, is_last=saved.is_finished)

    def refusal(self, cause: str, advice: str = "") -> CheckpointError:
        return CheckpointError(
            f"cannot resume from the checkpoint in {self.name}: {cause}. "
            f"{advice}To start again, delete that folder."
        )

    def refusal_of_changes(self, changes: list[str]) -> CheckpointError:
        advice = "To go on with the new code, pass accept_changes=True or --accept-changes. "
        return self.refusal(f"the program has changed: {'; '.join(changes)}", advice)

    def close(self) -> None:
        self.pages.close()
        self._cleanup.close()

    def _begin(self, name: str, folder: Path | ObjectPath) -> None:
        self.name, self._folder = name, folder
        try:
            self._lock()
            self.pages = PageFolder(folder / "pages", name, self.refusal)
        except OSError as error:
            self._cleanup.close()
            raise CheckpointError(f"cannot use {name} for checkpoints: {error.strerror}") from None

    def _lock(self) -> None:
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self._path / "lock", blocking=False, mode=0o600, thread_local=False)
            self._cleanup.enter_context(lock)
        except filelock.Timeout:
            raise self._in_use() from None

    def _replace(self, saved: Saved) -> None:
        write_file(draft := self._path / "checkpoint.new", "checkpoint", msgspec.msgpack.encode(saved))
        draft.replace(self._path / "checkpoint")
        sync_folder(self._path)

    def _lend(self, folder: Path, source: Source, outputs: dict[str, Sink]) -> None:
        source.use_folder(folder / "input")
        for role, output in outputs.items():
            output.use_folder(folder / f"output-{role}")

    def _in_use(self) -> CheckpointError:
        return CheckpointError(f"the checkpoint folder {self.name} is in use by another job")
