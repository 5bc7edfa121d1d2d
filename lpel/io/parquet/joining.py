"""One Parquet file that the cores encode. They write parts, whose row groups the client puts end to end."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO

from lpel.io.parquet import footer as f
from lpel.io.partial import Partial, remove
from lpel.io.parts.folder import Folder

# Fields as parquet.thrift numbers them: of the file, of a row group and of a column chunk.
_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _GROUP_OFFSET, _ORDINAL = 1, 5, 7
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3
# In a chunk's metadata: the offsets of its data, index and dictionary pages, and of its Bloom filter.
_PAGE_OFFSETS = (9, 10, 11, 14)
# A page index has offsets inside it, so a chunk does without.
_PAGE_INDEX = (4, 5, 6, 7)

_COPIED_BYTES = 1 << 20


class JoinedParts(Folder):
    """Stands for a folder, in a job without checkpoints. `finish` gets the parts at the end."""

    staging: Path
    # Enough for a row group, and little for a core to hold.
    part_bytes = 32 << 20

    def __init__(self, name: str, path: str, check: Callable[[], None], finish: Callable[[list[Path]], None]):
        super().__init__(name, overwrite=False)
        self.path = path
        self._check = check
        self._finish = finish
        self._claim: Partial | None = None

    def check(self) -> None:
        self._check()

    def open(self) -> int:
        self._claim = Partial.beside(os.path.realpath(self.path), None)
        self.staging = Path(self._claim.path)
        self.staging.mkdir(0o700)
        return 0

    def replaces(self) -> bool:
        """So that nothing is committed before the end."""
        return True

    def parts(self) -> dict[str, int]:
        return {}

    def commit(self, files: dict[str, str]) -> None:
        self._finish([self.staging / staged for staged in files.values()])

    def close(self) -> None:
        self.abort()

    def abort(self) -> None:
        claim, self._claim = self._claim, None
        if claim:
            # Under another name, no core that is still at work can add a file to it.
            remove(str(self.staging.rename(self.staging.with_suffix(".old.partial"))))
            claim.forget()


def join(parts: Iterable[Path], output: BinaryIO) -> None:
    """There is at least one, and all have the same schema. Each is removed once it has been copied."""
    at, rows, groups = output.write(f.MAGIC), 0, list[bytes]()
    for path in parts:
        with open(path, "rb") as part:
            end, metadata = f.metadata_of(part)
            shift = at - part.seek(len(f.MAGIC))
            while data := part.read(min(end - part.tell(), _COPIED_BYTES)):
                at += output.write(data)
        path.unlink()
        rows += metadata[_ROWS][1]
        groups += (f.packed(_shifted(group, shift)) for group in metadata[_ROW_GROUPS][1][1])
    metadata[_ROWS], metadata[_ROW_GROUPS] = (metadata[_ROWS][0], rows), (f.LIST, (f.STRUCT, groups))
    output.write(f.ending(f.packed(metadata)))


def _shifted(group: f.Element, shift: int) -> f.Element:
    def move(element: f.Element, *fields: int) -> None:
        for field in fields:
            if offset := f.number(element, field):
                element[field] = element[field][0], offset + shift

    group.pop(_ORDINAL, None)
    move(group, _GROUP_OFFSET)
    for chunk in group[_COLUMNS][1][1]:
        move(chunk, _CHUNK_OFFSET)
        move(chunk[_CHUNK_METADATA][1], *_PAGE_OFFSETS)
        for field in _PAGE_INDEX:
            chunk.pop(field, None)
    return group
