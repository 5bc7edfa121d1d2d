"""Turns what a sample cost into what the items around it will cost, by the blocks that have run.

A sample is small, so it pays more for its firing than a batch does, and it may be untypical.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import exp, hypot, log, sqrt
from statistics import median
from typing import NamedTuple

# Before any block has run, samples are believed as if this many had agreed with them.
_PRIOR_BLOCKS = 0.05
# The samples' word on how much costs differ counts as one block that is this far from the mean.
_PRIOR_SPREAD = 0.3
# Samples that vary less than this many times their noise tell nothing of where the costs are.
_ONLY_NOISE = 1.2


class Evidence(NamedTuple):
    """The cost of an item by the samples on each side of a block, and in fact."""

    before: float
    after: float
    actual: float
    # How much of it has run, in usual blocks.
    done: float

    @property
    def sampled(self) -> float:
        return (self.before + self.after) / 2

    @property
    def gap(self) -> float:
        return abs(self.before - self.after) / self.sampled

    @property
    def weight(self) -> float:
        return self.done / (1 + 4 * self.gap**2)


class Calibration:
    def __init__(self, blocks: Sequence[Evidence]) -> None:
        """`blocks` are all that have two samples, begun or not."""
        begun = [(block, block.weight) for block in blocks if block.done]
        weight = sum(share for _, share in begun)
        # From 0 to 1: how well the samples have been checked.
        self.trust = weight / (weight + _PRIOR_BLOCKS)
        # With normal noise, the median gap between two samples is about the deviation of one.
        self._noise = median([block.gap for block in blocks]) if blocks else 0.0
        self._sampled = self._actual = self._flatness = self._error = 0.0
        self._ratio = self._high_ratio = self._slope = self._high_slope = 1.0
        if begun:
            self._fit([(block, share / weight) for block, share in begun], weight)
            self._flatness = self.trust * self._share_of_noise(blocks)
            misses = sum(self._miss(block) ** 2 * share for block, share in begun)
            self._error = sqrt(misses / (weight + _PRIOR_BLOCKS))

    def likely(self, sampled: float) -> float:
        own = self._on_line(sampled, self._ratio, self._slope)
        return own + (self._actual - own) * self._flatness

    def high(self, sampled: float) -> float:
        """If the samples are believed, and the fit errs on the low side."""
        return self._on_line(sampled, self._high_ratio, self._high_slope)

    @property
    def deviation(self) -> float:
        """Of a block from `likely`, as a share of that."""
        return hypot(self._error, self._noise * (1 - self._flatness))

    def _fit(self, shares: list[tuple[Evidence, float]], weight: float) -> None:
        self._sampled = sampled = sum(block.sampled * share for block, share in shares)
        self._actual = actual = sum(block.actual * share for block, share in shares)
        bias = log(max(actual / sampled, 1e-6))
        chance = self._noise * hypot(*(block.sampled * share for block, share in shares)) / sampled
        # A difference that chance would explain says little about other samples.
        belief = self.trust * bias**2 / (bias**2 + 4 * chance**2) if bias else 0.0
        self._ratio = exp(belief * bias)
        self._high_ratio = exp(max(belief * (bias + chance), self.trust * bias))
        # A cheap sample may be mostly overhead, so costlier ones need not be off by the same ratio.
        prior = (_PRIOR_SPREAD * sampled) ** 2 / weight
        spread = prior + sum((b.sampled - sampled) ** 2 * share for b, share in shares)
        together = prior + sum((b.sampled - sampled) * (b.actual - actual) * share for b, share in shares)
        flattest, steepest = sorted((self._ratio, 1.0))
        self._slope = min(max(together / spread, flattest), steepest)
        self._high_slope = max(self._slope + (steepest - self._slope) * prior / spread, self._high_ratio)

    def _share_of_noise(self, blocks: Sequence[Evidence]) -> float:
        mean = sum(block.after for block in blocks) / len(blocks)
        variance = sum((block.after - mean) ** 2 for block in blocks) / len(blocks)
        return min((_ONLY_NOISE * self._noise * mean) ** 2 / variance, 1.0) ** 2 if variance else 0.0

    def _miss(self, block: Evidence) -> float:
        """By how much the block lay outside what its samples said."""
        low, high = sorted((self.likely(block.before), self.likely(block.after)))
        return max(low - block.actual, block.actual - high, 0.0) / (max(high, block.actual) or 1.0)

    def _on_line(self, sampled: float, ratio: float, slope: float) -> float:
        return ratio * min(sampled, self._sampled) + slope * max(sampled - self._sampled, 0.0)
