"""Where files wait until they are committed: a place that no reader of the output looks into.

Every file gets a new random name, so two runs of one errand never meet.
"""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lpel.scratch import scratch_folder

if TYPE_CHECKING:
    from lpel.io.objects.path import ObjectPath

_LENGTH_BYTES = 8


class Piece(NamedTuple):
    """Some of a partition's shares, each after its length, in a file that has those of others too."""

    file: str
    start: int
    stop: int


@dataclass(frozen=True)
class Staging:
    place: Path | ObjectPath
    # The name of a file that this run's client has made. Whoever sees it sees the same folder, whatever
    # other machines have at that path, and knows that the run has been neither ended nor replaced.
    token: str = field(default_factory=lambda: f"run-{secrets.token_hex(12)}")

    def claim(self) -> None:
        (self.place / self.token).write_bytes(b"")

    def is_claimed(self) -> bool:
        return (self.place / self.token).is_file()

    def names(self) -> set[str]:
        return set(os.listdir(self.place) if isinstance(self.place, Path) else self.place.listing())

    def keep_only(self, names: Collection[str]) -> None:
        for name in self.names() - {*names, self.token}:
            (self.place / name).unlink(missing_ok=True)

    def add(self, write: Callable[[str], None], *, is_durable: bool) -> str:
        """`write` is given a local path. Says what the file is called."""
        target = self.place / secrets.token_hex(12)
        if isinstance(target, Path):
            target.touch()
            write(str(target))
            if is_durable:
                with open(target, "r+b") as file:
                    os.fsync(file.fileno())
            return target.name
        with scratch_folder() as folder:
            write(path := os.path.join(folder, target.name))
            with open(path, "rb") as written:
                target.upload(written)
        # On a disk, nothing can be written into a folder that has been removed.
        if not self.is_claimed():
            target.unlink(missing_ok=True)
            raise FileNotFoundError(0, "another job has taken the output over")
        return target.name

    def spool(self, shares: dict[str, list[bytes]], *, is_durable: bool) -> dict[str, Piece]:
        spans = {}

        def write(path: str) -> None:
            with open(path, "wb") as file:
                for folder, own in shares.items():
                    start = file.tell()
                    for share in own:
                        file.writelines([len(share).to_bytes(_LENGTH_BYTES), share])
                    spans[folder] = start, file.tell()

        name = self.add(write, is_durable=is_durable)
        return {folder: Piece(name, *span) for folder, span in spans.items()}

    def shares_in(self, pieces: Iterable[Piece]) -> Iterator[bytes]:
        for piece in pieces:
            data, at = self._read(piece), 0
            if len(data) != piece.stop - piece.start:
                raise OSError(0, f"{self.place / piece.file} has been cut short")
            while at < len(data):
                start = at + _LENGTH_BYTES
                at = start + int.from_bytes(data[at:start])
                yield data[start:at]

    def _read(self, piece: Piece) -> bytes:
        path = self.place / piece.file
        if not isinstance(path, Path):
            with contextlib.closing(path.open()) as stored:
                return stored.read_range(piece.start, piece.stop)
        with open(path, "rb") as file:
            file.seek(piece.start)
            return file.read(piece.stop - piece.start)
