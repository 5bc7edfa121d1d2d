"""A job's unfinished batches, kept in the order of the input."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from msgspec import Struct

from lpel.wire.messages import Barrier, Snapshot
from lpel.wire.shared_buffer import Payload
from snet.engine.marks import Marks
from snet.state.partitions import ONE_PARTITION, Partitions
from snet.state.timeline import Timeline


class Suspicion(Struct, eq=False):
    """What is known of a batch that was running when cores died."""

    deaths: int = 0
    # How many of its outputs had been released at the last death.
    progress: int = 0
    # Its records now run one by one, and deaths are counted against each.
    is_careful: bool = False
    strikes: dict[int, int] = {}
    # The records that are to blame, each with the stage in which it killed its core.
    poisoned: dict[int, str] = {}
    # A poisoned record whose earlier outputs are still counted in `Origin.skip`.
    unsettled: int | None = None


class Origin(Struct, eq=False, gc=False):
    """One attempt at a batch as it was admitted. It is finished when every frame made from it is."""

    number: int
    count: int
    due: list[float]
    arrived: float
    # Kept for as long as the batch may have to run again.
    payload: Payload
    size: int
    # Seconds of work, by stage.
    work: dict[int, float]
    # The index of its first record.
    first: int = 0
    ended: tuple[str, ...] = ()
    signal: Barrier = Barrier.NONE
    silence: float | None = None
    first_fired: float | None = None
    unfinished: int = 1
    unreleased: int = 1
    # The greatest depth of its finished frames.
    depth: float = 0.0
    blank: int = 0
    # How many records, and their dead letters, under the key of the frame that gave them.
    rejected: list[tuple[tuple[int, ...], int, Payload]] | None = None
    snapshot: Snapshot | None = None
    # Outputs that have passed the outlet, and further ones that an earlier attempt had already sent.
    passed: int = 0
    skip: int = 0
    is_raw: bool = False
    # An earlier attempt has been entered in the books, or even released whole.
    is_counted: bool = False
    is_repeat: bool = False
    # A later attempt has taken its place.
    is_void: bool = False
    suspicion: Suspicion | None = None
    # A sample, whose frames stand in no list.
    is_ahead: bool = False
    partitions: Partitions = ONE_PARTITION


class Frame(Struct, eq=False):
    """A batch at one stage. Its successors take its place in the order."""

    origin: Origin
    # Frames sort by this as they stand in the list.
    key: tuple[int, ...]
    stage: int
    count: int
    payloads: list[Payload]
    size: int
    signal: Barrier = Barrier.NONE
    # At a keyed stage: the parts that have yet to finish, by lane.
    parts: dict[int, Payload] | None = None
    turn: int = 0
    is_only_part: bool = False
    is_chunk: bool = False
    # In a batch that runs record by record: the one that this frame came of.
    record: int | None = None
    # No frame has a key that differs from this one's only by a larger last number.
    is_youngest: bool = False
    # The keyed stages that wait for this frame before they may take later ones, lowest first.
    blocks: deque[int] | None = None
    previous: Frame | None = None
    next: Frame | None = None
    # Seconds of work in the chain of firings that led to it.
    depth: float = 0.0
    # At a timed stage: the times of its records, and once its turn has come how they move the watermark.
    timeline: Timeline | None = None
    marks: Marks | None = None


class Frames:
    """A doubly linked list, because frames split and finish anywhere in it."""

    __slots__ = ("head", "tail")

    def __init__(self) -> None:
        self.head: Frame | None = None
        self.tail: Frame | None = None

    def append(self, frame: Frame) -> None:
        frame.previous = self.tail
        if self.tail is None:
            self.head = frame
        else:
            self.tail.next = frame
        self.tail = frame

    def split(self, frame: Frame, ways: int) -> list[Frame]:
        """`frame` and new, empty ones behind it. The last takes over its signal."""
        # Counting on, where that is possible, keeps keys short while one generator splits again and again.
        stem, first = (frame.key[:-1], frame.key[-1]) if frame.is_youngest else (frame.key, 0)
        frames = [frame]
        frames += (
            Frame(frame.origin, (*stem, first + n), frame.stage, 0, [], 0, record=frame.record)
            for n in range(1, ways)
        )
        frame.key, frame.is_youngest = (*stem, first), False
        signal, frame.signal = frame.signal, Barrier.NONE
        last, after = frames[-1], frame.next
        last.signal, last.is_youngest, last.next = signal, True, after
        for before, behind in zip(frames, frames[1:], strict=False):  # noqa: RUF007
            before.next, behind.previous, behind.depth = behind, before, frame.depth
        if after is None:
            self.tail = last
        else:
            after.previous = last
        frame.origin.unfinished += ways - 1
        frame.origin.unreleased += ways - 1
        return frames

    def insert_before(self, frame: Frame, after: Frame) -> None:
        frame.previous, frame.next = after.previous, after
        if after.previous is None:
            self.head = frame
        else:
            after.previous.next = frame
        after.previous = frame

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
