"""The order in which merged sources that end are read: lowest rank first, or else in turn.

Always taking the lowest of the sources' next records is the same as sorting them all by the highest rank
that their source has had so far. So the order is found for whole chunks at a time, sorted or not, and depends
on the records alone. The client reads only the label that it needs for that, and cores decode the records.
"""

from __future__ import annotations

import contextlib
import functools
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import accumulate, chain
from typing import Any

from lpel.errors import InputError
from lpel.io.block import Block, Reject
from lpel.io.bookmark import MemberMark
from lpel.io.chunk import Chunk
from lpel.io.line_ranges import LineRange
from lpel.io.merge_members import Malformed, Member, Run, Scan, items_of, named
from lpel.io.merge_orders import Rank
from lpel.io.partitions import LabelledChunk
from lpel.io.splits import SharedFile
from snet import Record
from snet.columns.rows import Irregular, Rows
from snet.columns.table import Table, values_of
from snet.model.labels import ALL, Labels
from snet.state.partitions import Partitions

# So many items are not worth importing Arrow for.
_FEW_ITEMS = 50_000
_LONG_ALONE = 4096
_SOURCE = Labels.of("source")


@dataclass
class Interleaved(Block):
    """A batch of a merge. `turns` has the number of each record's source, unless there is only one."""

    names: list[str]
    # By source: its chunks, and lists of records that have been decoded.
    pieces: list[list[Chunk | list[Record]]]
    turns: Sequence[int]

    @property
    def count(self) -> int:
        return len(self.turns)

    def decoded(self) -> Iterator[Record]:
        return chain.from_iterable(each for each in chain(*self.pieces) if isinstance(each, list))

    def shared_files(self) -> list[SharedFile]:
        return list(dict.fromkeys(file for chunk in self._chunks() for file in chunk.shared_files()))

    def open_on_core(self) -> None:
        for chunk in self._chunks():
            chunk.open_on_core()

    def carried(self, is_over: Callable[[], bool]) -> Interleaved:
        read = {
            id(each): each.carried(is_over).unpacked()[0] for each in self._chunks() if each.shared_file()
        }
        return replace(self, pieces=[[read.get(id(each), each) for each in own] for own in self.pieces])

    def _chunks(self) -> list[Chunk]:
        return [each for each in chain(*self.pieces) if isinstance(each, Chunk)]

    def by_source(self) -> tuple[dict[str, list[Any]], bytes] | None:
        if not (self.turns and all(self.names)) or len(self.names) > 256:
            return None
        return dict(zip(self.names, self.pieces, strict=True)), bytes(iter(self.turns))

    def items(self, needed: Labels = ALL) -> list[Any]:
        """As `items_of`."""
        sources: list[list[Any]] = [[] for _ in self.names]
        for name, pieces, items in zip(self.names, self.pieces, sources, strict=True):
            for piece in pieces:
                items += piece if isinstance(piece, list) else _named_items(piece, name, needed)
        if len(filled := list(filter(None, sources))) == 1:
            return filled[0]
        remaining = list(map(iter, sources))
        return list(map(next, map(remaining.__getitem__, self.turns)))

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        return self.trimmed_records(ALL, reject)

    def trimmed_records(self, needed: Labels, reject: Reject) -> tuple[list[Record], int]:
        items = self.items(needed | _SOURCE)
        if set(map(type, items)) == {dict}:
            return items, 0
        for item in items:
            if type(item) is Malformed:
                reject(item.error)
        return [item for item in items if type(item) is dict], items.count(None)


class NamedChunk(LabelledChunk):
    """Its one label is "source". It refuses a record that has another name under that."""

    def records(self, reject: Reject) -> tuple[list[Record], int]:
        records, blank = self.chunk.records(reject)
        return named(records, self.labels["source"]), blank

    def by_source(self) -> tuple[dict[str, list[Any]], None] | None:
        return ({name: [self.chunk]}, None) if (name := self.labels["source"]) else None

    def table(self, needed: Labels = ALL) -> Table | None:
        return super().table(needed | _SOURCE)

    def rows(self, needed: Labels) -> Iterator[Rows] | None:
        slices = self.chunk.rows(needed | _SOURCE)
        return slices and map(self._named_rows, slices)

    def _named_rows(self, rows: Rows) -> Rows:
        if "source" in rows.labels:
            named(rows.records(), self.labels["source"])
            return rows
        return rows.with_label("source", self.labels["source"])

    def _labelled(self, table: Table, needed: Labels) -> Table:
        if "source" in table.columns:
            named(table.records(), self.labels["source"])
        return super()._labelled(table, needed)


