"""Blocks: some rows of one lane, sorted by time and packed, in which they wait for the input's end."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, pairwise, repeat
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from snet.engine.codegen import Path
from snet.engine.keyed import Partition, plain_pickle
from snet.engine.lazy_records import MixedRecords, Picker, from_saved, lent, saved_form
from snet.engine.storage.batches import Batch
from snet.model.keys import GROUPS, are_in
from snet.model.patterns import Record
from snet.state.columnar.key_groups import key_groups
from snet.state.columnar.vectors import Array, objects, restored, stored, vector_of

if TYPE_CHECKING:
    from snet.state.timed import Row

BLOCK_ROWS = 4096
# So many records stay in the CPU's cache from their unpickling to their use.
_PIECE_ROWS = 256


@dataclass(slots=True)
class Run:
    """Rows in the order of time, and then of their numbers. `records` may be good for one pass only."""

    times: Array
    numbers: Array
    slots: Array
    # Empty outside a split.
    paths: Sequence[Path]
    records: Iterable[Record]

    @classmethod
    def of(cls, rows: list[Row]) -> Run:
        times, numbers, slots, paths, _, records = zip(*rows, strict=True)
        return cls(np.array(times), np.array(numbers), objects(slots), paths if any(paths) else (), records)

    @classmethod
    def opened(
        cls,
        number: int,
        data: bytes,
        groups: Sequence[int],
        loads: Callable[[bytes], Any],
        *,
        is_lent: bool = False,
    ) -> Run:
        """A block whose first row has this number, or its share of some key groups."""
        *vectors, paths, pieces = loads(data)
        times, offsets, slots = (cast("Array", restored(vector)) for vector in vectors)
        opened = map(from_saved, map(loads, pieces))
        records = chain.from_iterable(map(lent, opened) if is_lent else opened)
        run = cls(times, offsets.astype(np.int64) + number, slots, paths, records)
        if not groups:
            return run
        mask = are_in(slots.tolist(), groups)
        paths = list(compress(paths, mask))
        return cls(times[mask], run.numbers[mask], slots[mask], paths, compress(run.records, mask))

    def __len__(self) -> int:
        return len(self.times)

    def listed_slots(self) -> Sequence[Any]:
        return self.slots.tolist() if self.slots.dtype.kind == "O" else self.slots.data

    def rows(self) -> Iterator[Row]:
        """A view of an array makes each number only as it is used."""
        return zip(
            self.times.data,
            self.numbers.data,
            self.listed_slots(),
            self.paths or repeat(()),
            repeat(None),
            self.records,
        )

    def packed(self, dumps: Callable[[Any], bytes], pieces: Iterable[Any] = ()) -> Batch:
        """Checkpoints hold this. `pieces` have its records, unless it has them itself."""
        offsets = self.numbers - self.numbers[0]
        narrow = offsets.astype(np.int16)
        offsets = narrow if (narrow == offsets).all() else offsets
        saved = [dumps(saved_form(piece)) for piece in pieces or [self.records]]
        data = stored(self.times), stored(offsets), stored(self.slots), self.paths, saved
        return int(self.times[0]), int(self.numbers[0]), dumps(data)


def blocks_of(batch: Partition, times: Array, lanes: int) -> dict[int, list[Batch]]:
    """By lane. Their numbers count from the first record of the whole batch."""
    slots: Any = vector_of(cast("list[Any]", batch.slots()))
    paths, records = batch.paths if any(batch.paths) else (), batch.records
    homes = key_groups([slots], len(slots), is_tuple=False).astype(np.int32) * lanes // GROUPS
    # Merged sources need not be in step, and a block that spans much time stays open for long.
    turns = np.frombuffer(records.turns, np.uint8) if isinstance(records, MixedRecords) else 0
    streams = homes << 8 | turns
    order = np.lexsort((times, streams))
    ordered = streams[order]
    cuts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    blocks: dict[int, list[Batch]] = {}
    for start, stop in pairwise([0, *cuts.tolist(), len(order)]):
        for rows in np.array_split(order[start:stop], max(round((stop - start) / BLOCK_ROWS), 1)):
            chosen = rows.tolist()
            run = Run(times[rows], rows + batch.before, slots[rows], paths and Picker(chosen)(paths), ())
            pieces = (
                Picker(chosen[at : at + _PIECE_ROWS])(records) for at in range(0, len(rows), _PIECE_ROWS)
            )
            blocks.setdefault(int(homes[rows[0]]), []).append(run.packed(plain_pickle, pieces))
    return blocks


def rows_in(blocks: list[Batch]) -> Iterator[Row]:
    for _, number, data in blocks:
        yield from Run.opened(number, data, (), pickle.loads).rows()
