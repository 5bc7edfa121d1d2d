"""Figures over time, in bounded memory."""

from __future__ import annotations

from itertools import chain

MAX_ROWS = 2000

Row = dict[str, float]


class Timeline:
    """When it is full, neighbouring rows are averaged, so that it always covers the whole job."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._pending: list[Row] = []
        self._stride = 1

    def add(self, row: Row) -> None:
        self._pending.append(row)
        if len(self._pending) < self._stride:
            return
        self._rows.append(_mean(self._pending))
        self._pending = []
        if len(self._rows) == MAX_ROWS:
            self._rows = [_mean(self._rows[n : n + 2]) for n in range(0, MAX_ROWS, 2)]
            self._stride *= 2

    def rows(self, start: float) -> list[Row]:
        """With `t` counted from `start`."""
        rows = [*self._rows, _mean(self._pending)] if self._pending else self._rows
        return [row | {"t": row["t"] - start} for row in rows]


def _mean(rows: list[Row]) -> Row:
    if len(rows) == 1:
        return rows[0]
    columns = {name: [row[name] for row in rows if name in row] for name in dict.fromkeys(chain(*rows))}
    return {name: sum(values) / len(values) for name, values in columns.items()}
