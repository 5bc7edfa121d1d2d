"""A fold in columns: on the core that has a batch, and in its lanes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from snet.columns.table import Table
from snet.engine.storage.storage import Storage
from snet.state.columnar.batch import Batch
from snet.state.columnar.partials import NUMBER, Partials, Totalling
from snet.state.columnar.pile import Pile
from snet.state.columnar.results import Results, by_number
from snet.state.subtotals import Subtotals

_ROWS_AT_ONCE = 2048


def scatter(fold: Totalling, table: Table, lanes: int) -> dict[int, Partials]:
    """The subtotals for each lane. Any exception means that the table has to be taken record by record."""
    rows = Batch(table).rows(fold)
    return rows.reduced(fold, rows.groups()).with_key_groups(fold).by_lane(lanes)


def pile_of(fold: Totalling, storage: Storage) -> Pile:
    return Pile(fold, storage, None, partial(_merged, fold))


def numbered(rows: Partials, first: int) -> Partials:
    return rows.with_columns(**{NUMBER: rows.columns[NUMBER] + first})


def final_totals(fold: Totalling, pile: Pile, budget: float) -> Iterator[Partials]:
    """Empty the pile, in the order in which the keys first came. An empty table lets the lane pause."""
    return by_number(fold, (_merged(fold, rows) for rows in pile.pop_all()), budget)


def results(fold: Totalling, rows: Partials, position: int) -> Results:
    return Results((position, rows.columns[NUMBER]), rows.finished(fold), len(rows))


def subtotals(fold: Totalling, rows: Partials) -> Iterator[Subtotals]:
    """As Python's values, a slice at a time, with their numbers as positions."""
    rows = rows.sorted(NUMBER)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        numbers = some.columns[NUMBER].tolist()
        yield Subtotals(0, numbers, [()] * len(some), some.slots(fold), values=some.listed(fold))


def _merged(fold: Totalling, rows: Partials) -> Partials:
    return rows.merged(fold, rows.groups())
