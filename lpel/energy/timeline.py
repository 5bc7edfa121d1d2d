"""Figures over time, in bounded memory."""

from __future__ import annotations

MAX_ROWS = 2000
# The least time that a row covers, however often the governor is asked.
ROW_SECONDS = 0.05

Row = dict[str, float]


class Timeline:
    """When it is full, neighbouring rows are averaged, so that it always covers the whole job."""

    def __init__(self) -> None:
        self._spans: list[_Span] = []
        self._width = 0.0

    def add(self, row: Row, seconds: float) -> None:
        """`row` holds means over this many seconds, and the longest latency in them."""
        if not self._spans or self._spans[-1].seconds >= self._width:
            if len(self._spans) == MAX_ROWS:
                self._halve()
            self._spans.append(_Span())
        self._spans[-1].add(row, seconds)

    def rows(self, start: float) -> list[Row]:
        """With `t` counted from `start`."""
        return [span.row | {"t": span.row["t"] - start} for span in self._spans]

    def _halve(self) -> None:
        for first, second in zip(self._spans[::2], self._spans[1::2], strict=True):
            first.add(second.row, second.seconds)
        del self._spans[1::2]
        self._width = sorted(span.seconds for span in self._spans)[len(self._spans) // 2] * (1 - 1e-6)


class _Span:
    __slots__ = ("row", "seconds")

    def __init__(self) -> None:
        self.row: Row = {}
        self.seconds = 0.0

    def add(self, row: Row, seconds: float) -> None:
        self.seconds += seconds
        if not self.row:
            self.row = row.copy()
            return
        means, weight = self.row, seconds / self.seconds
        for name, value in row.items():
            old = means.get(name, value)
            means[name] = max(old, value) if name == "latency" else value + (old - value) * (1 - weight)
