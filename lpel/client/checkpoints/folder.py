"""A folder that holds a job's latest checkpoint: the file `checkpoint`, and the `pages` that it names."""

from __future__ import annotations

from pathlib import Path

import filelock
import msgspec

from lpel.client.checkpoints.files import Unfit, read_file, write_file
from lpel.client.checkpoints.page_folder import PageFolder, cannot_write
from lpel.client.checkpoints.saved import Saved
from lpel.errors import CheckpointError
from lpel.io.partial import sync_folder


class CheckpointFolder:
    """Locked from when it is made until `close`, or until the process ends."""

    def __init__(self, path: str) -> None:
        self.name = path
        self._folder = Path(path).absolute()
        self._lock = filelock.FileLock(self._folder / "lock", blocking=False, mode=0o600, thread_local=False)
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock.acquire()
            self.pages = PageFolder(self._folder / "pages", self.refusal)
        except filelock.Timeout:
            raise CheckpointError(f"the checkpoint folder {path} is in use by another job") from None
        except OSError as error:
            self._lock.release()
            raise CheckpointError(f"cannot use {path} for checkpoints: {error.strerror}") from None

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
        draft = self._folder / "checkpoint.new"
        try:
            self.pages.sync()
            write_file(draft, "checkpoint", msgspec.msgpack.encode(saved))
            draft.replace(self._folder / "checkpoint")
            sync_folder(self._folder)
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
        self._lock.release()
