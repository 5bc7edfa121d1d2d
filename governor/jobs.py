"""What a policy sees of the records themselves.

Work is in seconds on the chip's fastest core at its top frequency. An age runs from when a record was due.
Light records move in batches and heavy ones in pieces, so each entry counts the input records it stands for.
"""

from __future__ import annotations

from msgspec import Struct


class Running(Struct, gc=False):
    core: int
    age: float
    records: float
    # The work done so far, and the longest chain of it: less, if pieces ran side by side.
    work: float
    depth: float


class Waiting(Struct, gc=False):
    """Neighbours in a queue, with the age of the oldest."""

    age: float
    records: float
    work: float


class Finished(Struct, gc=False):
    records: int
    work: float
    depth: float


class Job(Struct, gc=False):
    number: int
    # For p99, in seconds.
    target: float | None
    # Records that fell due in this period.
    arrived: int
    # Records whose results left in this period, and those of them that were over the target.
    released: float
    late: float
    running: list[Running]
    # Oldest first, including what a paced source is holding back.
    waiting: list[Waiting]
    # In this period; only the latest, if there were hundreds.
    finished: list[Finished]
    # For a source without a pace: how many more batches it may send before it is held back.
    room: int | None = None
