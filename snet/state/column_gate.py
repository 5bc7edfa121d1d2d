"""Decides which batches of a fold or window are totalled in columns. The results do not show it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import TypeVar

from snet.columns.rows import Rows, columns_of, table_of
from snet.columns.table import Table

T = TypeVar("T")

# Importing NumPy takes as long as it saves on this many records.
_RECORDS_BEFORE_IMPORT = 30_000
# Setting up columns, and sending a table to each of two lanes, costs as much as this many records.
_FEWEST_RECORDS = 200
_LONGEST_REST = 32


class ColumnGate:
    """For one step on one core."""

    # By all steps in this process, since it imports NumPy only once.
    _records_seen = 0

    def __init__(self) -> None:
        self._failures = 0
        self._rest = 0

    @property
    def is_ready(self) -> bool:
        return ColumnGate._records_seen >= _RECORDS_BEFORE_IMPORT or "numpy" in sys.modules

    @property
    def is_resting(self) -> bool:
        """After several batches in a row were unfit, the next ones are likely to be so too."""
        return self._rest > 0

    def table_of(self, slices: Iterable[Rows]) -> Table:
        """A table for this step alone."""
        if not self.is_ready:
            return table_of(slices)
        from snet.state.columnar.packing import Packer

        packer = Packer()
        for rows in slices:
            packer.length += len(rows.items)
            for label, values in columns_of(rows):
                packer.add(label, values)
        return packer.table()

    def attempt(
        self, count: int, total: Callable[[], T], *, lanes: int = 2, is_worth_it: bool = False
    ) -> T | None:
        """What `total` makes of so many records, or None if they are to be taken one by one."""
        ColumnGate._records_seen += count
        if self.is_resting:
            self._rest -= 1
        elif is_worth_it or (2 * count >= _FEWEST_RECORDS * max(lanes, 2) and self.is_ready):
            try:
                result = total()
            except (Exception, SystemExit):
                # If a record is at fault, taking them one by one finds it.
                self._failures += 1
                self._rest = min(max(self._failures - 3, 0), _LONGEST_REST)
            else:
                self._failures = 0
                return result
        return None