def _named_items(chunk: Chunk, name: str, needed: Labels) -> list[Any]:
    items = items_of(chunk, needed)
    named(items if None not in items else [item for item in items if item is not None], name)
    return items


@functools.total_ordering
class _Lowest:
    """The rank of a malformed record, which goes at once."""

    def __lt__(self, other: object) -> bool:
        return other is not self


_LOWEST = _Lowest()


class _Cursor:
    """How far one source has got: `at` records into `run`."""

    def __init__(self, number: int, member: Member, scan: Scan) -> None:
        self.number = number
        self.member = member
        self.name = member.name
        self.runs = member.runs(scan)
        self.run = Run([])
        self.at = 0
        # The records of earlier runs.
        self.before = 0
        # So many of the next have had their turn before a checkpoint.
        self.to_pass = 0
        # They never fall, and end early at a record that has none. `error` then says why.
        self.ranks: Sequence[Any] | None = None
        self.error: Exception | None = None

    def mark(self) -> MemberMark:
        if self.run.origin is None:
            return MemberMark(records=self.before + self.at)
        (start, items), before = self.run.origin, self.before
        return MemberMark(records=before + self.at, start=start, items_before=items, records_before=before)


class ReplayOrder:
    def __init__(self, members: list[Member], by: Any, rank: Rank | None) -> None:
        self._names = [member.name for member in members]
        self._label = by if isinstance(by, str) else None
        self._rank = rank
        self._all = [_Cursor(number, member, self._scan) for number, member in enumerate(members)]
        # Of the sources that have not ended.
        self._cursors = self._all.copy()
        # The sources of the next records, as far as the runs at hand tell.
        self._turns = array("H")
        self._decodes = False
        self._scanned = self._alone = 0
        # Of the last batch, and whether they have changed since.
        self.partitions = Partitions()
        self._has_changed = True

    def cut(self, wanted: int, *, decodes: bool, continues: bool) -> Interleaved:
        """At most so many records. If it `continues` the last batch, only of the same partitions."""
        self._decodes = decodes
        turns = array("H")
        spans: list[list[tuple[Run, int, int]]] = [[] for _ in self._names]
        while len(turns) < wanted and (self._turns or self._order_more()):
            if self._has_changed:
                if turns or continues:
                    break
                self._note_partitions()
            some = self._turns[: wanted - len(turns)]
            del self._turns[: len(some)]
            turns += some
            for cursor in self._cursors:
                if count := len(some) if len(self._cursors) == 1 else some.count(cursor.number):
                    if decodes and cursor.run.chunk:
                        items = _named_items(cursor.run.chunk, cursor.name, ALL)
                        cursor.run = cursor.run._replace(records=items, chunk=None, starts=None)
                    own = spans[cursor.number]
                    start = own.pop()[1] if own and own[-1][0] is cursor.run else cursor.at
                    cursor.at += count
                    own.append((cursor.run, start, cursor.at))
        return Interleaved(self._names, list(map(_pieces, spans)), turns)

    def marks(self) -> tuple[MemberMark, ...]:
        """After a `cut`."""
        return tuple(cursor.mark() for cursor in self._all)

    def go_to(self, marks: Sequence[MemberMark]) -> None:
        """Before any `cut`. The order from there on depends only on each source's next records and count."""
        for cursor, mark in zip(self._all, marks, strict=True):
            cursor.member.go_to(mark)
            cursor.before, cursor.to_pass = mark.records_before, mark.records - mark.records_before

    def last_source(self) -> tuple[str, int] | None:
        """If one has long outlasted the others: its name, and how many of its items have had their turn."""
        if len(self._cursors) > 1 or not (self._cursors and self._cursors[0].run.chunk):
            return None
        [last] = self._cursors
        done = last.member.taken - len(last.run.records) + last.at
        return (last.name, done) if self._alone > max(_LONG_ALONE, done // 8) else None

    def _order_more(self) -> bool:
        """Find the turns up to the first end of a run. False if all sources have ended."""
        for cursor in list(self._cursors):
            while cursor.at == len(cursor.run.records) and cursor in self._cursors:
                self._read_on(cursor)
        if len(self._cursors) > 1:
            try:
                self._turns = array("H", self._merged())
            except TypeError as error:
                raise InputError(f"merge cannot put its sources' records in order: {error}") from None
        elif self._cursors:
            [last] = self._cursors
            self._turns = array("H", [last.number]) * (len(last.run.records) - last.at)
            self._alone += len(self._turns)
        return bool(self._cursors)

    def _read_on(self, cursor: _Cursor) -> None:
        run = next(cursor.runs, None)
        if run is None or (run.partition, run.backlog) != (cursor.run.partition, cursor.run.backlog):
            self._has_changed = True
        if run is None:
            self._cursors.remove(cursor)
        else:
            cursor.run, cursor.before, cursor.ranks = run, cursor.before + cursor.at, None
            cursor.at = min(cursor.to_pass, len(run.records))
            cursor.to_pass -= cursor.at
            if len(self._cursors) > 1:
                self._rank_run(cursor)

    def _merged(self) -> list[int]:
        runs = []
        for cursor in self._cursors:
            assert cursor.ranks is not None
            if cursor.error and cursor.at >= len(cursor.ranks):
                raise cursor.error
            runs.append((cursor, cursor.ranks))
        first, its_ranks = min(runs, key=lambda run: run[1][-1])
        if self._rank is None:
            return self._in_turn(first)
        ranks: list[Any] = []
        turns: list[int] = []
        for cursor, own in runs:
            # Of equal ranks, that of the earlier source goes first.
            bisect = bisect_right if cursor.number < first.number else bisect_left
            stop = len(own) if cursor is first else bisect(own, its_ranks[-1], cursor.at)
            ranks += own[cursor.at : stop]
            turns += [cursor.number] * (stop - cursor.at)
        return [turns[index] for index in sorted(range(len(ranks)), key=ranks.__getitem__)]

    def _in_turn(self, first: _Cursor) -> list[int]:
        """Up to the end of this one's run. Some sources may have had their turn in the first round."""
        numbers, done = (
            [each.number for each in self._cursors],
            [each.before + each.at for each in self._cursors],
        )
        rounds = first.before + len(first.run.records) - min(done)
        turns = numbers * (rounds - 1) + numbers[: numbers.index(first.number) + 1]
        return turns[len(done) - done.count(min(done)) :]

    def _rank_run(self, cursor: _Cursor) -> None:
        values, cursor.error = cursor.run.records, None
        if self._rank is None:
            cursor.ranks = range(cursor.before, cursor.before + len(values))
            return
        if not cursor.run.chunk:
            ranks: list[tuple[Any, ...]] = []
            try:
                ranks.extend(map(self._rank, values))
            except Exception as error:
                cursor.error = error
            values = [rank[0] if rank else _LOWEST for rank in ranks]
        with contextlib.suppress(TypeError):
            if sorted(values) == values:
                cursor.ranks = values
                return
        cursor.ranks = highest = list[Any]()
        try:
            highest.extend(accumulate(values, max))
        except TypeError as error:
            cursor.error = error

    def _scan(self, chunk: Chunk, lines: int | None) -> list[Any] | None:
        self._scanned += lines or chunk.count
        if self._decodes:
            return None
        if self._rank is None or len(self._cursors) == 1:
            return [None] * (lines or chunk.count) if lines or self._has_no_blanks(chunk) else None
        values = self._column(chunk, self._label) if self._label else None
        if values and datetime in set(map(type, values)):
            return [self._rank({self._label or "": value})[0] for value in values]
        return values

    def _has_no_blanks(self, chunk: Chunk) -> bool:
        return not chunk.may_have_blanks() or self._column(chunk, None) is not None

    def _column(self, chunk: Chunk, label: str | None) -> list[Any] | None:
        """None unless each item is a record that has the label, if one is given."""
        needed = Labels.of(label) if label else Labels()
        if (slices := chunk.rows(needed)) is not None:
            with contextlib.suppress(Irregular):
                rows = list(slices)
                if not label or (rows and rows[0].labels):
                    return [row.f0 for each in rows for row in each.items] if label else []
        elif chunk.is_columnar or self._scanned > _FEW_ITEMS:
            table = chunk.table(needed)
            if table and len(table) == chunk.count and (not label or label in table.columns):
                return values_of(table.columns[label]) if label else []
        return None

    def _note_partitions(self) -> None:
        reading = tuple((cursor.name, cursor.run.partition) for cursor in self._cursors)
        backlog = tuple((cursor.name, later) for cursor in self._cursors for later in cursor.run.backlog)
        self.partitions, self._has_changed = Partitions(reading, backlog), False


def _pieces(spans: list[tuple[Run, int, int]]) -> list[Any]:
    pieces: list[Any] = []
    for run, start, stop in spans:
        if run.chunk is None:
            pieces.append(run.records[start:stop])
        elif run.starts:
            lines = run.starts.between(start, stop)
            pieces[-1:] = (
                pieces[-1].joined(lines)
                if pieces and type(pieces[-1]) is LineRange
                else [*pieces[-1:], lines]
            )
        else:
            pieces.append(run.chunk if stop - start == run.chunk.count else run.chunk.slice(start, stop))
    return pieces
