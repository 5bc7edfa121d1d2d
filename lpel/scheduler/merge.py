"""Decides which outputs of a batch's lanes can go on, so that they need not wait for the last of them.

Each lane gives its outputs in the order of their ranks. Up to the lowest rank that the unfinished lanes have
reached, nothing can come in between any more. A core does the merging; here only slices are counted.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from lpel.wire.messages import Cut, Rank, Slice
from lpel.wire.shared_buffer import Payload

# A lane that is this far ahead of the others waits for them.
_MAX_BYTES_AHEAD = 4_000_000


class _Waiting(Struct, gc=False):
    lane: int
    slice: Slice
    # Its records up to this rank have gone on.
    above: Rank = None

    def may_reach(self, rank: Rank) -> bool:
        """Whether it may still have records up to this rank."""
        if self.above is not None:
            return bool(self.above < rank)
        return self.slice.first is None or self.slice.first <= rank


class Merged(Struct, gc=False):
    """What can go on. `freed` counts the bytes of the slices of which nothing is left."""

    payloads: list[Payload]
    count: int
    cut: Cut | None
    freed: int


class Merge:
    """`bypass` has the records that go past the lanes."""

    __slots__ = ("_reached", "_waiting")

    def __init__(self, lanes: Iterable[int], bypass: list[Payload]) -> None:
        # Of each unfinished lane: the rank of its last output.
        self._reached: dict[int, Rank] = dict.fromkeys(lanes)
        self._waiting = [_Waiting(-1, Slice(payload, 1)) for payload in bypass]

    @property
    def is_finished(self) -> bool:
        return not self._reached

    def add(self, lane: int, slices: list[Slice], *, is_last: bool) -> None:
        for each in slices:
            self._waiting.append(_Waiting(lane, each))
        if is_last:
            del self._reached[lane]
        elif slices:
            self._reached[lane] = slices[-1].last

    def lanes_ahead(self, room: int) -> set[int]:
        """The lanes of which so many records, or too many bytes, wait for other lanes."""
        shares: Counter[int] = Counter()
        for waiting in self._waiting:
            shares[waiting.lane] += max(
                waiting.slice.count, len(waiting.slice.payload) * room // _MAX_BYTES_AHEAD
            )
        return {lane for lane, share in shares.items() if share >= room}

    def take(self) -> Merged | None:
        if not self._waiting or None in self._reached.values():
            return None
        through = min(self._reached.values(), default=None)
        merged, above, kept, is_cut = Merged([], 0, None, 0), [], [], False
        for waiting in self._waiting:
            each = waiting.slice
            is_whole = through is None or (each.last is not None and each.last <= through)
            if is_whole or waiting.may_reach(through):
                merged.payloads.append(each.payload)
                merged.count += each.count
                above.append(waiting.above)
                is_cut = is_cut or not is_whole or waiting.above is not None
                waiting.above = through
            if is_whole:
                merged.freed += len(each.payload)
            else:
                kept.append(waiting)
        self._waiting = kept
        merged.cut = Cut(above, through) if is_cut else None
        return merged if merged.payloads else None
