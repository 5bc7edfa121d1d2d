"""Merges a lane's blocks, and the single rows in its queue, into one order of time.

Blocks are opened from the earliest on, and all rows before the next one's first can then go. So an input that
is nearly sorted has few open at once. If too many are, they are merged into new blocks that span less time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice, repeat
from typing import Any

import numpy as np

from snet.engine.codegen import Path
from snet.engine.lazy_records import Picker, interleaved
from snet.engine.storage.sizes import size_of
from snet.engine.storage.storage import Storage
from snet.engine.storage.timers import Timers
from snet.state.columnar.vectors import joined
from snet.state.sorting.blocks import BLOCK_ROWS, Run

# A time and a number.
_Place = tuple[float, float]

_MOST_OPEN, _MOST_OPEN_BYTES = 48, 16_000_000
_QUEUED_AT_ONCE = 512


class _Cursor:
    """What is left of a run of so many bytes."""

    def __init__(self, run: Run, size: int = 0) -> None:
        self.row_bytes = size / max(len(run), 1)
        self._run, self._records, self._at = run, iter(run.records), 0

    def __len__(self) -> int:
        return len(self._run) - self._at

    def before(self, place: _Place) -> Run:
        run, (time, number), stop = self._run, place, len(self._run)
        if time < math.inf:
            first, after = run.times.searchsorted([time, time + 1]).tolist()
            stop = first + int(run.numbers[first:after].searchsorted(number))
        return self.take(max(stop - self._at, 0))

    def rest(self) -> Run:
        """With records that can be kept."""
        run = self.take(len(self))
        run.records = map(dict.copy, run.records)
        return run

    def take(self, count: int) -> Run:
        run, span = self._run, slice(self._at, self._at + count)
        self._at += count
        records = islice(self._records, count)
        return Run(run.times[span], run.numbers[span], run.slots[span], run.paths[span], records)


def in_order(storage: Storage, queue: Timers, mark: float, *, lends: bool) -> Iterator[Run | None]:
    """Remove the rows from before `mark`. Each run must be used up before the next. None allows a pause.

    If it `lends` records, each is good only until the next is drawn.
    """
    batches, codec = storage.batches, storage.pages.codec
    queued = queue.drain() if mark == math.inf else queue.pop_due(mark - 1)
    cursors: list[_Cursor] = []

    def front() -> _Place:
        return min(batches.front, queue.front, (mark, 0))

    while front()[0] < mark:
        # Every round visits each open block, so the more there are, the further it has to get.
        for _ in range(1 + len(cursors) // 4):
            if (place := front())[0] >= mark:
                break
            if place == batches.front:
                number, data, groups = batches.pop()
                cursors.append(
                    _Cursor(Run.opened(number, data, groups, codec.loads, is_lent=lends), len(data))
                )
            else:
                rows = list(islice(queued, _QUEUED_AT_ONCE))
                cursors.append(_Cursor(Run.of(rows), size_of(rows[0]) * len(rows)))
        place = front()
        yield _merged([cursor.before(place) for cursor in cursors])
        cursors = list(filter(None, cursors))
        size = sum(len(cursor) * cursor.row_bytes for cursor in cursors)
        if len(cursors) > _MOST_OPEN or (size > _MOST_OPEN_BYTES and len(cursors) > 2):
            yield from _write_back(cursors, size, storage)
            cursors = []
    for cursor in cursors:
        queue.extend(cursor.rest().rows())


def _write_back(cursors: list[_Cursor], size: float, storage: Storage) -> Iterator[None]:
    whole = _merged([cursor.rest() for cursor in cursors])
    assert whole
    rest, blocks = _Cursor(whole), []
    rows = min(BLOCK_ROWS, math.ceil(len(whole) * _MOST_OPEN_BYTES / _MOST_OPEN / size))
    while rest:
        blocks.append(rest.take(min(len(rest), rows)).packed(storage.pages.codec.dumps))
        yield
    storage.batches.push(blocks)


def _merged(runs: list[Run]) -> Run | None:
    if len(runs := list(filter(None, runs))) < 2:
        return runs[0] if runs else None
    times, numbers = (
        np.concatenate([run.times for run in runs]),
        np.concatenate([run.numbers for run in runs]),
    )
    order = np.lexsort((numbers, times))
    turns = np.repeat(np.arange(len(runs), dtype=np.uint8), list(map(len, runs)))[order].tobytes()
    slots: Any = joined([run.slots for run in runs])
    paths: list[Path] = []
    for run in runs if any(run.paths for run in runs) else ():
        paths += run.paths or repeat((), len(run))
    records = interleaved([run.records for run in runs], turns)
    return Run(times[order], numbers[order], slots[order], paths and Picker(order.tolist())(paths), records)
