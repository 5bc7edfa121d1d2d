"""Sources: anything that gives records."""

from __future__ import annotations

import contextlib
import copy
import math
import pickle
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sized
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import xxhash

from lpel.errors import InputError
from lpel.io.bookmark import Bookmark
from lpel.io.splits import Splitting
from lpel.wire.payloads import pack
from lpel.wire.shared_buffer import Payload
from snet import Record
from snet.model.errors import brief
from snet.model.patterns import IMMUTABLE
from snet.state.partitions import ONE_PARTITION

Overflow = Literal["block", "latest", "drop"]

# A generator is watched for so many records, to see whether it fills the same list or array again.
_WATCHED_RECORDS = 8


class Extent(NamedTuple):
    """How many items a source has. One that `repeats` them in every pass can be counted, so it may guess."""

    items: int
    repeats: bool


class Glance(NamedTuple):
    """Items that were passed over. `last(n)` gives the last n of them, for `Reader.pack`."""

    items: int
    last: Callable[[int], list[Any]]


class UnknownLength(Exception):
    """Says why."""


class Source:
    """Subclass this and write `__iter__`, or pass any iterable of dicts."""

    # Whether silence means that time is passing. A replay, which is not live, never depends on the clock.
    live = True
    # What becomes of records for which the job has no room, unless the job says otherwise.
    overflow: Overflow = "block"
    # The names of the sources that were merged into this one.
    names: tuple[str, ...] = ()
    # The user's functions that make or order its records. A checkpoint counts them as part of the program.
    functions: tuple[Any, ...] = ()
    # Whether its reader wants `acknowledge` even without checkpoints, and never gives those items again.
    acknowledges = False
    # Whether it may send nothing more until then, so that holding a batch back for more would stall it.
    awaits_acknowledgement = False
    # Whether its reader instead wants `acknowledge` for each batch as it ends: in any order, safe or not.
    follows_batches = False
    # Whether nothing is to be drawn until the cores have built the program's boxes.
    waits_for_boxes = False
    # Whether its batches hold records, and nothing that a core has to read or parse first.
    packs_records = False
    # The most items for a batch, if they cost so little that the usual limit would be a brake.
    largest_batch: int | None = None
    # The id of the thread whose event loop must be running for it to give anything.
    loop_thread: int | None = None

    def __iter__(self) -> Iterator[Record]:
        raise NotImplementedError

    def open(self) -> Reader:
        return WatchfulReader(iter(self)) if self.live else Reader(iter(self))

    def use_folder(self, folder: Path) -> None:
        """Called before `resume`, with a place among the checkpoints that it may make and fill."""

    def resume(self, position: Any) -> Reader:
        """Called instead of `open` in a job with checkpoints: with `Reader.position`, or None at first."""
        return self.open()

    def use_time(self, time_of: Callable[[Record], int]) -> None:
        """Hear how the job's first timed step reads times, so that the slowest input can be read first."""

    def heads(self, count: int) -> Iterator[list[Record] | None]:
        """If it reads several files: the sound records among the first items of each, or None if empty."""
        return iter(())

    def fingerprint(self) -> str | None:
        """Text that changes whenever the records would. None if they cannot be read a second time."""
        return None

    def quick_fingerprint(self) -> str | None:
        """Text that is quick to get, and is the same again only if `fingerprint` is. None if it has none."""
        return None

    def column_types(self) -> Mapping[str, Any]:
        """The types in which its labels are stored, if it has any, so that a Parquet sink can keep them."""
        return {}

    def stored_bytes(self) -> int:
        """The size of its files, if it has any."""
        return 0

    def local_bytes(self) -> float:
        """As `stored_bytes`, but infinite unless it only reads files of this machine, and can do so again."""
        return math.inf

    def extent(self) -> Extent:
        """For a job with a deadline. Raises `UnknownLength`."""
        if not isinstance(self, Sized):
            cause = "is live, so it may never end" if self.live else "has no __len__"
            raise UnknownLength(f"the {type(self).__name__.strip('_')} {cause}")
        return Extent(len(self), repeats=False)


