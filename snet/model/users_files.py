"""Tells the user's own files from those of Python and of installed libraries."""

from __future__ import annotations

import contextlib
import os
import site
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec, resolve_name
from types import CodeType

from snet.model.bytecode import operations_within

# Every machine has these installed, wherever they lie.
RUNTIME_PACKAGES = ("governor", "hwmodel", "lpel", "snet")
# In a process that multiprocessing has spawned, the script's module has another name.
SPAWNED_SCRIPT = "__mp_main__"
SCRIPT_NAMES = ("__main__", SPAWNED_SCRIPT)


def is_installed(path: str) -> bool:
    return path.startswith(_library_folders()) or not {"site-packages", "dist-packages"}.isdisjoint(
        path.split(os.sep)
    )


def users_file_named(module: str) -> str | None:
    """The source of one of the user's modules, found without running any."""
    top, *rest = module.split(".")
    with contextlib.suppress(ImportError, ValueError):
        spec = None if top in RUNTIME_PACKAGES else find_spec(top)
        if spec is None:
            return None
        stems = [os.path.join(folder, *rest) for folder in spec.submodule_search_locations or ()]
        paths = [stem + end for stem in stems for end in (".py", os.sep + "__init__.py")]
        for path in paths or [spec.origin or ""] * (not rest):
            if path.endswith(".py") and os.path.isfile(path) and not is_installed(path):
                return path
    return None


def imports_in(code: CodeType, package: str | None) -> Iterator[str]:
    """The names in import statements, some of which are not modules."""
    every = operations_within(code)
    for (_, level), (_, members), (what, module) in zip(every, every[1:], every[2:], strict=False):
        if what == "IMPORT_NAME":
            with contextlib.suppress(ImportError):
                name = resolve_name("." * level + module, package)
                yield name
                yield from (f"{name}.{member}" for member in members or ())


@cache
def _library_folders() -> tuple[str, ...]:
    folders = (sysconfig.get_path("stdlib"), *site.getsitepackages())
    return ("<frozen ", *(os.path.join(folder, "") for folder in folders))
