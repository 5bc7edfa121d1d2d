"""The folder into which parts are committed, wherever it is."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lpel.errors import OutputError
from lpel.io.names import UNFINISHED
from lpel.io.partitions import PARTITION_FOLDER

if TYPE_CHECKING:
    from lpel.io.objects.path import ObjectPath

# In place of a checkpoint: parts that were committed by time are results, even though their job has failed.
ROLLING = "-"

_PART = re.compile(r"part-(\d{6,})(\.\w+){1,2}")
# What release 0.1.0 called the part that it was writing.
_NEXT = re.compile(r"\.?_next(\.|$)")


class Folder:
    """Names are relative to it, with slashes. Methods raise `OSError` or `OutputError`."""

    # What no other sink may write, and where files wait for `commit`.
    path: str
    staging: Path | ObjectPath
    # If its parts are to be smaller than usual.
    part_bytes: float = math.inf

    def __init__(self, name: str, overwrite: bool) -> None:
        self.name = name
        self.overwrite = overwrite
        self.checkpoint: str | None = None
        self.rolls = self.is_live = False
        # Whether readers find this job's parts there, and no earlier output.
        self.is_shown = False

    def check(self) -> None:
        raise NotImplementedError

    def open(self) -> int:
        """Gives the number of the first part."""
        raise NotImplementedError

    def save(self) -> dict[str, Any]:
        """Makes the names of staged and committed files last."""
        raise NotImplementedError

    def is_finished(self, saved: dict[str, Any]) -> bool:
        """Whether the run that saved this went on to `close`."""
        raise NotImplementedError

    def resume(self, saved: dict[str, Any]) -> None:
        raise NotImplementedError

    def replaces(self) -> bool:
        """Whether `commit` would remove an earlier output."""
        raise NotImplementedError

    def parts(self) -> dict[str, int]:
        """Those that this job has committed, with their numbers."""
        raise NotImplementedError

    def file(self, name: str) -> Path | ObjectPath:
        raise NotImplementedError

    def commit(self, files: dict[str, str]) -> None:
        """Gives staged files their names, which are the keys, and shows the folder."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def suspend(self) -> None:
        """Leave all for the run that resumes."""

    def abort(self) -> None:
        """Remove all that no reader has been shown."""
        raise NotImplementedError

    def _mark_unfinished(self) -> None:
        owner = self.checkpoint or (ROLLING if self.rolls else "")
        self.file(UNFINISHED).write_bytes(owner.encode(errors="surrogateescape"))

    def _require_replaceable(self, names: Collection[str], marker: Path | ObjectPath) -> None:
        """`names` are what the output holds. Anything but parts is not ours to replace."""
        if not all(map(_is_ours, names)):
            raise OutputError(f"cannot write {self.name}: it is a folder")
        if names and not (self.overwrite or self._is_abandoned(names, marker)):
            raise self._exists()

    def _is_abandoned(self, names: Collection[str], marker: Path | ObjectPath) -> bool:
        """What came of a live source may be all that is left of it."""
        if UNFINISHED not in names or (self.is_live and numbers_of(names)):
            return False
        owner = marker.read_bytes().decode(errors="surrogateescape")
        return owner != ROLLING and not self._may_resume(owner)

    def _may_resume(self, owner: str) -> bool:
        raise NotImplementedError

    def _exists(self) -> OutputError:
        return OutputError(f"{self.name} exists. To replace it, pass overwrite=True or --overwrite.")


def numbers_of(names: Collection[str]) -> dict[str, int]:
    """Of those that are parts."""
    return {name: int(part[1]) for name in names if (part := _PART.fullmatch(name.rpartition("/")[2]))}


def is_leftover(name: str) -> bool:
    return bool(_NEXT.match(name))


def _is_ours(name: str) -> bool:
    *folders, last = name.split("/")
    is_known = _PART.fullmatch(last) or last == UNFINISHED or is_leftover(last)
    return bool(is_known) and all(map(PARTITION_FOLDER.fullmatch, folders))
