"""Gives each job on a core its own copies of the user's modules."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from types import ModuleType

from msgspec import Struct, field

from lpel.wire.modules.namesakes import PACKAGES, claim_standard_names
from snet.model.users_files import is_installed


@dataclass
class ModuleFile(SourceLoader):
    """`path` is the client's. For a package without `__init__.py` it is where that file would be."""

    path: str
    source: bytes

    def get_filename(self, fullname: str) -> str:
        return self.path

    def get_data(self, path: str) -> bytes:
        if path == self.path:
            return self.source
        with open(path, "rb") as file:
            return file.read()


class Modules(Struct):
    files: dict[str, ModuleFile]
    # What the job has imported on this core, while another job has its turn.
    imported: dict[str, ModuleType] = field(default_factory=dict)


class Importer:
    """Installed libraries stay in `sys.modules` for all jobs; the user's modules are swapped in and out."""

    def __init__(self) -> None:
        self._current: Modules | None = None
        self._common: set[str] = set()
        claim_standard_names()

    def switch_to(self, modules: Modules | None) -> None:
        if self._current is None:
            if modules is None:
                return
            self._common = set(sys.modules)
            sys.meta_path.insert(0, self)
        else:
            self._put_away(self._current)
        self._current = modules = modules or Modules({})
        sys.modules.update(modules.imported)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        file = self._current.files.get(name) if self._current else None
        return spec_from_file_location(name, file.path, loader=file) if file else None

    def _put_away(self, modules: Modules) -> None:
        for name in set(sys.modules) - self._common:
            if name in modules.files or users_file(getattr(sys.modules[name], "__spec__", None)):
                modules.imported[name] = sys.modules.pop(name)
            else:
                self._common.add(name)


def users_file(spec: ModuleSpec | None) -> str | None:
    """The file of a module, if that is Python source and not part of an installed library."""
    # Every node has our own packages installed, wherever they lie.
    if not isinstance(spec, ModuleSpec) or spec.name.partition(".")[0] in PACKAGES:
        return None
    path = spec.origin
    if path is None and (folders := list(spec.submodule_search_locations or ())):
        path = os.path.join(folders[0], "__init__.py")
    return path if path and path.endswith(".py") and not is_installed(path) else None
