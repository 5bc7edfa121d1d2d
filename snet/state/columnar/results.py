"""Results in columns, on their way from a lane to the core that merges them with those of other lanes."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from snet.columns.table import Table
from snet.engine.keyed import Emitted, Rank
from snet.engine.storage.storage import Storage
from snet.state.columnar.groups import order_by
from snet.state.columnar.partials import NUMBER, Partials, Totalling
from snet.state.columnar.pile import Pile
from snet.state.columnar.vectors import Array, Vector, joined

# Bounds the Python objects that are made at once.
_MOST_ROWS, _MOST_BYTES = 16_384, 500_000


@dataclass(slots=True)
class Results:
    """In the order of their ranks. Each member of a rank is a column, or the same for all."""

    ranks: tuple[Array | int, ...]
    columns: dict[str, Vector]
    count: int

    def __getitem__(self, span: slice) -> Results:
        ranks = tuple(member if isinstance(member, int) else member[span] for member in self.ranks)
        columns = {label: column[span] for label, column in self.columns.items()}
        return Results(ranks, columns, len(range(self.count)[span]))

    def rank(self, row: int) -> Rank:
        return tuple(member if isinstance(member, int) else int(member[row]) for member in self.ranks)

    def between(self, above: Rank, through: Rank) -> Results:
        """As `Emitted.between`."""
        rows = range(self.count)
        start = 0 if above is None else bisect_right(rows, above, key=self.rank)
        return self[start : None if through is None else bisect_right(rows, through, key=self.rank)]

    def table(self) -> Table:
        return Table({label: column.tolist() for label, column in self.columns.items()}, self.count)

    def as_records(self) -> Emitted:
        ranks = zip(*(member.tolist() for member in self._rank_columns()), strict=True)
        return Emitted(list(ranks), [()] * self.count, self.table().records())

    @staticmethod
    def merged(shares: Sequence[Results]) -> Table | None:
        """None unless all have the same labels."""
        if len({tuple(share.columns) for share in shares}) > 1:
            return None
        if len(shares) == 1:
            return shares[0].table()
        order = order_by(*map(np.concatenate, zip(*(share._rank_columns() for share in shares), strict=True)))
        columns = {
            label: joined([share.columns[label] for share in shares])[order] for label in shares[0].columns
        }
        return Results((), columns, len(order)).table()

    def _rank_columns(self) -> list[Array]:
        return [np.broadcast_to(member, self.count) for member in self.ranks]


def in_slices(rows: Partials) -> Iterator[Partials]:
    step = min(_MOST_BYTES * len(rows) // (rows.bytes + 1) + 1, _MOST_ROWS)
    return (rows[start : start + step] for start in range(0, max(len(rows), 1), step))


def by_number(step: Totalling, tables: Iterable[Partials], budget: float) -> Iterator[Partials]:
    """Their rows in the order of their first records, however many. An empty table lets the lane pause."""
    # No state is saved in the middle of a part, so these pages stay here.
    storage = Storage(budget=budget)
    try:
        sorter = Pile(step, storage, NUMBER, None)
        for table in tables:
            sorter.add(table)
            yield table[:0]
        while sorter:
            yield from in_slices(sorter.pop().sorted(NUMBER))
    finally:
        storage.close()
