"""A folder of parts in object storage, where each part appears in one step but a prefix cannot be renamed.

Parts are numbered on from those of an earlier output, so that a run which resumes can tell them apart.
For readers that must see whole commits, a manifest lists the parts of those.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from lpel.io.names import MANIFEST, MANIFESTS, STAGING, UNFINISHED
from lpel.io.objects.path import ObjectPath
from lpel.io.parts.folder import Folder, numbers_of

T = TypeVar("T")

_REQUESTS_AT_ONCE = 16


class StoredFolder(Folder):
    staging: ObjectPath

    def __init__(self, prefix: ObjectPath, overwrite: bool) -> None:
        super().__init__(str(prefix), overwrite)
        self._prefix = prefix
        self.path, self.staging = str(prefix), prefix / STAGING
        self._first = 0

    def check(self) -> None:
        self._prefix.bucket.require()
        self._require_replaceable(self._names(), self.file(UNFINISHED))
        if self._prefix.is_file() and not self.overwrite:
            raise self._exists()

    def open(self) -> int:
        self.staging.remove_tree()
        self._first, self.is_shown = max(numbers_of(self._names()).values(), default=-1) + 1, False
        return self._first

    def save(self) -> dict[str, Any]:
        return {"path": self.path, "first": self._first}

    def is_finished(self, saved: dict[str, Any]) -> bool:
        self._first = saved["first"]
        is_marked = self.file(UNFINISHED).is_file() or self.staging.listing()
        return not is_marked and len(self.parts()) >= max(saved["files"], 1)

    def resume(self, saved: dict[str, Any]) -> None:
        self._first, self.is_shown = saved["first"], False
        if any(number >= saved["parts"] for number in self.parts().values()):
            raise FileNotFoundError

    def replaces(self) -> bool:
        if self.is_shown:
            return False
        names = self._names()
        has_parts = bool(self._earlier(names)) and not self._is_abandoned(names, self.file(UNFINISHED))
        return has_parts or self._prefix.is_file()

    def parts(self) -> dict[str, int]:
        return {name: number for name, number in numbers_of(self._names()).items() if number >= self._first}

    def file(self, name: str) -> ObjectPath:
        return self._prefix / name

    def commit(self, files: dict[str, str]) -> None:
        if not self.is_shown:
            self._mark_unfinished()
            if earlier := self._earlier(self._names()):
                self._write_manifest([])
            # First, so that no reader counts a record twice.
            _at_once(lambda name: self.file(name).unlink(missing_ok=True), earlier)
            if self._prefix.is_file():
                self._prefix.unlink()
            self.is_shown = True
        _at_once(lambda name: (self.staging / files[name]).rename(self.file(name)), files)
        parts = self.parts()
        self._write_manifest(sorted(parts, key=lambda name: (parts[name], name)))

    def close(self) -> None:
        self.staging.remove_tree()
        self.file(UNFINISHED).unlink(missing_ok=True)

    def abort(self) -> None:
        # The job's own error says more, and the next run tries again.
        with contextlib.suppress(OSError):
            self.staging.remove_tree()

    def _may_resume(self, owner: str) -> bool:
        """Its checkpoint may be on any machine."""
        return owner not in ("", self.checkpoint)

    def _names(self) -> list[str]:
        return [name for name in self._prefix.listing() if name.split("/")[0] not in (STAGING, MANIFESTS)]

    def _write_manifest(self, names: list[str]) -> None:
        """As Hive's SymlinkTextInputFormat has it."""
        self.file(MANIFEST).write_bytes("".join(f"{self.file(name)}\n" for name in names).encode())

    def _earlier(self, names: list[str]) -> list[str]:
        return [name for name, number in numbers_of(names).items() if number < self._first]


def _at_once(request: Callable[[T], None], items: Iterable[T]) -> None:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE, "lpel-commit") as pool:
        list(pool.map(request, items))
