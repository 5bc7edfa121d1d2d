"""Keeps a user's file, such as `governor.py`, from standing in for our package of the same name.

`import lpel` runs this, so it imports next to nothing.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

PACKAGES = ("governor", "hwmodel", "lpel", "snet")
# The folder that holds them.
HOME = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
# What the runtime imports of Python's own library only when a job needs it, and what that imports in turn.
_IMPORTED_LATE = {
    "bz2", "concurrent", "csv", "ctypes", "difflib", "fcntl", "fractions", "glob", "gzip", "hashlib", "json",
    "logging", "lzma", "queue", "random", "resource", "shutil", "socket", "statistics", "string",
    "subprocess", "tempfile", "tomllib", "zoneinfo",
}  # fmt: skip


def claim_names() -> None:
    """From now on these names mean our packages, whatever else is on `sys.path`."""
    sys.meta_path.insert(0, _Finder)
    for name in PACKAGES:
        if module := sys.modules.get(name):
            if (file := getattr(module, "__file__", None)) and not _is_ours(name, file):
                raise ImportError(advice(name, file))
            _explain_missing_names(module)


def claim_standard_names() -> None:
    """For a process of our own, before a user's folder goes first on `sys.path`. It may hold a `csv.py`."""
    _Finder.standard_paths = [library := os.path.dirname(os.__file__), os.path.join(library, "lib-dynload")]


def namesake(name: str, folders: Sequence[str] | None = None) -> str | None:
    """The user's file that Python would import under this name."""
    spec = PathFinder.find_spec(name, folders)
    return spec.origin if spec and spec.origin and not _is_ours(name, spec.origin) else None


def advice(name: str, file: str) -> str:
    return f"{file} has the name of RALPEL's package {name!r}. Rename it, for example to my_{name}.py."


def _is_ours(name: str, file: str) -> bool:
    return os.path.realpath(os.path.dirname(file)) == os.path.realpath(os.path.join(HOME, name))


class _Finder:
    standard_paths: Sequence[str] = ()

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in _IMPORTED_LATE and cls.standard_paths:
            return PathFinder.find_spec(name, cls.standard_paths)
        spec = PathFinder.find_spec(name, [HOME]) if name in PACKAGES else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _explain_missing_names(module)


def _explain_missing_names(package: ModuleType) -> None:
    """`from governor import Mine` is meant for the user's file, and Python's own error would not say so."""
    own = vars(package).get("__getattr__")

    def look_up(name: str) -> object:
        try:
            if own:
                return own(name)
        except AttributeError:
            pass
        file = None if name.startswith("__") else namesake(package.__name__)
        if file and not PathFinder.find_spec(name, package.__path__):
            with open(file, "rb") as source:
                if name.encode() in source.read():
                    raise ImportError(f"cannot import {name!r}: {advice(package.__name__, file)}")
        raise AttributeError(f"module {package.__name__!r} has no attribute {name!r}")

    vars(package)["__getattr__"] = look_up
