"""Finds the functions and the separately compiled nets that programs name."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from snet.lang.boxes import DeclaredBox
from snet.lang.program import Program
from snet.lang.source import Source
from snet.model.errors import ProgramError
from snet.model.net import Net, Step

MAX_LINKED_DEPTH = 8


class MissingNet(Step):
    """Stands in for a separately compiled net that could not be had."""

    kind = "net"

    def __init__(self, name: str) -> None:
        self.name = name


class Library:
    """The names in `boxes`, a module or mapping, and then the `.snet` files beside a program.

    What cannot be found is only noted, because it matters only if the net to be run uses it.
    """

    def __init__(self, boxes: object = None) -> None:
        self._boxes = boxes
        self._programs: dict[Path, Program | ProgramError] = {}
        self._reading: list[Path] = []
        self._problems: dict[Net, tuple[Source, int, str]] = {}

    def read(self, path: Path) -> Program:
        if path not in self._programs:
            if path in self._reading:
                raise ProgramError("a net cannot contain itself; repeat it with a star or feedback")
            if len(self._reading) > MAX_LINKED_DEPTH:
                raise ProgramError(f"files refer to each other over {MAX_LINKED_DEPTH} deep")
            self._reading.append(path)
            try:
                self._programs[path] = Program(Source(path), self)
            except ProgramError as error:
                self._programs[path] = error
            self._reading.pop()
        program = self._programs[path]
        if isinstance(program, ProgramError):
            raise program
        return program

    def problems(self, *nets: Net) -> dict[Net, tuple[Source, int, str]]:
        """The parts of `nets` that cannot run, each with its place and the reason."""
        used, unseen = set(), list(nets)
        while unseen:
            if (part := unseen.pop()) not in used:
                used.add(part)
                unseen += part.parts
        return {part: problem for part, problem in self._problems.items() if part in used}

    def bind(self, box: DeclaredBox, source: Source, offset: int) -> None:
        implementation = self._find(box.name)
        try:
            if implementation is None:
                raise ProgramError(
                    f"box {box.name!r} has no Python function. Define one of that name, "
                    "and pass its module as boxes= or its file as --boxes."
                )
            box.bind(implementation)
        except ProgramError as error:
            self._problems[box] = (source, offset, str(error))

    def external(self, name: str, source: Source, offset: int) -> Net:
        found = self._find(name)
        if isinstance(found, Net):
            return found
        path = source.path.with_name(f"{name}.snet")
        try:
            if path.exists():
                return self.read(path).entry(name)
            problem = (
                f"{name!r} is not defined before this, nor a net among the boxes, and there is no {path}"
            )
        except (ProgramError, OSError) as error:
            problem = f"cannot use {name!r} from {path}: {error}"
        missing = MissingNet(name)
        self._problems[missing] = (source, offset, problem)
        return missing

    def _find(self, name: str) -> object:
        return self._boxes.get(name) if isinstance(self._boxes, Mapping) else getattr(self._boxes, name, None)
