"""One aggregate's totals for many rows. Each form holds in vectors what the aggregate keeps in objects.

A record is a total of its own, so one reduction serves a core's records and a lane's subtotals alike.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np

from snet.state.aggregates import Aggregate
from snet.state.columnar.groups import Groups
from snet.state.columnar.vectors import (
    EXACT,
    FLOAT,
    WHOLE,
    Array,
    Nested,
    Texts,
    Unfit,
    Vector,
    cut,
    items_in,
    joined,
    magnitude,
    numbers_of,
    objects,
    vector_of,
)
from snet.state.mixed import is_mixed
from snet.state.sums import HUGE, layers

_LOW_BITS = 32
_LOW = (1 << _LOW_BITS) - 1
# However many such floats are added, the sum stays below what `layers` can cut up.
_LARGEST_TERM = HUGE / 2**64


class Unmergeable(Exception):
    """The totals in this row could not be merged with earlier ones. The cause says why."""

    def __init__(self, row: int) -> None:
        self.row = row


class Totals:
    # Checkpoints hold it.
    name: ClassVar[str]
    # Whether the order of the rows can show in a reduction.
    is_ordered = False

    def __init__(self, *vectors: Any) -> None:
        self.vectors = vectors

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(*(vector[rows] for vector in self.vectors))

    @classmethod
    def joined(cls, parts: Sequence[Totals]) -> Self:
        return cls(*map(joined, zip(*(part.vectors for part in parts), strict=True)))

    @classmethod
    def of(cls, aggregate: Aggregate, totals: Sequence[Any]) -> Self:
        """The reverse of `listed`."""
        raise Unfit

    def reduced(self, aggregate: Aggregate, groups: Groups) -> Totals:
        """A row for each group."""
        raise NotImplementedError

    def listed(self, aggregate: Aggregate) -> list[Any]:
        """As the aggregate itself keeps them."""
        raise NotImplementedError

    def finished(self, aggregate: Aggregate) -> Vector:
        require_unmixed(aggregate, totals := self.listed(aggregate))
        return objects(list(map(aggregate.finish, totals)))


def require_unmixed(aggregate: Aggregate, totals: Sequence[Any]) -> None:
    if aggregate.best and any(map(is_mixed, totals)):
        raise Unfit


class Objects(Totals):
    """Any totals. Rows may share one, so none is ever changed."""

    name = "objects"
    is_ordered = True

    @classmethod
    def of(cls, aggregate: Aggregate, totals: Sequence[Any]) -> Self:
        return cls(objects(totals))

    def reduced(self, aggregate: Aggregate, groups: Groups) -> Totals:
        assert aggregate.merge
        [totals], sizes = self.vectors, groups.sizes()
        merged, merge = totals[groups.firsts()].tolist(), aggregate.merge
        for code in np.flatnonzero(sizes > 1).tolist():
            merged[code] = aggregate.start()
        rows = np.flatnonzero(sizes[groups.codes] > 1)
        for row, code, total in zip(rows.tolist(), groups.codes[rows].tolist(), totals[rows], strict=True):
            try:
                merged[code] = merge(merged[code], total)
            except Exception as error:
                raise Unmergeable(row) from error
        return Objects(objects(merged))

    def listed(self, aggregate: Aggregate) -> list[Any]:
        return self.vectors[0].tolist()


class Counts(Totals):
    name = "counts"

    @classmethod
    def of(cls, aggregate: Aggregate, totals: Sequence[Any]) -> Self:
        return cls(np.array(totals, np.int64))

    def reduced(self, aggregate: Aggregate, groups: Groups) -> Totals:
        [counts] = self.vectors
        return Counts(groups.add(counts))

    def listed(self, aggregate: Aggregate) -> list[Any]:
        return self.finished(aggregate).tolist()

    def finished(self, aggregate: Aggregate) -> Array:
        return self.vectors[0].astype(np.int64, copy=False)


class Sums(Totals):
    """The number of values, and whether any is a float. Then the sum of the whole numbers in two halves,
    which do not wrap round, and a row of floats whose exact sum is that of the others.
    """

    name = "sums"

    @classmethod
    def of_numbers(cls, values: Array, kinds: Array) -> Self:
        is_float = kinds == FLOAT
        whole, floats = values, np.zeros((len(values), 0))
        if values.dtype.kind == "f":
            whole, floats = (
                np.where(is_float, 0, values).astype(np.int64),
                np.where(is_float, values, 0)[:, None],
            )
        return cls(kinds > 0, is_float, whole >> _LOW_BITS, whole & _LOW, _tame(floats))

    @classmethod
    def of(cls, aggregate: Aggregate, totals: Sequence[Any]) -> Self:
        sums, counts = zip(*totals, strict=True) if aggregate.kind == "mean" else (totals, [0] * len(totals))
        whole, terms = [each[0] for each in sums], [term for each in sums for term in each[1:]]
        if set(map(type, whole)) - {int} or set(map(type, terms)) - {float} or max(map(abs, whole)) >> 90:
            raise Unfit
        sizes = np.fromiter(map(len, sums), np.int64, len(sums)) - 1
        floats = np.zeros((len(sums), sizes.max()))
        floats[np.arange(floats.shape[1]) < sizes[:, None]] = terms
        high, low = (half.astype(np.int64) for half in (objects(whole) >> _LOW_BITS, objects(whole) & _LOW))
        return cls(np.array(counts, np.int64), sizes > 0, high, low, _tame(floats))

    @classmethod
    def joined(cls, parts: Sequence[Totals]) -> Self:
        *flat, floats = zip(*(part.vectors for part in parts), strict=True)
        width = max(each.shape[1] for each in floats)
        wide = (
            each if each.shape[1] == width else np.pad(each, [(0, 0), (0, width - each.shape[1])])
            for each in floats
        )
        return cls(*map(np.concatenate, (*flat, list(wide))))

    def reduced(self, aggregate: Aggregate, groups: Groups) -> Totals:
        counts, has_floats, high, low, floats = self.vectors
        if magnitude(high) * len(high) >= 1 << 62:
            raise Unfit
        low, sums = groups.add(low), []
        if floats.size:
            codes = np.repeat(groups.codes, floats.shape[1])
            sums = [np.bincount(codes, layer, groups.size) for layer in layers(floats.ravel())]
        floats = np.stack(sums, axis=1) if sums else np.zeros((groups.size, 0))
        high = groups.add(high) + (low >> _LOW_BITS)
        return Sums(groups.add(counts), groups.add(has_floats) > 0, high, low & _LOW, floats)

    def listed(self, aggregate: Aggregate) -> list[Any]:
        counts, has_floats, high, low, floats = (vector.tolist() for vector in self.vectors)
        rows = zip(high, low, has_floats, floats, strict=True)
        sums = [[(high << _LOW_BITS) + low, *((terms or [0.0]) if n else ())] for high, low, n, terms in rows]
        return sums if aggregate.kind == "sum" else list(map(list, zip(sums, map(int, counts), strict=True)))

    def finished(self, aggregate: Aggregate) -> Vector:
        counts, has_floats, high, low, floats = self.vectors
        if magnitude(high) >= EXACT >> _LOW_BITS or not np.isfinite(floats).all():
            return super().finished(aggregate)
        sums = whole = (high << _LOW_BITS) + low
        if has_floats.any():
            terms = zip(whole.tolist(), *floats.T.tolist(), strict=True)
            sums = np.fromiter(map(math.fsum, terms), np.float64, len(whole))
        if aggregate.kind == "mean":
            means = sums / np.maximum(counts, 1)
            return means if counts.all() else np.where(counts, means.astype(object), np.array(None))
        if sums is whole or has_floats.all():
            return sums
        return np.where(has_floats, sums.astype(object), whole.astype(object))


def _tame(floats: Array) -> Array:
    if floats.size and np.isfinite(floats[np.abs(floats) >= _LARGEST_TERM]).any():
        raise Unfit
    return floats


class Extremes(Totals):
    """Values, and the kind of each."""

    name = "extremes"

    @property
    def is_ordered(self) -> bool:  # type: ignore[override]
        """The first of equals wins, and 1 equals 1.0."""
        return bool(self.vectors[0].dtype.kind == "f")

    @classmethod
    def of(cls, aggregate: Aggregate, totals: Sequence[Any]) -> Self:
        return cls(*numbers_of(list(totals)))

    @classmethod
    def joined(cls, parts: Sequence[Totals]) -> Self:
        values, kinds = zip(*(part.vectors for part in parts), strict=True)
        whole = [each for each in values if each.dtype.kind == "i"]
        if len(whole) < len(values) and any(magnitude(each) >= EXACT for each in whole):
            raise Unfit
        return cls(np.concatenate(values), np.concatenate(kinds))

    def reduced(self, aggregate: Aggregate, groups: Groups) -> Totals:
        values, kinds = self.vectors
        if not kinds.all():
            rows = np.flatnonzero(kinds)
            values, kinds, groups = values[rows], kinds[rows], Groups(groups.codes[rows], groups.size)
        best = groups.best(values, np.minimum if aggregate.kind == "min" else np.maximum)
        best_kinds = np.zeros(groups.size, np.int8)
        if values.dtype.kind == "i":
            best_kinds[groups.codes] = WHOLE
            return Extremes(best, best_kinds)
        # NaN beats everything. Backwards, so that the first of equals is written last.
        winners = np.flatnonzero((values == best[groups.codes]) | (values != values))[::-1]
        if not aggregate.first_wins:
            # By `repr`: -0.0, then 0, then 0.0.
            is_minus_zero = (values[winners] == 0) & np.signbit(values[winners])
            winners = winners[np.where(is_minus_zero, 0, kinds[winners]).argsort(kind="stable")[::-1]]
        best[groups.codes[winners]], best_kinds[groups.codes[winners]] = values[winners], kinds[winners]
        return Extremes(best, best_kinds)

    def listed(self, aggregate: Aggregate) -> list[Any]:
        return self.finished(aggregate).tolist()

    def finished(self, aggregate: Aggregate) -> Array:
        values, kinds = self.vectors
        if (kinds == (WHOLE if values.dtype.kind == "i" else FLOAT)).all():
            return values
        shown = np.full(len(values), None, object)
        shown[kinds == WHOLE], shown[kinds == FLOAT] = (
            values[kinds == WHOLE].astype(np.int64),
            values[kinds == FLOAT],
        )
        return shown


class Ragged(Totals):
    """Each row has several items. The first vector counts them, and the others have them row after row."""

    def __getitem__(self, rows: Array | slice) -> Self:
        sizes, *items = self.vectors
        chosen = items_in(sizes, rows)
        return type(self)(sizes[rows], *(vector[chosen] for vector in items))

    def _owners(self, groups: Groups) -> Groups:
        """The group of each item."""
        return Groups(np.repeat(groups.codes, self.vectors[0]), groups.size)


class Lists(Ragged):
    name = "lists"
    is_ordered = True

    @classmethod
    def of(cls, aggregate: Aggregate, totals: Sequence[Any]) -> Self:
        sizes = np.fromiter(map(len, totals), np.int64, len(totals))
        return cls(sizes, vector_of(list(chain.from_iterable(totals))))

    def reduced(self, aggregate: Aggregate, groups: Groups) -> Totals:
        order = (owners := self._owners(groups)).order()
        values = self.vectors[1][order]
        if aggregate.kind == "collect changes" and len(order):
            codes = owners.codes[order]
            is_new = np.concatenate(([True], _changes(values) | (codes[1:] != codes[:-1])))
            owners, values = Groups(codes[is_new], groups.size), values[is_new]
        return Lists(owners.sizes(), values)

    def listed(self, aggregate: Aggregate) -> list[Any]:
        return cut(self.vectors[1].tolist(), self.vectors[0])

    def finished(self, aggregate: Aggregate) -> Vector:
        return Nested(*self.vectors) if aggregate.kind.startswith("collect") else super().finished(aggregate)


def _changes(values: Any) -> Array:
    if isinstance(values, Texts):
        values = Groups.of([values], len(values)).codes
    try:
        return values[1:] != values[:-1]
    except Exception:
        raise Unfit from None


class Sets(Lists):
    name = "sets"
    is_ordered = False

    def reduced(self, aggregate: Aggregate, groups: Groups) -> Totals:
        owners, values = self._owners(groups).codes, self.vectors[1]
        # Groups are in the order of their first vector.
        members = Groups.of([owners, values], len(owners)).firsts()
        return Sets(np.bincount(owners[members], minlength=groups.size), values[members])

    def listed(self, aggregate: Aggregate) -> list[Any]:
        return list(map(set, super().listed(aggregate)))

    def finished(self, aggregate: Aggregate) -> Vector:
        return self.vectors[0]
