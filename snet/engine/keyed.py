"""The one mechanism for state: an operator's keys are spread over lanes, and each lane lives on one core.

A batch is scattered into parts, each lane consumes its part, and the outputs are gathered. Whatever a lane
emits carries a rank, made from the position of the record that caused it. Sorting the outputs of all lanes
by rank gives the order of a run on one core, however the input was cut into batches.
"""

from __future__ import annotations

import pickle
from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

from snet.engine.codegen import Path
from snet.engine.lazy_records import ColumnRecords, LazyRecords, Picker, from_saved, saved_form
from snet.engine.machine import Context
from snet.engine.marks import Marks
from snet.model.errors import BoxError, Error, Refusal, missing_label
from snet.model.keys import key_failure, key_function, key_labels, lanes_of
from snet.model.labels import Labels, labels_read
from snet.model.net import Key, Step
from snet.model.patterns import Record
from snet.model.zoned import all_pinned

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

Rank = Any
# One record of a part: its slot, path, key and values, and the record itself if it was sent.
Row = tuple[Hashable, Path, Hashable, tuple[Any, ...], Any]

# A lane looks at the clock after at most so many records, and after each once they have taken this long.
_LONGEST_STRIDE, _STRIDE_SECONDS = 64, 0.0005
_SLICE_RECORDS, _SLICE_RECORDS_PER_LANE = 4096, 512


@dataclass(slots=True)
class Partition:
    """One lane's share of a batch, in columns. `positions` count within the batch, and are below `size`."""

    size: int
    positions: list[int] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    keys: list[Hashable] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    # What the operator has read from the records. If that is all its lanes need, `records` is empty.
    values: list[list[Any]] = field(default_factory=list)
    # For a slice of a batch: how many records the earlier slices have.
    before: int = 0

    @classmethod
    def of_slice(cls, records: LazyRecords, before: int) -> Partition:
        size = before + len(records)
        lazy = cast("list[Record]", records)
        return cls(size, list(range(before, size)), [()] * len(records), records=lazy, before=before)

    @classmethod
    def opened(cls, data: bytes | Partition) -> Partition:
        if isinstance(data, Partition):
            return data
        size, positions, keys, saved = pickle.loads(data)
        records = from_saved(saved)
        keys = records.column(keys) if type(keys) is str else keys
        return cls(size, positions, [()] * len(keys), keys, records)

    def packed(self) -> bytes | Partition:
        """For one that is outside any split, and has no `values`. Checkpoints may hold the bytes."""
        label = self.records.label_of(self.keys) if isinstance(self.records, ColumnRecords) else None
        try:
            return plain_pickle((self.size, self.positions, label or self.keys, saved_form(self.records)))
        except Exception:
            return self

    def take(self, indices: list[int]) -> Partition:
        if len(indices) == len(self.positions):
            return self

        pick = Picker(indices)
        positions = indices if len(self.positions) == self.size else pick(self.positions)
        paths = pick(self.paths) if any(self.paths) else self.paths[: len(indices)]
        return type(self)(
            self.size, positions, paths, pick(self.keys), pick(self.records), [*map(pick, self.values)]
        )

    def slots(self) -> Sequence[Hashable]:
        """What each record's state is filed under: its key, and inside a split also its replica."""
        return list(zip(self.paths, self.keys, strict=True)) if any(self.paths) else self.keys

    def rows(self) -> Iterator[Row]:
        count = len(self.positions)
        values = zip(*self.values, strict=True) if self.values else repeat((), count)
        return zip(
            self.slots(), self.paths, self.keys, values, self.records or repeat(None, count), strict=True
        )


class SlicedPart(NamedTuple):
    """One lane's share of a batch, as packed `Partition`s that have `size` records in all."""

    slices: list[bytes | Partition]
    size: int


@dataclass(slots=True)
class Moment:
    """When a batch reaches an operator."""

    # Counts up with each batch, and is the same for all its parts.
    turn: int
    ends: bool = False
    # With `ends`: the job was stopped, so the input may have had more.
    stopped: bool = False
    # For an operator that has a watermark.
    marks: Marks | None = None


class Share(Protocol):
    """Some outputs of one lane in the order of their ranks, as records or in columns."""

    @property
    def count(self) -> int: ...

    def __getitem__(self, span: slice) -> Share: ...

    def rank(self, row: int) -> Rank: ...

    def as_records(self) -> Emitted: ...


