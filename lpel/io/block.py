"""Input that becomes records on the cores, so that the client only has to cut it up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lpel.io.splits import SharedFile
from snet import Record
from snet.model.labels import Labels

# Takes a `MalformedRecord`, and raises it unless the job sets such records aside.
Reject = Callable[[Exception], None]


class Block:
    """Part of a source's input. The source has said how many items, such as lines, it holds."""

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        """Its records, and how many of its items were blank: neither a record nor rejected."""
        raise NotImplementedError

    def trimmed_records(self, needed: Labels, reject: Reject) -> tuple[list[Record], int]:
        """As `records`, but labels that are not `needed` may be left out."""
        return self.records(reject)

    def by_source(self) -> tuple[Mapping[str, Sequence[Any]], bytes | None] | None:
        """For a batch of a merge: each source's chunks or lists of records, which may still lack its name.

        If there are several, also the number of each item's source.
        """
        return None

    def shared_files(self) -> list[SharedFile]:
        """Those that a core reads it from."""
        return []

    def open_on_core(self) -> None:
        """Called before anything is read. Raises `Unseen` if this core cannot."""

    @property
    def surplus(self) -> int:
        """How many more items it has than the source has said, which can only guess that of a split."""
        return 0

    def each_record(self, reject: Reject) -> Iterator[Record] | None:
        """Its records one by one, if it has no blanks and is better run while each is still in the cache."""
        return None


def refuse(error: Exception) -> None:
    raise error
