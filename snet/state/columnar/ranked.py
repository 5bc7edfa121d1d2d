"""The totals of `first`, `last` and `top` for many rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, count
from typing import Any, Self

import numpy as np

from snet.state.aggregates import Aggregate, whole_record
from snet.state.columnar.groups import Groups, order_by
from snet.state.columnar.totals import Ragged, Totals, require_unmixed
from snet.state.columnar.vectors import (
    MANY,
    Array,
    Nested,
    Texts,
    Undecoded,
    Unfit,
    Vector,
    as_texts,
    cut,
    objects,
    runs,
    vector_of,
)


class Ranked(Ragged):
    """Its items are the entries of `snet.state.ranking`: a rank, a time, and what the result shows.

    A whole record may be shown as the bytes of its line of JSON, which is decoded only if it has won.
    """

    name = "ranked"
    is_ordered = True

    @classmethod
    def of(cls, aggregate: Aggregate, totals: Sequence[Any]) -> Self:
        require_unmixed(aggregate, totals)
        if aggregate.kind in ("first", "last"):
            totals = [[total] if total else [] for total in totals]
        entries = list(chain.from_iterable(totals))
        ranks = vector_of([entry[0][0] for entry in entries])
        require_plain_ranks(ranks)
        times = np.array([entry[0][1] for entry in entries], np.int64)
        sizes = np.fromiter(map(len, totals), np.int64, len(totals))
        return cls(sizes, ranks, times, objects([entry[1] for entry in entries]))

    def reduced(self, aggregate: Aggregate, groups: Groups) -> Totals:
        _, ranks, times, shown = self.vectors
        owners, items = self._owners(groups).codes, np.arange(len(times))
        # The lowest scores win.
        scores = [np.zeros(len(items), np.int64), times, items]
        # Text is slow to sort, and an entry that has no rival needs no score.
        rivals = np.flatnonzero(np.bincount(owners)[owners] > 1)
        scores[0][rivals] = _scores(ranks[rivals])
        if aggregate.kind != "first":
            scores = [~scores[0], ~times, ~items if aggregate.kind == "last" else items]
        most, has_ties = aggregate.keeps
        for score in () if most > 1 else scores[: 1 if has_ties else 3]:
            own, score = Groups(owners[items], groups.size), score[items]
            items = items[score == own.best(score, np.minimum)[own.codes]]
        items = items[order_by(owners[items], scores[0][items], scores[1][items])]
        sizes = np.bincount(owners[items], minlength=groups.size)
        if most > 1:
            starts, kept = sizes.cumsum() - sizes, np.minimum(sizes, most)
            if has_ties:
                least = scores[0][items[np.repeat(starts + kept - 1, sizes)]]
                kept = np.bincount(owners[items[scores[0][items] <= least]], minlength=groups.size)
            items, sizes = items[runs(starts, kept)], kept
        ranks = as_texts(ranks[items]) if len(items) >= MANY else ranks[items]
        return Ranked(sizes, ranks, times[items], shown[items])

    def listed(self, aggregate: Aggregate) -> list[Any]:
        ranks, times, shown = (
            each.tolist() for each in (*self.vectors[1:3], _shown(aggregate, self.vectors[3]))
        )
        rows = cut(list(zip(zip(ranks, times, strict=True), shown, strict=True)), self.vectors[0])
        if aggregate.kind in ("first", "last"):
            return [row[0] if row else None for row in rows]
        return rows if aggregate.keeps[1] else list(map(tuple, rows))

    def finished(self, aggregate: Aggregate) -> Vector:
        sizes, *_, shown = self.vectors
        if shown.dtype.kind == "O":
            # Overlapping windows share their entries.
            shown = objects([value.copy() if type(value) is dict else value for value in shown])
            shown = _shown(aggregate, shown)
        if aggregate.kind not in ("first", "last"):
            return Nested(sizes, shown)
        if sizes.all():
            return shown
        found = np.full(len(sizes), None, object)
        found[sizes > 0] = objects(shown.tolist())
        return found


def _shown(aggregate: Aggregate, values: Any) -> Any:
    return Undecoded(values) if aggregate.given.of is whole_record and values.dtype.kind == "O" else values


def require_plain_ranks(ranks: Vector) -> None:
    """Only numbers and text are sure to have one order."""
    if ranks.dtype.kind == "O" and not (
        (kinds := set(map(type, ranks.tolist()))) <= {int, float} or kinds == {str}
    ):
        raise Unfit


def _scores(ranks: Vector) -> Array:
    """Whole numbers in the same order."""
    if ranks.dtype.kind == "i":
        return ranks  # type: ignore[return-value]
    if ranks.dtype.kind == "f":
        # The sum turns -0.0 into 0.0. Floats of one sign are in the order of their bits.
        bits = (np.asarray(ranks) + 0.0).view(np.int64)
        return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
    if isinstance(ranks, Texts):
        import pyarrow.compute as pc

        from snet.columns.conversion import numpy_of

        return numpy_of(pc.rank(ranks.array, tiebreaker="min")).astype(np.int64)
    require_plain_ranks(ranks)
    values = ranks.tolist()
    places = dict(zip(sorted(dict.fromkeys(values)), count()))
    return np.fromiter(map(places.__getitem__, values), np.int64, len(values))