@dataclass(slots=True)
class Emitted:
    ranks: list[Rank] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    # What comes before those, in order. None if whoever reads it takes no results in columns.
    earlier: list[Share] | None = None

    @property
    def count(self) -> int:
        return len(self.records) + sum(share.count for share in self.earlier or ())

    def add(self, rank: Rank, path: Path, record: Record) -> None:
        self.ranks.append(rank)
        self.paths.append(path)
        self.records.append(record)

    def add_table(self, results: Share) -> None:
        if self.earlier is not None:
            self.earlier = [*self.take(), results]
            return
        own = results.as_records()
        self.ranks += own.ranks
        self.paths += own.paths
        self.records += own.records

    def take(self) -> list[Share]:
        """Empty it. The lists stay the same objects, since a lane may hold them."""
        shares = [*(self.earlier or ()), *([self[:]] if self.records else ())]
        for column in (self.ranks, self.paths, self.records, self.earlier or []):
            column.clear()
        return shares

    def rank(self, row: int) -> Rank:
        return self.ranks[row]

    def as_records(self) -> Emitted:
        return self

    def between(self, above: Rank, through: Rank) -> Emitted:
        """Those with a rank above the one and up to the other. None is no limit."""
        start = 0 if above is None else bisect_right(self.ranks, above)
        stop = len(self.ranks) if through is None else bisect_right(self.ranks, through)
        return self[start:stop]

    def __getitem__(self, span: slice) -> Emitted:
        return Emitted(self.ranks[span], self.paths[span], self.records[span])


class Lane:
    """The state of one operator on one core."""

    # With a watermark, after each part: the mark that it must hear of even if no record comes, and for later
    # steps the earliest `start` and `end` that a result can still have.
    due: float | None = None
    holds: tuple[float, float] | None = None

    def consume(self, part: Any, moment: Moment, emitted: Emitted) -> Iterator[Future[Any] | None]:
        """Take in a part. It may yield when the context's deadline has passed, to be resumed later.

        What has been emitted by then is sent on and `emitted` is cleared, so ranks must never fall.
        It may also yield a future, to be resumed when that is done; later parts then go ahead of it.
        """
        raise NotImplementedError

    def consume_slices(self, part: SlicedPart, moment: Moment, emitted: Emitted) -> Iterator[Any]:
        for data in part.slices:
            yield from self.consume(Partition.opened(data), moment, emitted)

    def save(self) -> dict[str, Any]:
        """What it keeps between two parts, apart from its stores and timers. Only builtin types are fit."""
        return {}

    def change_aggregates(self, change: Any) -> None:
        """Bring restored totals up to date with `change.totals`, since aggregates were gained or lost."""

    def restore(self, saved: list[Any]) -> None:
        """Go on from what `save` gave in the lanes that had its key groups. Its stores are filled later."""