class Reader:
    """One pass over a source. The feeder draws items in a tight loop, and has them packed in batches."""

    # Of the items that were packed last.
    partitions = ONE_PARTITION
    # Whether `take` never waits for more once it has an item, so that a live job can use it on a backlog.
    takes_what_it_has = False

    def __init__(self, items: Iterator[Any]) -> None:
        self._items = items

    def share_backlog(self) -> None:
        """Hear that the job's cores may fetch a backlog for themselves, in batches of any size."""

    def use_splits(self, splitting: Splitting) -> None:
        """Hear, before anything is read, what may be left to the cores. `draw` is then not called."""

    def use_bookmarks(self, start: Bookmark | None) -> None:
        """Hear that the job has checkpoints, and what `bookmark` gave for the items to be skipped."""

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        """Append one item for each ticket, or fewer at the end. Clearing `tickets` cuts it short."""
        # Copies, because a generator may change and yield the same dict again.
        for _, record in zip(tickets, self._items, strict=False):
            into.append(record.copy() if type(record) is dict else _as_record(record))

    def pack(self, items: list[Any], entry: int) -> Payload:
        """Pack items that are to enter the graph at the node `entry`."""
        return pack([(entry, (), items)], items, "the source")

    def expects_no_company(self) -> bool:
        """Whether the item that was just drawn had better go at once than wait for others."""
        return False

    def discard(self, items: list[Any]) -> None:
        """Hear that these items, the next in order, will not be packed."""

    def take(self, wanted: int, entry: int) -> tuple[int, Payload] | None:
        """Draw and pack about this many items at once, and say how many; None at the end.

        A job that is neither live nor paced uses only this and `skip`, so a reader can do both in bulk.
        """
        items: list[Any] = []
        self.draw([None] * wanted, items)
        return (len(items), self.pack(items, entry)) if items else None

    def skip(self, count: int) -> None:
        """Pass over the first items, which an earlier run has taken."""
        while count:
            items: list[Any] = []
            self.draw([None] * min(count, 1024), items)
            self.discard(items)
            count = count - len(items) if items else 0

    def glance(self, wanted: int) -> Glance:
        """Pass over the items that `take` would give, as cheaply as can be. There are none at the end."""
        items: list[Any] = []
        self.draw([None] * wanted, items)
        return Glance(len(items), lambda count: items[-count:])

    # Other threads call the next six, even while `draw` is blocked. Counts start where this pass did.

    def position(self, count: int) -> Any:
        """Plain data for `Source.resume` to go on after `count` items. None if `skip` is to do that."""

    def bookmark(self, count: int) -> Bookmark | None:
        """What lets a later `skip` get behind `count` items without reading them. Counts never fall."""
        return None

    def acknowledge(self, count: int) -> None:
        """All that came of the first `count` items is safely in the sink, or in a checkpoint on disk."""

    def arrived(self) -> int:
        """How many items the source has had for this pass, drawn or not. 0 if it cannot tell."""
        return 0

    def has_backlog(self) -> bool | None:
        """Whether items are waiting to be read, or None if it cannot tell."""
        return None

    def interrupt(self) -> bool:
        """Make `draw` return as at the end, now and from now on. False if it may stay blocked."""
        return False

    def close(self) -> None:
        """Called once, when nothing more is drawn or acknowledged."""
        if close := getattr(self._items, "close", None):
            close()


class WatchfulReader(Reader):
    """Copies values too: those of the first records, and of all if one of them turns up twice."""

    def __init__(self, items: Iterator[Any]) -> None:
        super().__init__(items)
        self._seen: dict[int, object] = {}
        self._to_watch: float = _WATCHED_RECORDS

    def draw(self, tickets: list[None], into: list[Any]) -> None:
        if not self._to_watch:
            return super().draw(tickets, into)
        for _, given in zip(tickets, self._items, strict=False):
            record = _as_record(given)
            mutable = {label: value for label, value in record.items() if type(value) not in IMMUTABLE}
            self._watch(mutable.values())
            # What cannot be copied cannot be pickled either, and `pack` will explain that.
            with contextlib.suppress(Exception):
                record |= copy.deepcopy(mutable)
            into.append(record)
            if not self._to_watch:
                break
        return None

    def _watch(self, values: Iterable[Any]) -> None:
        # A view of an array is new each time, but its base is not.
        owners = [value if (base := getattr(value, "base", None)) is None else base for value in values]
        self._to_watch = math.inf if any(id(owner) in self._seen for owner in owners) else self._to_watch - 1
        self._seen = (
            self._seen | {id(owner): owner for owner in owners} if 0 < self._to_watch < math.inf else {}
        )


class _ListReader(Reader):
    def glance(self, wanted: int) -> Glance:
        items = list(islice(self._items, wanted))
        return Glance(len(items), lambda count: list(map(_as_record, items[-count:])))


class IterableSource(Source):
    packs_records = True

    def __init__(self, records: Iterable[Record]) -> None:
        self._records = records
        self.live = not isinstance(records, Sized)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._records)

    def open(self) -> Reader:
        return _ListReader(iter(self)) if isinstance(self._records, list | tuple) else super().open()

    def extent(self) -> Extent:
        if not isinstance(self._records, Sized):
            raise UnknownLength(f"a {type(self._records).__name__} does not say how many records it has")
        # Anything else may shuffle its records, or give them only once.
        return Extent(len(self._records), repeats=isinstance(self._records, list | tuple))

    def fingerprint(self) -> str | None:
        if self.live:
            return None
        encoder = msgspec.msgpack.Encoder(enc_hook=pickle.dumps, order="deterministic")
        digest, records = xxhash.xxh3_128(), iter(self._records)
        while some := list(islice(records, 1024)):
            try:
                digest.update(encoder.encode(some))
            except (OverflowError, TypeError, UnicodeError):  # A huge number, odd keys or half a character.
                digest.update(pickle.dumps(some))
        return digest.hexdigest()


def _each_awaited(records: AsyncIterable[Record]) -> Iterator[Record]:
    # asyncio takes a while to import.
    from snet.model.event_loop import EventLoop

    with contextlib.closing(EventLoop("lpel-source-loop")) as loop:
        remaining, end = aiter(records), object()
        while (record := loop.submit(anext(remaining, end)).result()) is not end:
            yield record  # type: ignore[misc]


class AsyncSource(IterableSource):
    """Runs on an event loop of its own."""

    def __init__(self, given: AsyncIterable[Record]) -> None:
        super().__init__(_each_awaited(given))
        self.given = given


def _as_record(given: Any) -> Record:
    if not isinstance(given, Mapping):
        raise InputError(f"the source gave the {type(given).__name__} {brief(given)}, but a record is a dict")
    return dict(given)
