"""Where a lane keeps subtotals for as long as they are Arrow tables.

Adding a table needs no look-up: tables pile up, and are grouped again whenever they have doubled. Those that
outgrow memory go to disk in *buckets*, each a range of key groups that is small enough to be grouped alone.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from snet.engine.storage.page_file import PageFile
from snet.engine.storage.pages import PAGE_BYTES, SMALL_BYTES
from snet.engine.storage.storage import Storage
from snet.state.grouping import grouped
from snet.state.partials import GROUP, OPENED

# A page, and the bounds of a table in it.
_Block = tuple[str, int, int]

# Grouping takes several times the memory of its table, so it is given little at a time.
_GROUPED_BYTES = 8_000_000
_SLACK_BYTES = 4_000_000
_COMPACTED_RATIO = 4
_TABLE_BYTES = 20_000
# Far below what Arrow's offsets and NumPy's integers hold.
_MAX_BYTES = 800_000_000
_MAX_SUM = 1 << 60
_SORTED_BLOCK_BYTES = 64_000


@dataclass(slots=True)
class _Bucket:
    # It has the key groups from this one up to the next bucket's.
    first: int
    blocks: list[_Block] = field(default_factory=list)
    grouped_bytes: int = 0

    @property
    def bytes(self) -> int:
        return sum(stop - start for _, start, stop in self.blocks)


class Partials:
    """All its tables have one schema."""

    def __init__(self, schema: pa.Schema, storage: Storage) -> None:
        self.schema = schema
        self.memory = 0
        self._storage = storage
        self._pages = storage.pages
        self._tables: list[pa.Table] = []
        self._grouped_bytes = 0
        self._buckets = [_Bucket(storage.groups[0])]
        self._is_full = False

    def takes(self, table: pa.Table) -> bool:
        return table.schema == self.schema and not self._is_full

    def add(self, table: pa.Table, opened: int) -> None:
        """`opened` is added to the positions of its keys."""
        column = table.column_names.index(OPENED)
        self._tables.append(table.set_column(column, OPENED, pc.add(table[column], opened)))
        self.memory += table.nbytes + _TABLE_BYTES
        room = self._storage.budget / 8
        if self.memory > 2 * self._grouped_bytes + min(_SLACK_BYTES, room):
            self._regroup(most=min(_GROUPED_BYTES, room))
        # In step with what is added, so that no firing is long.
        work = _COMPACTED_RATIO * table.nbytes
        for bucket in [b for b in self._buckets if b.bytes > 2 * b.grouped_bytes + _SLACK_BYTES]:
            if work > 0:
                work -= bucket.bytes
                self._compact(bucket)

    def take_all(self) -> Iterator[pa.Table]:
        """Empty it. No key is in two of the tables, nor twice in one."""
        if any(bucket.blocks for bucket in self._buckets):
            self._regroup(most=0)
        if self._tables:
            yield self._grouped(self._tables)
        self._tables, self.memory = [], 0
        for bucket in self._buckets:
            if bucket.blocks:
                yield self._grouped(self._take(bucket))

    def save(self) -> dict[str, Any]:
        if self.memory > SMALL_BYTES / 4:
            self._regroup(most=SMALL_BYTES / 4)
        return {
            "table": encoded(pa.concat_tables([self.schema.empty_table(), *self._tables])),
            "buckets": [(bucket.first, bucket.blocks, bucket.grouped_bytes) for bucket in self._buckets],
            "groups": self._storage.groups,
            "is_full": self._is_full,
        }

    @classmethod
    def restored(cls, saved: list[dict[str, Any]], storage: Storage) -> list[Partials]:
        """This lane's share of what some lanes have saved, with one `Partials` for each schema."""
        all_partials: list[Partials] = []
        for each in saved:
            table = decoded(each["table"])
            partials = next((partials for partials in all_partials if partials.schema == table.schema), None)
            if partials is None:
                all_partials.append(partials := cls(table.schema, storage))
            partials._inherit(table, each)
        return all_partials

    def _inherit(self, table: pa.Table, saved: dict[str, Any]) -> None:
        first, stop = self._storage.groups
        self._is_full |= saved["is_full"]
        if len(own := _of_groups(table, first, stop)):
            self._tables.append(own)
            self.memory += own.nbytes
        buckets = [_Bucket(*bucket) for bucket in saved["buckets"]]
        for bucket, end in zip(buckets, [*(b.first for b in buckets[1:]), saved["groups"][1]], strict=True):
            if end <= first or stop <= bucket.first or not bucket.blocks:
                continue
            for name, _, _ in bucket.blocks:
                self._pages.use(name)
            if bucket.first < first or stop < end:
                own = _of_groups(pa.concat_tables(self._take(bucket)), first, stop)
                bucket = _Bucket(max(bucket.first, first))
                self._write([(bucket, own)])
            if self._buckets[-1].blocks:
                self._buckets.append(bucket)
            else:
                bucket.first, self._buckets[-1] = self._buckets[-1].first, bucket

    def _regroup(self, most: float) -> None:
        """Group the tables in memory, and move them to disk if they still take more than `most` bytes."""
        if not self._tables:
            return
        whole = self._grouped(self._tables)
        self._tables = [whole]
        if whole.nbytes > most:
            self._spread(whole, self._buckets)
            self._tables = []
            pa.default_memory_pool().release_unused()
        self.memory = self._grouped_bytes = sum(table.nbytes for table in self._tables)

    def _compact(self, bucket: _Bucket) -> None:
        whole = self._grouped(self._take(bucket))
        first, last = pc.min_max(whole[GROUP]).as_py().values()
        # Each then has room to double.
        ways = min(4 * whole.nbytes // _GROUPED_BYTES + 1, last + 1 - first)
        parts = [bucket, *(_Bucket(first + way * (last + 1 - first) // ways) for way in range(1, ways))]
        index = self._buckets.index(bucket)
        self._buckets[index : index + 1] = parts
        self._spread(whole, parts)
        for part in parts:
            part.grouped_bytes = part.bytes

    def _spread(self, table: pa.Table, buckets: list[_Bucket]) -> None:
        firsts = np.array([bucket.first for bucket in buckets[1:]], np.int16)
        homes = firsts.searchsorted(table[GROUP].to_numpy(), "right").astype(np.int16)
        table, counts = table.take(homes.argsort(kind="stable")), np.bincount(homes)
        self._write(list(zip(buckets, map(table.slice, counts.cumsum() - counts, counts), strict=False)))

    def _grouped(self, tables: list[pa.Table]) -> pa.Table:
        whole = grouped(pa.concat_tables(tables))
        sums = (whole[name] for name in whole.column_names if name.startswith("add:"))
        self._is_full |= whole.nbytes > _MAX_BYTES or any(pc.max(pc.abs(c)).as_py() > _MAX_SUM for c in sums)
        return whole

    def _write(self, shares: list[tuple[_Bucket, pa.Table]]) -> None:
        """The tables share one page."""
        if blocks := [(bucket, encoded(table)) for bucket, table in shares if len(table)]:
            name, start = self._pages.write(b"".join(data for _, data in blocks)), 0
            for bucket, data in blocks:
                bucket.blocks.append((name, start, start := start + len(data)))
                self._pages.use(name)
            self._pages.release(name)

    def _take(self, bucket: _Bucket) -> list[pa.Table]:
        tables = [decoded(self._pages.file.read(*block)) for block in bucket.blocks]
        while bucket.blocks:
            self._pages.release(bucket.blocks.pop()[0])
        return tables


class OpenedOrder:
    """Takes tables, and then gives their rows back in the order in which their keys first came."""

    def __init__(self) -> None:
        self._latest: pa.Table | None = None
        self._file = PageFile()
        self._firsts: list[int] = []

    def add(self, table: pa.Table) -> None:
        if len(table):
            self._write_latest()  # Only now, so that a single table needs no disk.
            self._latest = table.sort_by(OPENED)

    def tables(self) -> Iterator[pa.Table]:
        if not self._firsts:
            yield from () if self._latest is None else [self._latest]
            return
        self._write_latest()
        read: list[pa.Table] = []
        size, goal = 0, PAGE_BYTES
        for first in sorted(self._firsts):
            if size > goal:
                rows = pa.concat_tables(read).sort_by(OPENED)
                count = int(rows[OPENED].to_numpy().searchsorted(first))
                read = [rows.slice(count)]
                size = read[0].nbytes
                goal = 2 * size + PAGE_BYTES
                yield rows.slice(0, count)
            read.append(decoded(self._file.read(str(first))))
            size += read[-1].nbytes
        yield pa.concat_tables(read).sort_by(OPENED)

    def _write_latest(self) -> None:
        table, self._latest = self._latest, None
        if table is not None:
            step = max(1, _SORTED_BLOCK_BYTES * len(table) // table.nbytes)
            for start in range(0, len(table), step):
                self._firsts.append(table[OPENED][start].as_py())
                self._file.write(str(self._firsts[-1]), encoded(table.slice(start, step)))


def encoded(table: pa.Table) -> bytes:
    """In Arrow's own format, which every release of it reads."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()  # type: ignore[no-any-return]


def decoded(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def _of_groups(table: pa.Table, first: int, stop: int) -> pa.Table:
    groups = table[GROUP].to_numpy()
    return table.filter((first <= groups) & (groups < stop))
