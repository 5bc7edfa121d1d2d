"""Finds the rows of a key within a span of time, for many rows at once: for joins, `asof` and `dedupe`.

This serves a lane that gets all its rows at the input's end, when nothing is saved any more. Rows come a few
thousand at a time, after those that earlier rounds have kept. If too many have to be kept, they go to the
lane's own stores, which can go to disk, and the lane goes on record by record.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any, overload

import numpy as np

from snet.engine.keyed import Emitted, Rank
from snet.engine.marks import AFTER_ALL
from snet.engine.storage.sizes import SAMPLED_ITEMS, mean_size, spread
from snet.model.patterns import Record
from snet.state.columnar.groups import Groups
from snet.state.columnar.vectors import Array, joined, objects
from snet.state.sides import TwoSided, are_equal
from snet.state.sorting.blocks import Run

_FEWEST_NEW, _MOST_KEPT = 4096, 250_000
_RESULTS_AT_ONCE = 1024
# As in a `TimedLane`'s ranks: what closes at a time comes before the rows of that time.
_CLOSED, _ARRIVED = 0, 1


class Rows:
    """Rows in the order of time, of which those from `first_new` on have not been in a round before."""

    def __init__(self, runs: list[Run], first_new: int) -> None:
        self.first_new = first_new
        self.times = np.concatenate([run.times for run in runs])
        self.numbers = np.concatenate([run.numbers for run in runs])
        self.slots: Any = joined([run.slots for run in runs])
        # The row -1 stands for none.
        self.records = objects([*chain.from_iterable(run.records for run in runs), None])
        self._size = len(self.slots) + 1
        self._starts = Groups.of([self.slots], len(self.slots)).codes * self._size

    def by_source(self, name: str) -> tuple[Array, Array]:
        """The rows that are from this source, and the others."""
        is_from = np.frombuffer(bytes([record["source"] == name for record in self.records[:-1]]), np.bool_)
        return np.flatnonzero(is_from), np.flatnonzero(~is_from)

    def by_key(self, rows: Array) -> Array:
        """The same rows, with those of a key together and still in order."""
        return np.sort(self._starts[rows] + rows) % self._size  # type: ignore[no-any-return]

    def have_one_key(self, rows: Array, others: Array) -> Array:
        return self._starts[rows] == self._starts[others]  # type: ignore[no-any-return]

    def first_at(self, times: Array) -> Array:
        """For each time, the first row that is not before it."""
        return self.times.searchsorted(times)

    def places(self, among: Array, rows: Array, bounds: Array | int) -> Array:
        """For each row, where its key's rows from its bound on begin in `among`, which is `by_key`."""
        return (self._starts[among] + among).searchsorted(self._starts[rows] + bounds)  # type: ignore[no-any-return]

    def run(self, rows: Array) -> Run:
        return Run(self.times[rows], self.numbers[rows], self.slots[rows], (), self.records[rows].tolist())


class RankColumns(Sequence[Rank]):
    """Stands in for a list of the ranks that a `TimedLane` gives at the end, with a row for each member."""

    def __init__(self, members: Array) -> None:
        self._members = members

    @classmethod
    def of(cls, times: Array, causes: Array | int, numbers: Array) -> RankColumns:
        return cls(np.stack(np.broadcast_arrays(times, causes << 62 | numbers)))

    def __len__(self) -> int:
        return self._members.shape[1]  # type: ignore[no-any-return]

    @overload
    def __getitem__(self, at: int) -> Rank: ...
    @overload
    def __getitem__(self, at: slice) -> RankColumns: ...
    def __getitem__(self, at: int | slice) -> Any:
        if isinstance(at, slice):
            return RankColumns(self._members[:, at])
        time, rest = self._members[:, at].tolist()
        return AFTER_ALL, 0, time, *divmod(rest, 1 << 62)

    def __iter__(self) -> Iterator[Rank]:
        times, (causes, numbers) = self._members[0], np.divmod(self._members[1], 1 << 62)
        return zip(repeat(AFTER_ALL), repeat(0), times.tolist(), causes.tolist(), numbers.tolist())

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self._members.tobytes(),)

    @staticmethod
    def joined(columns: Sequence[RankColumns]) -> RankColumns:
        return RankColumns(np.concatenate([each._members for each in columns], axis=1))

    def order(self) -> list[int]:
        return np.lexsort(self._members[::-1]).tolist()  # type: ignore[no-any-return]


def _from_bytes(data: bytes) -> RankColumns:
    return RankColumns(np.frombuffer(data, np.int64).reshape(2, -1))


class Matcher:
    """`kept` has the rows that later ones may need, and `reached` is the time of the last that it has had."""

    def __init__(self, budget: float) -> None:
        self.kept: list[Run] = []
        self.reached: Any = -math.inf
        self.is_full = False
        self._budget = budget
        self._new: list[Run] = []
        self._wanted = _FEWEST_NEW

    def match(self, rows: Rows, through: float) -> Iterator[Emitted]:
        """The results up to this time."""
        raise NotImplementedError

    def to_keep(self, rows: Rows) -> Array:
        raise NotImplementedError

    def add(self, run: Run) -> Iterator[Emitted]:
        run.records = list(run.records)
        self._new.append(run)
        self._wanted -= len(run)
        return self.flush() if self._wanted <= 0 else iter(())

    def flush(self, *, is_last: bool = False) -> Iterator[Emitted]:
        if not (self._new or (is_last and self.kept)):
            return
        rows = Rows(self.kept + self._new, sum(map(len, self.kept)))
        latest = int(rows.times[-1])
        yield from self.match(rows, math.inf if is_last else latest)
        self.reached = latest
        kept = rows.run(self.to_keep(rows))
        self.kept, self._new = [kept] if kept else [], []
        # Or going through the kept rows again would cost more than the new ones do.
        self._wanted = max(_FEWEST_NEW, 2 * len(kept))
        if len(kept) > _FEWEST_NEW:
            size = mean_size(spread(rows.records[:-1].tolist(), SAMPLED_ITEMS))
            self.is_full = len(kept) > min(_MOST_KEPT, self._budget / 3 / size)


