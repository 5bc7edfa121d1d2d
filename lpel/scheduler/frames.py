"""A job's unfinished batches, kept in the order of the input."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from msgspec import Struct

from lpel.wire.messages import Signal


class Origin(Struct, eq=False, gc=False):
    """A batch as it was admitted. It is finished when every frame made from it is."""

    count: int
    due: list[float]
    arrived: float
    size: int
    # Seconds of work, by stage.
    work: dict[int, float]
    # The index of its first record.
    first: int = 0
    first_fired: float | None = None
    unfinished: int = 1
    unreleased: int = 1
    silence: float | None = None
    # The greatest depth of its finished frames.
    depth: float = 0.0


class Frame(Struct, eq=False):
    """A batch at one stage. Its successors take its place in the order."""

    origin: Origin
    # Frames sort by this as they stand in the list.
    key: tuple[int, ...]
    stage: int
    count: int
    parcels: list[bytes]
    size: int
    signal: Signal = Signal.NONE
    # At a keyed stage: the parts that have yet to finish, by core.
    parts: dict[int, bytes] | None = None
    turn: int = 0
    is_only_part: bool = False
    is_chunk: bool = False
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
        frames += (Frame(frame.origin, (*stem, first + n), frame.stage, 0, [], 0) for n in range(1, ways))
        frame.key, frame.is_youngest = (*stem, first), False
        signal, frame.signal = frame.signal, Signal.NONE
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
