"""What a policy sees of the records themselves.

Work is in seconds on the chip's fastest core at its top frequency. An age runs from when a record was due.
Light records move in batches and heavy ones in pieces, so each entry counts the input records it stands for.
A `hint` is the sum of the program's cost hints for those records, or 0 if it gives none.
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
    hint: float = 0.0


class Waiting(Struct, gc=False):
    """Neighbours in a queue, with the age of the oldest."""

    age: float
    records: float
    work: float
    hint: float = 0.0
    # Of any one batch among them.
    largest_hint: float = 0.0
    # They have yet to be let in, so no core can take them.
    is_at_source: bool = False


class Finished(Struct, gc=False):
    records: int
    work: float
    depth: float
    hint: float = 0.0


class InputPart(Struct, gc=False):
    """A part of the input: its share of the records, and all its work, done or not."""

    share: float
    work: float


class Remaining(Struct, gc=False):
    """Estimates, which allow for the share of the cores' time that the job has been unable to use."""

    work: float = 0.0
    # It is unlikely to be outside these.
    least: float = 0.0
    most: float = 0.0
    # Work at the very end that cores cannot share: the last firing, and giving out what state there is.
    tail: float = 0.0
    # The most seconds by which the job has fallen behind its usual rate, as when the host was busy.
    stall: float = 0.0
    # The share of the records that is finished.
    position: float = 0.0
    blocks: list[InputPart] = []


class Due(Struct, gc=False):
    """A deadline in seconds from the job's start, and what is left of that."""

    seconds: float
    left: float
    # None until the input has been counted and sampled.
    remaining: Remaining | None = None
    # Even top speed is not enough.
    is_hopeless: bool = False


class Grouping(Struct, gc=False):
    """Of a job with a box that takes groups of up to `size` records, and the work of a batch."""

    size: int
    per_call: float
    per_row: float
    # Of the target, for a group to form and then to run at top speed.
    share: float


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
    # Its source has no pace, and has more to give than there is room for.
    is_held_back: bool = False
    due: Due | None = None
    # Whether a result waits for those before it.
    is_ordered: bool = True
    # How many batches may be in flight. Further records wait at the source, where their hints are not seen.
    window: int = 0
    # For how long its source has lately held the oldest record of a batch, so that groups form.
    hold: float = 0.0
    # Once it is known what its calls and its rows cost.
    grouping: Grouping | None = None