class JoinMatcher(Matcher):
    def __init__(self, join: TwoSided, budget: float) -> None:
        super().__init__(budget)
        self._join = join

    def match(self, rows: Rows, through: float) -> Iterator[Emitted]:
        left, right = self._join.left, self._join.right
        lefts, rights = map(rows.by_key, rows.by_source(left.name))
        partners, found = np.concatenate((rights, lefts, [-1])), []
        for side, other, own, others, offset in (
            (left, right, lefts, rights, 0),
            (right, left, rights, lefts, len(rights)),
        ):
            times = rows.times[own]
            firsts = rows.places(others, own, rows.first_at(times - other.reach))
            counts = (rows.places(others, own, own) - firsts) * (own >= rows.first_new)
            found.append(np.stack(np.broadcast_arrays(own, times, _ARRIVED, firsts + offset, counts)))
            if side.alone:
                ends = times + side.reach + 1
                is_lone = rows.places(others, own, rows.first_at(ends)) == firsts
                is_lone &= (self.reached < ends) & (ends <= through)
                found.append(np.stack(np.broadcast_arrays(own, ends, _CLOSED, -1, is_lone)))
        table = np.concatenate(found, axis=1)
        table = table[:, table[4] > 0]
        own, times, causes, places, counts = table[:, np.lexsort(table[[0, 2, 1]])]
        is_left, stops = np.zeros(len(rows.times), np.bool_), counts.cumsum()
        is_left[lefts] = True
        for first in range(0, total := counts.sum(), _RESULTS_AT_ONCE):
            results = np.arange(first, min(first + _RESULTS_AT_ONCE, total))
            at = stops.searchsorted(results, "right")
            row, partner = own[at], partners[places[at] + results - stops[at] + counts[at]]
            sides = np.where(is_left[row], [row, partner], [partner, row])
            pairs = self._join.pairs(rows.slots[row].tolist(), *rows.records[sides].tolist())
            yield _emitted(RankColumns.of(times[at], causes[at], rows.numbers[row]), pairs)

    def to_keep(self, rows: Rows) -> Array:
        """Until any partner that a row could have had is closed too."""
        return np.flatnonzero(rows.times >= self.reached - self._join.left.reach - self._join.right.reach)


class AsOfMatcher(Matcher):
    def __init__(self, asof: TwoSided, budget: float) -> None:
        super().__init__(budget)
        self._asof = asof
        self._needed: Array

    def match(self, rows: Rows, through: float) -> Iterator[Emitted]:
        events, table = rows.by_source(self._asof.left.name)
        table = rows.by_key(table)
        is_replaced = np.zeros(len(table), np.bool_)
        is_replaced[:-1] = rows.have_one_key(table[:-1], table[1:])
        repeats = np.flatnonzero(is_replaced[:-1] & (np.diff(rows.times[table]) == 0))
        for earlier, later in zip(table[repeats], table[repeats + 1], strict=True):
            if are_equal(rows.records[earlier], rows.records[later]):
                rows.records[later] = rows.records[earlier]
        # A row of an event's own time may be still to come.
        waits = rows.times[events] >= through
        self._needed, events = np.sort(np.concatenate((table[~is_replaced], events[waits]))), events[~waits]
        ends = rows.times[events] + 1
        versions = np.append(table, -1)[rows.places(table, events, rows.first_at(ends)) - 1]
        versions[~rows.have_one_key(versions, events)] = -1
        shown = np.flatnonzero((versions >= 0) | self._asof.left.alone)
        for first in range(0, len(shown), _RESULTS_AT_ONCE):
            row = events[at := shown[first : first + _RESULTS_AT_ONCE]]
            sides = rows.records[row].tolist(), rows.records[versions[at]].tolist()
            pairs = self._asof.pairs(rows.slots[row].tolist(), *sides)
            yield _emitted(RankColumns.of(ends[at], _CLOSED, rows.numbers[row]), pairs)

    def to_keep(self, rows: Rows) -> Array:
        return self._needed


class DedupeMatcher(Matcher):
    def __init__(self, within: int, budget: float) -> None:
        super().__init__(budget)
        self._within = within
        self._passed: Array

    def match(self, rows: Rows, through: float) -> Iterator[Emitted]:
        every = rows.by_key(np.arange(len(rows.times)))
        # After the last row of a key to pass comes the first of the next key.
        following = rows.places(every, every, rows.first_at(rows.times + self._within)[every]).tolist()
        passed, at = [], 0
        while at < len(following):
            passed.append(at)
            at = following[at]
        self._passed = np.sort(every[passed])
        new = self._passed[self._passed >= rows.first_new]
        for first in range(0, len(new), _RESULTS_AT_ONCE):
            row = new[first : first + _RESULTS_AT_ONCE]
            ranks = RankColumns.of(rows.times[row], _ARRIVED, rows.numbers[row])
            yield _emitted(ranks, rows.records[row].tolist())

    def to_keep(self, rows: Rows) -> Array:
        return self._passed[rows.times[self._passed] + self._within > self.reached]  # type: ignore[no-any-return]


def _emitted(ranks: Any, records: list[Record]) -> Emitted:
    return Emitted(ranks, [()] * len(records), records)
