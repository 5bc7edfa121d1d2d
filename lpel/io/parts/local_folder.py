"""A folder of parts on a disk. It has a partial name until its first commit, and staging lies beside it."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

from lpel.errors import OutputError
from lpel.io.names import UNFINISHED
from lpel.io.partial import Partial, may_resume, remove, replace_whole, sync_folder
from lpel.io.parts.folder import Folder, is_leftover, numbers_of


class LocalFolder(Folder):
    staging: Path

    def __init__(self, path: str, overwrite: bool) -> None:
        super().__init__(path, overwrite)
        self.path = self._folder = os.path.abspath(path)
        self._claims: dict[str, Partial] = {}
        self._unsynced: set[Path] = set()

    def check(self) -> None:
        if os.path.isdir(self.path):
            self._require_replaceable(_files_in(self.path), Path(self.path, UNFINISHED))
        elif self.name == "-" or (os.path.exists(self.path) and not os.path.isfile(self.path)):
            raise OutputError(f"cannot write {self.name}: parts and partitions need a folder")
        elif not os.path.isdir(os.path.dirname(self.path)):
            raise OutputError(f"cannot write {self.name}: its folder does not exist")
        elif os.path.exists(self.path) and not self.overwrite:
            raise self._exists()

    def open(self) -> int:
        self.path, self.is_shown = os.path.realpath(self.path), False
        self._folder = self._claim(Partial.beside(self.path, self.checkpoint))
        os.mkdir(self._folder)
        if os.path.exists(self.path):
            # Who could not read the earlier output cannot read this one.
            mode = os.stat(self.path).st_mode & 0o777
            os.chmod(self._folder, mode | (mode & 0o444) >> 2 | 0o700)
        self._mark_unfinished()
        self._make_staging(Partial.beside(self.path, self.checkpoint))
        return 0

    def save(self) -> dict[str, Any]:
        for folder in {self.staging, *self._unsynced}:
            sync_folder(folder)
        self._unsynced = set()
        if not self.checkpoint:
            # No later run could tell whether they are still needed.
            self._forget(*self._claims)
        return {"path": self.path, "folder": self._folder, "staging": str(self.staging)}

    def is_finished(self, saved: dict[str, Any]) -> bool:
        if saved["folder"] != saved["path"] and os.path.isdir(saved["folder"]):
            return False
        names = _files_in(saved["path"])
        return UNFINISHED not in names and len(numbers_of(names)) >= max(
            saved.get("files", saved["parts"]), 1
        )

    def resume(self, saved: dict[str, Any]) -> None:
        self.path = os.path.realpath(self.path)
        self._folder = saved["folder"] if os.path.isdir(saved["folder"]) else self.path
        self.is_shown = self._folder == self.path
        if UNFINISHED not in (names := _files_in(self._folder)):
            raise FileNotFoundError
        # Release 0.1.0 gave parts their names before the checkpoint was safe.
        undone = [name for name, number in numbers_of(names).items() if number >= saved["parts"]]
        for name in [*undone, *filter(is_leftover, names)]:
            self.file(name).unlink()
        self._mark_unfinished()
        for folder, _, _ in os.walk(self._folder, topdown=False):
            if not os.listdir(folder):
                os.rmdir(folder)
        if saved["folder"] != self.path:
            self._claim(claim := Partial(saved["folder"], self.checkpoint))
            if self.is_shown:
                claim.remove_variants()
                self._forget(claim.path)
        staging = saved.get("staging")
        self._make_staging(
            Partial(staging, self.checkpoint) if staging else Partial.beside(self.path, self.checkpoint)
        )

    def replaces(self) -> bool:
        if self.is_shown or not os.path.exists(self.path):
            return False
        if not os.path.isdir(self.path):
            return True
        names = _files_in(self.path)
        return bool(names) and not self._is_abandoned(names, Path(self.path, UNFINISHED))

    def parts(self) -> dict[str, int]:
        return numbers_of(_files_in(self._folder))

    def file(self, name: str) -> Path:
        return Path(self._folder, name)

    def commit(self, files: dict[str, str]) -> None:
        for name, staged in files.items():
            self._make_folders_for(name)
            os.replace(self.staging / staged, self.file(name))
        if not self.is_shown:
            self._take_name()

    def close(self) -> None:
        for folder in self._unsynced if self.checkpoint else ():
            sync_folder(folder)
        self.abort()
        self.file(UNFINISHED).unlink()

    def suspend(self) -> None:
        while self._claims:
            self._claims.popitem()[1].release()

    def abort(self) -> None:
        if not self.is_shown and self._folder != self.path:
            remove(self._folder)
        if hasattr(self, "staging"):
            # Under another name, no core that is still at work can add a file to it.
            with contextlib.suppress(OSError):
                self.staging = self.staging.rename(self.staging.with_suffix(".old.partial"))
            remove(str(self.staging))
        self._forget(*self._claims)

    def _may_resume(self, owner: str) -> bool:
        return may_resume(owner, self.checkpoint)

    def _claim(self, claim: Partial) -> str:
        self._claims[claim.path] = claim
        return claim.path

    def _forget(self, *paths: str) -> None:
        for path in self._claims.keys() & paths:
            self._claims.pop(path).forget()

    def _make_staging(self, claim: Partial) -> None:
        self.staging = Path(self._claim(claim))
        claim.remove_variants()
        self.staging.mkdir(mode=0o700, exist_ok=True)
        self._unsynced = {self.staging.parent}

    def _make_folders_for(self, part: str) -> None:
        self._unsynced.add(path := Path(self._folder))
        for name in part.split("/")[:-1]:
            self._unsynced.add(path := path / name)
            if not path.exists():
                path.mkdir()
            elif os.path.exists(path.with_name(name.swapcase())) and name not in os.listdir(path.parent):
                raise OutputError(
                    f"cannot write {self.name}: its file system takes {name} for a folder that differs only "
                    "in capitals. Make the values lower-case."
                )

    def _take_name(self) -> None:
        self.check()
        replace_whole(partial := self._folder, self.path)
        self._folder, self.is_shown = self.path, True
        moved = (path.relative_to(partial) for path in self._unsynced if path.is_relative_to(partial))
        self._unsynced = {Path(self.path).parent, *(self.path / path for path in moved)}
        self._forget(partial)


def _files_in(folder: str) -> list[str]:
    found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in sorted(names))
    return [path.relative_to(folder).as_posix() for path in found]
