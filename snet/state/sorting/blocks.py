"""Blocks: some rows of one lane, sorted by time and packed, in which they wait for the input's end."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from snet.engine.codegen import Path
from snet.engine.keyed import Partition, plain_pickle
from snet.engine.lazy_records import MixedRecords, Picker, from_saved, saved_form
from snet.engine.storage.batches import Batch
from snet.model.keys import GROUPS, are_in
from snet.model.patterns import Record
from snet.state.columnar.key_groups import key_groups
from snet.state.columnar.vectors import Array, restored, stored, vector_of

if TYPE_CHECKING:
    from snet.state.timed import Row

# So many rows stay in the CPU's cache from their unpacking to their use.
BLOCK_ROWS = 2048


@dataclass(slots=True)
class Run:
    """Rows in the order of time, and then of their numbers. `records` may be good for one pass only."""

    times: Array
    numbers: Array
    slots: Sequence[Hashable]
    # Empty outside a split.
    paths: Sequence[Path]
    records: Iterable[Record]

    @classmethod
    def of(cls, rows: list[Row]) -> Run:
        times, numbers, slots, paths, _, records = zip(*rows, strict=True)
        return cls(np.array(times), np.array(numbers), slots, paths if any(paths) else (), records)

    @classmethod
    def opened(cls, number: int, data: bytes, groups: Sequence[int], loads: Callable[[bytes], Any]) -> Run:
        """A block whose first row has this number, or its share of some key groups."""
        times, offsets, slots, paths, records = loads(data)
        numbers = restored(offsets).astype(np.int64) + number  # type: ignore[union-attr]
        run = cls(np.asarray(restored(times)), numbers, slots, paths, from_saved(records))
        if not groups:
            return run
        mask = are_in(slots, groups)
        slots, paths = list(compress(slots, mask)), list(compress(paths, mask))
        return cls(run.times[mask], numbers[mask], slots, paths, compress(run.records, mask))

    def __len__(self) -> int:
        return len(self.times)

    def rows(self) -> Iterator[Row]:
        columns = self.times.tolist(), self.numbers.tolist(), self.slots, self.paths or repeat(())
        return zip(*columns, repeat(None), self.records)

    def packed(self, dumps: Callable[[Any], bytes]) -> Batch:
        """Checkpoints hold this."""
        offsets = self.numbers - self.numbers[0]
        narrow = offsets.astype(np.int16)
        offsets = narrow if (narrow == offsets).all() else offsets
        data = stored(self.times), stored(offsets), self.slots, self.paths, saved_form(self.records)
        return int(self.times[0]), int(self.numbers[0]), dumps(data)


def blocks_of(batch: Partition, times: Array, lanes: int) -> dict[int, list[Batch]]:
    """By lane. Their numbers count from the first record of the whole batch."""
    slots, paths, records = batch.slots(), batch.paths if any(batch.paths) else (), batch.records
    homes = (
        key_groups([vector_of(list(slots))], len(slots), is_tuple=False).astype(np.int32) * lanes // GROUPS
    )
    # Merged sources need not be in step, and a block that spans much time stays open for long.
    turns = np.frombuffer(records.turns, np.uint8) if isinstance(records, MixedRecords) else 0
    streams = homes << 8 | turns
    order = np.lexsort((times, streams))
    ordered = streams[order]
    cuts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    blocks: dict[int, list[Batch]] = {}
    for start, stop in pairwise([0, *cuts.tolist(), len(order)]):
        for rows in np.array_split(order[start:stop], max(round((stop - start) / BLOCK_ROWS), 1)):
            pick = Picker(rows.tolist())
            run = Run(times[rows], rows + batch.before, pick(slots), pick(paths), pick(records))
            blocks.setdefault(int(homes[rows[0]]), []).append(run.packed(plain_pickle))
    return blocks


def rows_in(blocks: list[Batch]) -> Iterator[Row]:
    for _, number, data in blocks:
        yield from Run.opened(number, data, (), pickle.loads).rows()
