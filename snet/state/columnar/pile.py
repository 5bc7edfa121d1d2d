"""Where a lane keeps subtotals for as long as they are tables: a priority queue, on disk once it is large.

Adding a table needs no look-up. Tables pile up as runs, and are merged whenever they have doubled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from typing import Any

import numpy as np

from snet.engine.storage.pages import PAGE_BYTES, SMALL_BYTES
from snet.engine.storage.storage import Storage
from snet.model.keys import overlap
from snet.state.columnar.partials import GROUP, Partials, Totalling

# A row's place in the queue: its time and key group.
_Place = tuple[float, int]
# On disk: the place of its first row, and its page and bounds there.
_Block = tuple[_Place, str, int, int]

# Merging takes several times the memory of its table, so it is given little at a time.
_MERGED_BYTES = 16_000_000
_TAKEN_BYTES = 4_000_000
_SLACK_BYTES = 4_000_000
_SPARE_DISK_BYTES = 128_000_000
_BLOCK_BYTES = 250_000
_MOST_RUNS = 64


class _Run:
    """A table, which is sorted only once rows have to leave it."""

    def __init__(self, rows: Partials, time: str | None, *, is_new: bool, is_sorted: bool) -> None:
        self.rows = rows
        self.row_bytes = rows.bytes / len(rows)
        self.first: float = int(rows.columns[time].min()) if time else 0
        # Whether no row on disk is newer. Only neighbours in the order of arrival may be merged.
        self.is_new = is_new
        self._time = time
        self._is_sorted = is_sorted

    @property
    def bytes(self) -> int:
        return int(self.row_bytes * len(self.rows))

    @property
    def times(self) -> Any:
        if not self._is_sorted:
            self.rows, self._is_sorted = self.rows.sorted(*filter(None, (self._time, GROUP))), True
        return self.rows.columns[self._time] if self._time else np.zeros(len(self.rows), np.int64)

    def place(self, row: int) -> _Place:
        return int(self.times[row]), int(self.rows.columns[GROUP][row])

    def take_before(self, place: _Place) -> Partials:
        count = self.count_before(place)
        taken, self.rows = self.rows[:count], self.rows[count:]
        self.first = self.place(0)[0] if len(self.rows) else self.first
        return taken

    def count_before(self, place: _Place) -> int:
        time, group = place
        if time == math.inf or time < self.first:
            return len(self.rows) if time == math.inf else 0
        times = self.times
        start, stop = times.searchsorted(time), times.searchsorted(time, "right")
        return int(start + self.rows.columns[GROUP][start:stop].searchsorted(group))


class Pile:
    """Rows leave by their column `time`, if there is one, and then by key group.

    `merge` gives fewer rows that mean the same.
    """

    def __init__(
        self,
        step: Totalling,
        storage: Storage,
        time: str | None,
        merge: Callable[[Partials], Partials] | None,
    ) -> None:
        self._step = step
        self._storage = storage
        self._pages = storage.pages
        self._time = time
        self._merge = merge
        self._runs: list[_Run] = []
        self._blocks: list[_Block] = []
        # What memory and disk held when they were last merged.
        self._merged_bytes = self._compacted_bytes = 0

    def __bool__(self) -> bool:
        return bool(self._runs or self._blocks)

    @property
    def first(self) -> float:
        """The earliest time, or infinity."""
        times = [*(run.first for run in self._runs), *(block[0][0] for block in self._blocks[:1])]
        return min(times, default=math.inf)

    @property
    def rows_in_memory(self) -> float:
        """Infinite if there are more on disk."""
        return math.inf if self._blocks else sum(len(run.rows) for run in self._runs)

    @property
    def budget(self) -> float:
        return self._storage.budget

    @property
    def memory(self) -> int:
        return sum(run.bytes for run in self._runs)

    def add(self, rows: Partials) -> None:
        if not len(rows):
            return
        self._runs.append(self._run(rows))
        new, room = [run for run in self._runs if run.is_new], self._storage.budget / 8
        size = sum(run.bytes for run in new)
        if size > 2 * self._merged_bytes + min(_SLACK_BYTES, room) or len(new) > _MOST_RUNS:
            self._merge_new(most=min(_MERGED_BYTES / 2, room))

    def compact(self) -> Iterator[None]:
        """Merge what is on disk, if that has trebled. It yields now and then."""
        size = self._disk
        self._compacted_bytes = min(self._compacted_bytes, size)
        if self._merge is None or size <= 3 * self._compacted_bytes + _SPARE_DISK_BYTES:
            return
        compacted = Pile(self._step, self._storage, self._time, None)
        for rows in self.pop_all():
            compacted._write([self._run(self._merge(rows))])
            yield
        self._blocks, self._merged_bytes = compacted._blocks, 0
        self._compacted_bytes = self._disk

    def pop(self, through: float = math.inf, at_least_bytes: float = 0) -> Partials:
        """Some of the earliest rows, up to the time `through`. There must be one.

        It gives all rows of a time or, if that has too many, all that it has in some key groups.
        """
        most = max(min(_TAKEN_BYTES, self._storage.budget / 8), at_least_bytes)
        bound = self._read_ahead((through + 1, 0), most)
        for run in self._runs:
            if run.first <= through and (row := int(most / run.row_bytes)) < len(run.rows):
                time, group = run.place(row)
                bound = min(bound, (time, group + 1))
        if bound[0] > self.first:
            bound = bound[0], 0
        taken = [rows for run in self._runs if run.first <= bound[0] and len(rows := run.take_before(bound))]
        self._runs = [run for run in self._runs if len(run.rows)]
        return Partials.joined(self._step, taken)

    def pop_all(self, through: float = math.inf) -> Iterator[Partials]:
        while self and self.first <= through:
            yield self.pop(through)

    def rewrite(self, change: Callable[[Partials], Partials]) -> None:
        for run in self._runs:
            run.rows = change(run.rows)
        blocks, self._blocks = self._blocks, []
        for block in blocks:
            self._write([self._run(change(self._read(block)))])

    def save(self) -> dict[str, Any]:
        if self.memory > SMALL_BYTES / 4:
            self._merge_new(most=math.inf)
        if self.memory > SMALL_BYTES / 4:
            self._write(self._runs)
            self._runs, self._merged_bytes = [], 0
        tables = [run.rows.stored() for run in self._runs]
        return {"tables": tables, "blocks": self._blocks, "groups": self._storage.groups}

    def restore(self, saved: dict[str, Any]) -> None:
        """Add this lane's share of what one lane has saved."""
        own = self._storage.groups
        for table in saved["tables"]:
            if len(rows := _of_groups(Partials.restored(table), own)):
                self._runs.append(self._run(rows, is_new=False))
        first, stop = saved["groups"]
        for block in saved["blocks"] if overlap(own, saved["groups"]) else ():
            self._pages.use(block[1])
            if own[0] <= first and stop <= own[1]:
                heappush(self._blocks, block)
            elif len(rows := _of_groups(self._read(block), own)):
                self._write([self._run(rows, is_sorted=True)])

    @property
    def _disk(self) -> int:
        return sum(stop - start for _, _, start, stop in self._blocks)

    def _run(self, rows: Partials, *, is_new: bool = True, is_sorted: bool = False) -> _Run:
        return _Run(rows, self._time, is_new=is_new, is_sorted=is_sorted)

    def _merge_new(self, most: float) -> None:
        """Merge the new runs, and move that to disk if it takes more than `most` bytes."""
        if not (new := [run.rows for run in self._runs if run.is_new]):
            return
        rows = Partials.joined(self._step, new)
        run = self._run(self._merge(rows) if self._merge else rows)
        self._runs = [run for run in self._runs if not run.is_new]
        self._merged_bytes = run.bytes
        if self._merged_bytes > most:
            self._write([run])
            self._merged_bytes = 0
        else:
            self._runs.append(run)

    def _read_ahead(self, bound: _Place, wanted: float) -> _Place:
        """Read until memory has so many bytes that are before all on disk. Gives the place they end at."""
        while self._blocks and (place := self._blocks[0][0]) < bound:
            if sum(run.count_before(place) * run.row_bytes for run in self._runs) > wanted:
                return place
            # As many again as there are, or counting them would cost more than reading.
            for _ in range(min(len(self._runs) + 1, len(self._blocks))):
                if self._blocks[0][0] < bound:
                    rows = self._read(heappop(self._blocks))
                    self._runs.append(self._run(rows, is_new=False, is_sorted=True))
        return bound

    def _write(self, runs: list[_Run]) -> None:
        page: list[tuple[_Place, bytes]] = []
        for run in runs:
            step = max(1, int(min(_BLOCK_BYTES, self._storage.budget / 64) / run.row_bytes))
            for start in range(0, len(run.rows), step):
                page.append(
                    (run.place(start), self._pages.codec.dumps(run.rows[start : start + step].stored()))
                )
                if sum(len(data) for _, data in page) > PAGE_BYTES:
                    self._write_page(page)
        self._write_page(page)

    def _write_page(self, page: list[tuple[_Place, bytes]]) -> None:
        if page:
            name, start = self._pages.write(b"".join(data for _, data in page)), 0
            for place, data in page:
                heappush(self._blocks, (place, name, start, start := start + len(data)))
                self._pages.use(name)
            self._pages.release(name)
            page.clear()

    def _read(self, block: _Block) -> Partials:
        _, name, start, stop = block
        rows = Partials.restored(self._pages.codec.loads(self._pages.file.read(name, start, stop)))
        self._pages.release(name)
        return rows


def _of_groups(rows: Partials, groups: tuple[int, int]) -> Partials:
    return rows.where((groups[0] <= rows.columns[GROUP]) & (rows.columns[GROUP] < groups[1]))
