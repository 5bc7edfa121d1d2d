"""Provisional results: totals that a later result for the same key and bounds replaces."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterable, Iterator
from operator import itemgetter
from typing import Any

from snet.engine.keyed import Operator
from snet.engine.machine import Context
from snet.model.errors import ProgramError, blame
from snet.model.patterns import Record
from snet.model.units import Duration
from snet.state.aggregates import Aggregates, Totals
from snet.state.times import SECOND, span

# In every result of a step that gives provisional ones: whether it is the last word.
FINAL = "final"

# The aggregates whose results share nothing with their totals, and leave them fit to go on.
_FINISH_CLEANLY = frozenset({"count", "sum", "mean", "min", "max", "std", "distinct", "quantile"})


def interval_of(emit_every: Duration | None) -> float | None:
    """In seconds."""
    return None if emit_every is None else span(emit_every, "emit_every") / SECOND


def require_free_label(step: Operator, labels: Iterable[str]) -> None:
    if FINAL in labels:
        raise ProgramError(f"{step.title} marks its results with the label {FINAL!r}; rename your own")


def spare_totals(step: Operator, aggregates: Aggregates, key: Record, totals: Totals) -> Totals:
    """Totals that may be finished while the originals go on."""
    pairs = zip(aggregates.named.values(), totals, strict=True)
    try:
        return [total if a.kind in _FINISH_CLEANLY else copy.deepcopy(total) for a, total in pairs]
    except Exception as error:
        title = f"{step.title}, copying its totals for a provisional result,"
        raise blame(title, step.name, key, error)  # noqa: B904 - it sets the cause


class Changes:
    """The totals that have changed since they were last emitted, each by its slot and its window's end."""

    def __init__(self, context: Context) -> None:
        self._numbers = context.store("changed", itemgetter(0))
        self._queue = context.timers("changes")

    def add(self, slot: Hashable, end: int, number: int, path: Any = ()) -> None:
        """No two calls for one `end` have the same `number`, on any lane."""
        if self._numbers[slot, end] is None:
            self._numbers[slot, end] = number
            self._queue.push((end, number, slot, path))

    def discard(self, slot: Hashable, end: int) -> None:
        if self._numbers[slot, end] is not None:
            del self._numbers[slot, end]

    def take(self) -> Iterator[tuple[Any, ...]]:
        """The end, number, slot and path of each, in that order."""
        for change in self._queue.drain():
            end, number, slot, _ = change
            if self._numbers[slot, end] == number:
                del self._numbers[slot, end]
                yield change
