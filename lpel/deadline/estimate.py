"""The work that is left in a job's input, block by block.

A block is the items between two samples. Where the samples differ, its cost may be that of either.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import hypot, inf, sqrt
from statistics import fmean
from typing import NamedTuple

from lpel.deadline.calibration import Calibration, Evidence
from lpel.scheduler.sample_runner import Cost
from lpel.wire.messages import SampleReading

# A stretch with no samples is cut into blocks of this share of the input. Evidence is counted in them too.
_USUAL_SHARE = 1 / 32
# How many deviations the high and low estimates allow for.
_DEVIATIONS = 3.0
# The share by which everything may be off in one direction, as when the host gets busier, or with no samples.
_DRIFT, _BLIND_DRIFT = 0.03, 0.5
# Until samples have been checked, they may cost this many times as much as the items around them.
_WORST_BIAS = 8.0
_FIRST_BLOCK_WEIGHT = 0.15
# Of a whole block: so much must have run for its latest costs to stand in for the sample before it.
_RECENT_SHARE = 0.25
_REFIT = 1.05
_FEW_SAMPLES = 8
# What an item is taken to cost at least, where other work is shared out by that.
_LEAST_FRONT = 1e-9


class Begun(NamedTuple):
    """An unfinished batch, and its work so far."""

    first: int
    items: int
    cost: Cost
    # Whether all that is left of it has reached the first keyed stage.
    is_past_front: bool


class Left(NamedTuple):
    """Seconds of work on the host. It is unlikely to be under `least` or over `most`."""

    least: float
    likely: float
    most: float
    # The cost of an item near the end, and each block's number of items and whole cost.
    last_item: float
    blocks: list[tuple[int, float]]


class _Each(NamedTuple):
    """The cost of an item that is left in a block, or of several."""

    likely: float
    high: float
    deviation: float


@dataclass
class _Block:
    first: int
    items: int
    # The items that are through the stateless stages, and their work there.
    done: int = 0
    front: float = 0.0
    # The same for the stages from the first keyed one on, which may be a whole window of batches behind.
    finished: int = 0
    behind: float = 0.0
    # The front cost of an item of its latest batches.
    recent: float = 0.0


class Estimate:
    def __init__(self, items: int, *, has_samples: bool) -> None:
        self._usual = max(int(items * _USUAL_SHARE), 1)
        self._starts = [0] if has_samples or not items else list(range(0, items, self._usual))
        self._blocks = [_Block(start, end - start) for start, end in pairwise([*self._starts, items])]
        self._samples: set[int] = set()
        self._line = Calibration([])
        self._work = 0.0
        # The first items of unfinished batches that are past the front.
        self._past: set[int] = set()
        # A batch's totals, and so its lanes' work, grow about as the root of its size. `front` is summed as
        # if each batch had one item. The rest of the input is taken to come in batches like the largest.
        self._weighted, self._largest = Cost(0.0, 0.0), 1
        # The work and the number of readings at the last fit.
        self._fitted_at = (0.0, 0)

    def cut_at(self, samples: Mapping[int, int]) -> None:
        """The size of each, by its first item. New ones lie beyond all batches that have been noted."""
        for first in samples.keys() - self._samples:
            index, after = self._index(first), first + samples[first]
            block = self._blocks[index]
            self._blocks.insert(index + 1, _Block(after, max(block.first + block.items - after, 0)))
            self._starts.insert(index + 1, after)
            block.items = first - block.first
            self._samples.add(first)

    def note(self, first: int, count: int, cost: Cost) -> None:
        """A batch has finished."""
        if not count:
            return
        self._note_front(first, count, cost.front)
        self._past.remove(first)
        front, behind = self._weighted
        front += (cost.front + _LEAST_FRONT * count) / sqrt(count)
        self._weighted = Cost(front, behind + cost.behind)
        for index, items in self._overlaps(first, count):
            self._blocks[index].finished += items
            self._blocks[index].behind += cost.behind * items / count

    def left(self, readings: Mapping[int, SampleReading], begun: Sequence[Begun]) -> Left | None:
        """None if it is too early to tell."""
        for batch in begun:
            if batch.is_past_front:
                self._note_front(batch.first, batch.items, batch.cost.front)
        edges = self._edges(readings)
        # Fitting takes time in the conductor, and a little more evidence changes little.
        if self._work >= _REFIT * self._fitted_at[0] or len(readings) != self._fitted_at[1]:
            self._line, self._fitted_at = self._calibration(edges), (self._work, len(readings))
        line = self._line
        fronts = self._sampled_fronts(edges, line) if readings else self._blind_fronts()
        if fronts is None or (behinds := self._behinds(edges, fronts)) is None:
            return None
        blocks = list(zip(self._blocks, fronts, behinds, strict=True))
        rests = [
            _sum(max(block.items - block.done, 0), front, max(block.items - block.finished, 0), behind)
            for block, front, behind in blocks
        ]
        paid = sum(self._paid(batch, fronts, behinds) for batch in begun)
        likely = max(sum(rest.likely for rest in rests) - paid, 0.0)
        high = max(sum(rest.high for rest in rests) - paid, likely)
        deviation = hypot(*(rest.deviation for rest in rests))
        # Between few samples of an uneven input, anything may hide.
        hidden = (
            (_FEW_SAMPLES / len(readings)) ** 2 * min(_DEVIATIONS * line.deviation, 1.0) if readings else 0.0
        )
        doubt = hypot(
            _DEVIATIONS * deviation, (_DRIFT + min(hidden, 1.0) if readings else _BLIND_DRIFT) * likely
        )
        bias = 1 + (_WORST_BIAS - 1) * (1 - line.trust) if readings else 1.0
        last = [_sum(1, front, 1, behind) for block, front, behind in blocks if block.items][-2:]
        return Left(
            least=max(likely - doubt, likely / _WORST_BIAS) / bias,
            likely=likely,
            most=high + doubt,
            last_item=max((max(each.likely, each.high) + each.deviation for each in last), default=0.0),
            blocks=[
                (block.items, block.front + block.behind + rest.likely)
                for block, rest in zip(self._blocks, rests, strict=True)
                if block.items
            ],
        )

    def _note_front(self, first: int, count: int, work: float) -> None:
        if first in self._past:
            return
        self._past.add(first)
        self._work, self._largest = self._work + work, max(self._largest, count)
        for index, items in self._overlaps(first, count):
            block = self._blocks[index]
            block.done += items
            block.front += work * items / count
            weight = min(items / min(block.done, _RECENT_SHARE * block.items + 1), 1.0)
            block.recent += (work / count - block.recent) * weight

    def _paid(self, batch: Begun, fronts: list[_Each], behinds: list[_Each]) -> float:
        overlaps, (front, work) = self._overlaps(batch.first, batch.items), batch.cost
        expected = sum(items * behinds[index].likely for index, items in overlaps)
        if batch.first not in self._past:
            expected += sum(items * fronts[index].likely for index, items in overlaps)
            work += front
        # A batch that has had more than its share is still not done.
        return work if work < expected else expected - (work - expected) / 2

    def _index(self, item: int) -> int:
        return bisect_right(self._starts, item) - 1

    def _overlaps(self, first: int, count: int) -> list[tuple[int, int]]:
        """The blocks that have items of this batch, and how many."""
        shares = []
        for index in range(self._index(first), self._index(first + count - 1) + 1):
            block = self._blocks[index]
            shares.append((index, min(first + count, block.first + block.items) - max(first, block.first)))
        return [(index, items) for index, items in shares if items > 0]

    def _edges(self, readings: Mapping[int, SampleReading]) -> list[list[SampleReading]]:
        """For each block, the nearest reading on each side that has one."""
        firsts = sorted(readings)
        places = (bisect_left(firsts, block.first) for block in self._blocks)
        return [[readings[first] for first in firsts[max(place - 1, 0) : place + 1]] for place in places]

    def _calibration(self, edges: list[list[SampleReading]]) -> Calibration:
        evidence = []
        for block, sides in zip(self._blocks, edges, strict=True):
            fronts, done = [side.front for side in sides], block.done / self._usual
            if len(fronts) == 2 and any(fronts):
                evidence.append(Evidence(fronts[0], fronts[1], block.front / (block.done or 1), done))
            elif block.first == 0 and block.done and any(fronts):
                # The items before the first sample may be unlike it, but they show early what it pays extra.
                cheaper = min(block.recent, fronts[0])
                evidence.append(Evidence(fronts[0], fronts[0], cheaper, min(done, _FIRST_BLOCK_WEIGHT)))
        return Calibration(evidence)

    def _sampled_fronts(self, edges: list[list[SampleReading]], line: Calibration) -> list[_Each]:
        fronts, deviation = [], line.deviation
        for block, sides in zip(self._blocks, edges, strict=True):
            if block.done >= block.items:
                fronts.append(_Each(block.recent, block.recent, 0.0))
                continue
            before, after = sides[0].front, sides[-1].front
            near, far, near_high = line.likely(before), line.likely(after), line.high(before)
            if block.done:
                share = min(block.done / (_RECENT_SHARE * block.items), 1.0) if len(sides) == 2 else 1.0
                near, near_high = (cost + (block.recent - cost) * share for cost in (near, near_high))
            likely = (near + far) / 2
            # A step anywhere in the block is at most three such deviations from the middle.
            doubt = hypot((near - far) / 6, likely * deviation)
            fronts.append(_Each(likely, (near_high + line.high(after)) / 2, doubt))
        return fronts

    def _blind_fronts(self) -> list[_Each] | None:
        """With no samples, what is left is like what has run, or else like the latest of it."""
        if not (begun := [block for block in self._blocks if block.done]):
            return None
        mean = sum(block.front for block in begun) / sum(block.done for block in begun)
        deviation = sqrt(fmean([(block.front / block.done - mean) ** 2 for block in begun]))
        return [_Each(mean, max(mean, begun[-1].recent), deviation)] * len(self._blocks)

    def _behinds(self, edges: list[list[SampleReading]], fronts: list[_Each]) -> list[_Each] | None:
        """State cannot be sampled. Its work goes by the records that reach it, or else by that before it."""
        onward = [(sides[0].onward + sides[-1].onward) / 2 if sides else 0.0 for sides in edges]
        if not any(onward):
            if not (self._weighted.front or any(edges)):
                return None
            ratio = self._weighted.behind / (self._weighted.front * sqrt(self._largest) or inf)
            return [_sum(ratio, each, ratio, _Each(_LEAST_FRONT, _LEAST_FRONT, 0.0)) for each in fronts]
        records = sum(each * block.finished for each, block in zip(onward, self._blocks, strict=True))
        if not records:
            return None
        cost = sum(block.behind for block in self._blocks) / records
        return [_Each(each * cost, each * cost, 0.0) for each in onward]


def _sum(count: float, each: _Each, others: float, other: _Each) -> _Each:
    return _Each(
        count * each.likely + others * other.likely,
        count * each.high + others * other.high,
        count * each.deviation + others * other.deviation,
    )
