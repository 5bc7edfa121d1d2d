"""The samples by which a job with a deadline estimates its work."""

from __future__ import annotations

from msgspec import Struct

from lpel.wire.messages.base import Message, ToClient
from lpel.wire.messages.firings import Piece
from lpel.wire.shared_buffer import Payload


class SampleReading(Struct, array_like=True, gc=False):
    """For each item of a sample: its work before any state, and the records that it gave to keyed stages."""

    front: float
    onward: float


class Sampled(Struct, array_like=True):
    """What came of a sample that ran ahead of its turn: pieces for the sink or for keyed stages."""

    first: int
    count: int
    pieces: list[Piece]
    # Seconds of work, by stage.
    work: dict[int, float]
    blank: int
    rejected: list[tuple[int, Payload]]
    # How many more items it had than `count`, which for a split is a guess.
    surplus: int = 0


class Sample(Message):
    """Items from further on, to be run now. In their turn they are sent again, as one `Batch`."""

    job: int
    first: int
    count: int
    payload: Payload


class Surveyed(Message):
    """A round of samples has been sent, and the source has so many items in all."""

    job: int
    items: int


class SampleReadings(ToClient):
    """Of all samples so far, by their first item. Sent after each round, and ever more rarely besides."""

    readings: dict[int, SampleReading]
    # A typical batch of late.
    batch_items: int
    batch_seconds: float
