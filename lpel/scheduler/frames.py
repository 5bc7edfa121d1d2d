"""A job's unfinished batches, kept in the order of the input."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct

from lpel.scheduler.merge import Merge
from lpel.wire.messages import Barrier, Cut, Snapshot, Trail
from lpel.wire.shared_buffer import Payload
from snet.engine.machine import Grouped
from snet.engine.marks import Marks
from snet.state.partitions import ONE_PARTITION, Partitions
from snet.state.timeline import Timeline

# What a frame costs the conductor, apart from its payloads.
FRAME_BYTES = 600


class Origin(Struct, eq=False, gc=False):
    """A batch as it was admitted. It is finished when every frame made from it is."""

    number: int
    count: int
    due: list[float]
    arrived: float
    size: int
    # Seconds of work, by stage.
    work: dict[int, float]
    # The index of its first record.
    first: int = 0
    partitions: Partitions = ONE_PARTITION
    silence: float | None = None
    snapshot: Snapshot | None = None
    first_fired: float | None = None
    unfinished: int = 1
    unreleased: int = 1
    # The greatest depth of its finished frames.
    depth: float = 0.0
    blank: int = 0
    # How many more items it has than `count`, which for a split is a guess.
    surplus: int = 0
    grouped: list[Grouped] | None = None
    # Some core's first firing of the job was for this batch, and may have paid for imports.
    is_cold: bool = False
    # How many records, and their dead letters, under the key of the frame that gave them.
    rejected: list[tuple[tuple[int, ...], int, Payload]] | None = None
    # The frames of a sample stand in no list. One that has been given up is void.
    is_sample: bool = False
    is_void: bool = False
    # The part of the first stage's work that went on getting it from a server.
    fetching: float = 0.0
    # The sum of the program's cost hints for its records.
    hint: float = 0.0


class Frame(Struct, eq=False):
    """A batch at one stage. Its successors take its place in the order."""

    origin: Origin
    # Frames sort by this as they stand in the list.
    key: tuple[int, ...]
    stage: int
    count: int
    payloads: list[Payload]
    size: int
    barrier: Barrier = Barrier.NONE
    # After a keyed stage: which records of the payloads are its own.
    cut: Cut | None = None
    # If it is suspended: how far it has come since it began with the payloads.
    trail: Trail | None = None
    is_chunk: bool = False
    # Before its turn at a keyed stage: the share of each lane, and the times of the records.
    parts: dict[int, Payload] | None = None
    timeline: Timeline | None = None
    # From its turn on.
    turn: int = 0
    marks: Marks | None = None
    merge: Merge | None = None
    # How many cores have died under it, and whether it is one record of a frame that killed some.
    deaths: int = 0
    is_single: bool = False
    # No frame has a key that differs from this one's only by a larger last number.
    is_youngest: bool = False
    # The keyed stages that wait for this frame before they may take later ones, lowest first.
    blocks: deque[int] | None = None
    previous: Frame | None = None
    next: Frame | None = None
    # Seconds of work in the chain of firings that led to it.
    depth: float = 0.0


class Frames:
    """A doubly linked list, because frames split and finish anywhere in it."""

    __slots__ = ("head", "tail")

    def __init__(self) -> None:
        self.head: Frame | None = None
        self.tail: Frame | None = None

    def __del__(self) -> None:
        # The links are cycles, so a cancelled job's payloads would wait for the collector.
        while self.head is not None:
            self.remove(self.head)

    def append(self, frame: Frame) -> None:
        frame.previous = self.tail
        if self.tail is None:
            self.head = frame
        else:
            self.tail.next = frame
        self.tail = frame

    def split(self, frame: Frame, ways: int) -> list[Frame]:
        """New, empty frames, and then `frame` with its barrier. The first takes over what it blocks."""
        if ways == 1:
            return [frame]
        # Counting on, where that is possible, keeps keys short while one generator splits again and again.
        stem, first = (frame.key[:-1], frame.key[-1]) if frame.is_youngest else (frame.key, 0)
        origin, before = frame.origin, frame.previous
        frames = [
            Frame(origin, (*stem, first + n), frame.stage, 0, [], 0, depth=frame.depth)
            for n in range(ways - 1)
        ]
        frames.append(frame)
        frame.key, frame.is_youngest = (*stem, first + ways - 1), True
        front = frames[0]
        front.blocks, frame.blocks, front.previous = frame.blocks, None, before
        if before is None:
            self.head = front
        else:
            before.next = front
        for earlier, later in pairwise(frames):
            earlier.next, later.previous = later, earlier
        origin.unfinished += ways - 1
        origin.unreleased += ways - 1
        return frames

    def remove(self, frame: Frame) -> None:
        before, after = frame.previous, frame.next
        if before is None:
            self.head = after
        else:
            before.next = after
        if after is None:
            self.tail = before
        else:
            after.previous = before
        frame.previous = frame.next = None

    def __iter__(self) -> Iterator[Frame]:
        frame = self.head
        while frame is not None:
            yield frame
            frame = frame.next
