"""Reads a `.snet` file into a net."""

from __future__ import annotations

import os
from pathlib import Path

from snet.lang.linker import Library
from snet.model.errors import ProgramError
from snet.model.net import Net


def load(path: str | os.PathLike[str], net: str | None = None, boxes: object = None) -> Net:
    """The top-level net called `net`: by default the one named like the file, or else the only one.

    `boxes` is a module or mapping. It has a function or class for each box that the net uses, and may have
    an `snet.Net` for a separately compiled net; one that it lacks is read from `NAME.snet` beside the file.
    """
    if isinstance(boxes, str | os.PathLike):
        raise ProgramError(f"boxes is a module or a mapping, not the path {str(boxes)!r}. Import it first.")
    library = Library(boxes)
    entry = library.read(Path(path)).entry(net)
    for source, offset, problem in library.problems(entry).values():
        raise source.error(offset, problem)
    return entry


def outline(path: str | os.PathLike[str], net: str | None = None) -> Net:
    """The same net without its boxes' functions: enough to plan and draw, but not to run."""
    return Library().read(Path(path)).entry(net)
