"""What a core reads for the aggregates whose totals stay objects: `std` and the sketches."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from snet.state.aggregates import Aggregate, Aggregates
from snet.state.columnar.groups import Groups
from snet.state.columnar.totals import Extremes, Objects, Totals
from snet.state.columnar.vectors import EXACT, Array, Unfit
from snet.state.statistics import moments_of
from snet.state.sums import layers

# Multiplying by it cuts a float into halves whose products are exact.
_SPLITTER = float((1 << 27) + 1)
# Between these, no such product is too small or too large.
_SMALLEST, _LARGEST = 1e-100, 1e100
# Making one total from sums costs as much as adding this many values to it.
_VALUES_PER_TOTAL = 12


class Values(Totals):
    """What was read for an aggregate that has no form of its own, and is added by its own code."""

    is_ordered = True

    def reduced(self, aggregate: Aggregate, groups: Groups) -> Totals:
        add = Aggregates({"total": aggregate}, "", ()).compile()
        totals = [[aggregate.start()] for _ in range(groups.size)]
        for code, values in zip(groups.codes.tolist(), zip(self.vectors[0]), strict=True):
            add(totals[code], values)
        return Objects.of(aggregate, [total for [total] in totals])


class Moments(Totals):
    """Numbers, and the kind of each."""

    @classmethod
    def of_numbers(cls, values: Array, kinds: Array) -> Self:
        sizes, limit = (
            np.abs(values[values != 0].astype(float)),
            EXACT if values.dtype.kind == "i" else _LARGEST,
        )
        if not ((sizes > _SMALLEST) & (sizes < limit)).all():
            raise Unfit
        return cls(values, kinds)

    def reduced(self, aggregate: Aggregate, groups: Groups) -> Totals:
        values, kinds = self.vectors
        if len(values) < _VALUES_PER_TOTAL * groups.size:
            return Values(Extremes(values, kinds).finished(aggregate).astype(object)).reduced(
                aggregate, groups
            )

        def sums(*terms: Array) -> Any:
            """For each group, a few floats that add up to the exact sum."""
            found = [
                np.bincount(groups.codes, layer, groups.size) for each in terms for layer in layers(each)
            ]
            return np.reshape(found, (-1, groups.size)).T.tolist()

        values = values.astype(float)
        high = (scaled := values * _SPLITTER) - (scaled - values)
        low = values - high
        counts, squares = groups.add(kinds > 0).tolist(), sums(high * high, 2 * high * low, low * low)
        return Objects.of(aggregate, list(map(moments_of, counts, sums(values), squares)))