class Operator(Step):
    """A step with keyed state, which is a stage of its own."""

    has_state = True
    key: Key | None = None
    # Whether its batches may have `LazyRecords` in the place of a list.
    takes_lazy_records = False
    # Whether a checkpoint may hold a record as it came, with labels that only a later program needs.
    keeps_records = True

    def scattering_labels(self) -> Labels:
        """Those that `scatter` reads."""
        return labels_read(self.key)

    def lane(self, context: Context) -> Lane:
        raise NotImplementedError

    def scatter(self, batch: Partition, lanes: int, context: Context, *, to_all: bool) -> dict[int, Any]:
        """The part for each lane that needs one, or with `to_all` for every lane.

        `batch` has no keys yet. This runs on any core, and its parts are pickled on the way to their lanes.
        """
        members = self.members(batch, lanes, to_all=to_all)
        self.read(batch)
        return {lane: batch.take(indices) for lane, indices in members.items()}

    def slice_size(self, lanes: int) -> int:
        """Lazy records are scattered so many at a time, since a whole batch does not fit the cache."""
        return max(_SLICE_RECORDS, lanes * _SLICE_RECORDS_PER_LANE)

    def scatter_slice(self, batch: Partition, lanes: int, context: Context) -> dict[int, Any]:
        """What each lane gets of one slice, for `parts_of_slices`."""
        parts = self.scatter(batch, lanes, context, to_all=False)
        return {lane: (part.packed(), len(part.keys)) for lane, part in parts.items()}

    def parts_of_slices(self, slices: list[Any]) -> dict[int, Any]:
        return {
            lane: SlicedPart([data for data, _ in own], sum(count for _, count in own))
            for lane, own in by_lane(slices).items()
        }

    def scatter_sound(
        self, batch: Partition, lanes: int, context: Context, *, to_all: bool
    ) -> dict[int, Any]:
        """`scatter`, without the records that it fails on if the job sets such records aside."""
        try:
            return self.scatter(replace(batch, values=[]), lanes, context, to_all=to_all)
        except BoxError:
            if context.rejected is None:
                raise
        sound = []
        for index in range(len(batch.records)):
            try:
                self.scatter(replace(batch.take([index]), values=[]), lanes, context, to_all=False)
                sound.append(index)
            except BoxError as error:
                context.reject(error)
        return self.scatter(batch.take(sound), lanes, context, to_all=to_all)

    def keys_of(self, records: list[Record]) -> list[Hashable]:
        return all_pinned(self.values_of(self.key, records))

    def values_of(self, key: Key | None, records: list[Record] | LazyRecords) -> list[Any]:
        """What a label, several labels or a function gives for each. A lazy record is never blamed."""
        if key is None:
            return [None] * len(records)
        return (
            records.values(key) if isinstance(records, LazyRecords) else self.each(key_function(key), records)
        )

    def members(self, batch: Partition, lanes: int, *, to_all: bool) -> dict[int, list[int]]:
        """Give `batch` its keys, and say which of its records each lane takes."""
        batch.keys = self.keys_of(batch.records)
        try:
            homes = lanes_of(batch.slots(), lanes)
        except (TypeError, Refusal):
            self.each(lambda slot: lanes_of([slot], lanes), batch.records, batch.slots())
            raise
        return members_by_lane(homes, lanes, to_all=to_all)

    def read(self, batch: Partition) -> None:
        """Fill `batch.values`, and clear `batch.records` if the lanes can do without them."""

    def rank(self, position: int) -> Rank:
        """The rank of a record that goes past this operator, on another branch."""
        return position

    def each(
        self, function: Callable[[Any], T], records: list[Record], values: Iterable[Any] | None = None
    ) -> list[T]:
        """`function` of every record, or of its value, with a failure put down to the right record."""
        results: list[T] = []
        try:
            results.extend(map(function, records if values is None else values))
            if len(results) < len(records):
                raise StopIteration  # The function did, and `extend` took that for the end.
        except (Exception, SystemExit) as error:
            raise self.failure(records[len(results)], error)  # noqa: B904 - failure() sets the cause
        return results

    def needs(self, record: Record) -> Iterable[str]:
        """The labels that `record` must have, as far as can be known."""
        return key_labels(self.key)

    def failure(self, record: Any, error: BaseException) -> Error:
        for label in () if record is None else self.needs(record):
            if label not in record:
                return missing_label(self.title, self.name, label, record)
        return key_failure(self, self.key, record) or super().failure(record, error)


def in_strides(rows: Iterator[T], count: int, clock: Callable[[], float]) -> Iterator[Iterator[T]]:
    """So many rows, a few at a time, since looking at the clock costs as much as a light record."""
    stride = 1
    while count > 0:
        began = clock()
        yield islice(rows, stride)
        count -= stride
        stride = min(4 * stride, _LONGEST_STRIDE) if clock() - began < _STRIDE_SECONDS else 1


def plain_pickle(value: Any) -> bytes:
    """It fails on a class of a script, which only the runtime's picklers take."""
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def by_lane(slices: list[dict[int, T]]) -> dict[int, list[T]]:
    lanes = sorted(set(chain.from_iterable(slices)))
    return {lane: [parts[lane] for parts in slices if lane in parts] for lane in lanes}


def members_by_lane(homes: list[int], lanes: int, *, to_all: bool) -> dict[int, list[int]]:
    members: list[list[int]] = [[] for _ in range(lanes)]
    for index, lane in enumerate(homes):
        members[lane].append(index)
    return {lane: indices for lane, indices in enumerate(members) if indices or to_all}


def gather(shares: Sequence[Emitted]) -> tuple[list[Path], list[Record]]:
    """The paths and records of all `shares`, each of which is in order, merged by rank."""
    if len(shares) == 1:
        return shares[0].paths, shares[0].records
    order = merged_order([share.ranks for share in shares])
    paths = list(chain.from_iterable(share.paths for share in shares))
    records = list(chain.from_iterable(share.records for share in shares))
    return [paths[index] for index in order] if any(paths) else paths, [records[index] for index in order]


def merged_order(shares: Iterable[list[Rank]]) -> list[int]:
    """The indices of all these ranks, counted end to end, from the lowest rank to the highest."""
    if hasattr(ranks := joined_ranks(list(shares)), "order"):
        return ranks.order()  # type: ignore[no-any-return]
    return sorted(range(len(ranks)), key=ranks.__getitem__)


def joined_ranks(shares: list[Any]) -> list[Rank]:
    """Ranks in columns stay so."""
    if len(set(map(type, shares))) == 1 and hasattr(shares[0], "joined"):
        return shares[0].joined(shares)  # type: ignore[no-any-return]
    return list(chain.from_iterable(shares))
