"""One pass over a source, which counts its items and keeps some at even intervals, to draw samples from.

Where a batch is only a range of bytes or rows, the pass reads nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lpel.io.source import Glance
from lpel.wire.shared_buffer import Payload

SAMPLED_SHARE = 0.009
# A short input has a few samples even so. Its batches start as single items anyway, so they cost nothing.
FEWEST_SAMPLES = 8
_SPOTS = 384
_MOST_ITEMS = 4096
_MAX_BYTES = 48_000_000
# Only so few spots are packed to learn their size.
_WEIGHED_EVERY = 32
# Finding the last items of a stretch takes time by its length.
GLANCE_ITEMS = 16_384

Pack = Callable[[list[Any]], Payload]


class Spot(NamedTuple):
    """Items from which a sample may be drawn: the last few before the item number `end`."""

    end: int
    seen: Glance


@dataclass
class Survey:
    items: int
    spots: list[Spot]
    # The most items that every spot has.
    size: int
    pack: Pack


def allowance(items: int) -> int:
    """How many items of so many may be sampled."""
    return max(int(items * SAMPLED_SHARE), FEWEST_SAMPLES)


def survey(glance: Callable[[int], Glance], pack: Pack, guess: int) -> Survey:
    """The last spot is at the end, or nearly. If `guess` proves too low, the intervals are made longer."""
    stride = max(guess // _SPOTS, 1)
    size = min(allowance(guess) // FEWEST_SAMPLES, _MOST_ITEMS)
    spots: list[Spot] = []
    # The first interval takes what is over, so that with a right guess the last ends at the last item.
    position, gap, most_spots = 0, guess % stride + stride - size, 2 * _SPOTS
    last: list[Spot] = []
    # The last glance of an interval is its spot, so that no more than that is kept.
    while (seen := glance(min(gap, GLANCE_ITEMS) if gap > 0 else size)).items:
        position, is_due, gap = position + seen.items, gap <= 0, gap - seen.items
        if is_due and len(spots) % _WEIGHED_EVERY == 0:
            item_bytes = len(pack(seen.last(seen.items))) / seen.items
            size = min(size, int(_MAX_BYTES / (2 * _SPOTS * item_bytes)) + 1)
            most_spots = min(most_spots, max(int(_MAX_BYTES / (size * item_bytes)), FEWEST_SAMPLES))
        # It is short at the end of a file, and the items after that cannot share its batch.
        if seen.items < size:
            continue
        last = [Spot(position, seen)]
        if is_due:
            spots += last
            if len(spots) > most_spots:
                spots, stride = spots[::-2][::-1], stride * 2
            gap = stride - size
    return Survey(position, spots if spots[-1:] == last else spots + last, size, pack)
