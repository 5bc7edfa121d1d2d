"""The errands of a folder of parts. They write only into staging."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lpel.io.errands import Errand
from lpel.io.parts.formats import Notes, PartFormat
from lpel.io.parts.staging import Piece, Staging

if TYPE_CHECKING:
    from lpel.io.objects.path import ObjectPath


class StagedPart(NamedTuple):
    file: str
    shape: str


@dataclass
class Written:
    # Of the payloads that the errand was given.
    notes: Notes = field(default_factory=dict)
    # By partition, and by the name that each part is to have in the output.
    pieces: dict[str, Piece] = field(default_factory=dict)
    parts: dict[str, StagedPart] = field(default_factory=dict)
    altered: int = 0


@dataclass
class _Writing(Errand):
    format: PartFormat
    staging: Staging
    is_durable: bool

    def can_run_here(self) -> bool:
        return self.staging.is_claimed()

    def _stage(self, name: str, shares: Iterable[bytes], notes: Notes, written: Written) -> None:
        def write(path: str) -> None:
            written.altered += self.format.write(path, shares, notes)

        file = self.staging.add(write, is_durable=self.is_durable)
        written.parts[name] = StagedPart(file, self.format.shape(notes))


@dataclass
class Spool(_Writing):
    """Keeps payloads that do not make a part yet."""

    def run(self, payloads: Sequence[bytes]) -> Written:
        shares, notes = self.format.split(payloads)
        return Written(notes, self.staging.spool(shares, is_durable=self.is_durable))


@dataclass
class Compose(_Writing):
    """Makes each part of its pieces. Any payloads follow them, and there is then only one part."""

    parts: dict[str, list[Piece]]
    notes: Notes

    def run(self, payloads: Sequence[bytes]) -> Written:
        shares, notes = self.format.split(payloads)
        written, notes = Written(notes), self.format.merged(self.notes, notes)
        for name, pieces in self.parts.items():
            self._stage(name, chain(self.staging.shares_in(pieces), *shares.values()), notes, written)
        return written


@dataclass
class Reshape(_Writing):
    """Writes a part again, because a type has widened since."""

    name: str
    part: Path | ObjectPath
    notes: Notes

    def run(self, payloads: Sequence[bytes]) -> Written:
        part, written = self.part, Written()
        with part.open("rb") if isinstance(part, Path) else io.BufferedReader(part.open()) as file:
            self._stage(self.name, self.format.shares_in(file, self.name), self.notes, written)
        return written
