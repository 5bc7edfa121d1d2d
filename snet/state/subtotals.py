"""What travels to a fold's lanes in the place of records."""

from __future__ import annotations

from dataclasses import dataclass

from snet.engine.keyed import Partition


@dataclass(slots=True)
class Subtotals(Partition):
    """A batch that is already folded: a row for each key, and in `values` the totals of each aggregate.

    Positions only say in which order the keys first came.
    """

    # Records that came after those, and were not folded.
    rest: Partition | None = None

    def __len__(self) -> int:
        return len(self.keys) + (len(self.rest.keys) if self.rest else 0)
