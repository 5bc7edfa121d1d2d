"""Looks for what may go wrong in a valid program, without running it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from snet.lang.linker import Library, MissingNet
from snet.lang.program import Program
from snet.model.errors import ProgramError
from snet.model.net import Named, Net, Parallel, Serial, Split
from snet.model.patterns import Variant, show
from snet.model.routing import Types


def check(path: Path) -> list[str]:
    """Warnings about the program's entry net, or without one about all its top-level nets.

    Raises `ProgramError` if the program is not valid.
    """
    library = Library()
    program = library.read(path)
    nets = [program.nets[path.stem]] if path.stem in program.nets else list(program.nets.values())
    found = [problem for part, problem in library.problems(*nets).items() if isinstance(part, MissingNet)]
    found += [(program.source, *problem) for problem in _routing_problems(program, nets)]
    return [source.point(offset, f"warning: {problem}") for source, offset, problem in found]


def _routing_problems(program: Program, nets: list[Named]) -> Iterator[tuple[int, str]]:
    stranded: dict[Net, set[str]] = {}
    types = Types(lambda part, labels: stranded.setdefault(part, set()).add(show(labels)))
    for net in nets:
        try:
            for labels in _likely_inputs(net, types):
                types.flows(net, labels)
        except ProgramError as error:
            yield program.offsets[net], str(error)
        for part, shown in stranded.items():
            first, *others = sorted(shown, key=lambda labels: (len(labels), labels))
            more = f" (and {len(others)} more)" if others else ""
            # A part that comes from another file has no place in this one.
            offset = program.offsets.get(part, program.offsets[net])
            yield offset, f"the record type {first}{more} {_fate(part)}"
        stranded.clear()


def _likely_inputs(net: Net, types: Types) -> list[Variant]:
    """The net's variants, and those of its first part that no widening gets through the rest."""
    variants = list(types.variants(net))
    if isinstance(net, Serial) or (isinstance(net, Named) and net.inputs is None):
        inner = _likely_inputs(net.parts[0], types)
        variants += [labels for labels in inner if not any(labels <= variant for variant in variants)]
    return variants


def _fate(part: Net) -> str:
    if isinstance(part, Parallel):
        return "can reach this parallel, but matches no branch"
    if isinstance(part, Split):
        return f"can reach this split, but lacks {part.key}"
    return f"can reach {part.name!r}, but does not match its input"
