"""Finds the user's modules that a job may need."""

from __future__ import annotations

import contextlib
import os
import sys
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CodeType
from typing import Any

from lpel.wire.modules.importer import ModuleFile, Modules, users_file
from snet import Net
from snet.model.pickling import Pickler
from snet.model.users_files import imports_in


def gather_modules(net: Net) -> Modules:
    """Those that this process has imported, and those that they or the net import only when they run."""
    files: dict[str, ModuleFile] = {}
    wanted = [*sys.modules, *_Scanner().imports_of(net)]
    seen = {"__main__"}
    while wanted:
        if (name := wanted.pop()) in seen:
            continue
        seen.add(name)
        spec = _spec_of(name)
        if not (spec and spec.name == name and (path := users_file(spec))):
            continue
        # A file that has gone may not be needed. If it is, the core will say so.
        with contextlib.suppress(OSError):
            source = Path(path).read_bytes() if spec.origin else b""
            files[name] = ModuleFile(os.path.abspath(path), source)
            wanted += [name.partition(".")[0], spec.parent or name, *_imports_of_source(source, spec.parent)]
    return Modules(files)


def _spec_of(name: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this runs no package's code."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    parent, _, last = name.rpartition(".")
    if not parent:
        return None if name in sys.stdlib_module_names else PathFinder.find_spec(name)
    package = _spec_of(parent)
    if not (package and users_file(package) and package.submodule_search_locations):
        return None
    if spec := PathFinder.find_spec(last, list(package.submodule_search_locations)):
        spec.submodule_search_locations = list(spec.submodule_search_locations or ()) or None
        spec.name = name
    return spec


class _Scanner(Pickler):
    """Pickling comes upon all the code that travels by value."""

    def __init__(self) -> None:
        super().__init__(self, buffer_callback=lambda buffer: False)
        self._names: list[str] = []

    def imports_of(self, value: object) -> list[str]:
        self.dump(value)
        return self._names

    def write(self, data: bytes) -> None:
        pass

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            self._names += imports_in(value, None)
        return super().reducer_override(value)


@lru_cache(maxsize=1024)
def _imports_of_source(source: bytes, package: str | None) -> tuple[str, ...]:
    try:
        return tuple(imports_in(compile(source, "", "exec", dont_inherit=True), package))
    except (SyntaxError, ValueError):
        return ()
