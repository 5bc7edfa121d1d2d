"""One firing: what the conductor asks of a core, and what the core answers."""

from __future__ import annotations

from enum import IntEnum

from msgspec import Struct

from lpel.wire.messages.base import Message, ToCore
from lpel.wire.shared_buffer import Payload
from snet.engine.marks import Marks
from snet.state.timeline import Timeline


class Barrier(IntEnum):
    """What a batch means, apart from its records."""

    NONE = 0
    BEGIN = 1  # Sets off initialisers.
    TICK = 2  # Time has passed on a silent source.
    END = 3
    SNAPSHOT = 4  # Every lane is to save its state.


class Piece(Struct, array_like=True, gc=False):
    """Part of what a firing leaves, and the stage at which it goes on. The one after the last is the sink."""

    stage: int
    count: int
    payloads: list[Payload]
    # For a keyed stage: the share of each lane, while `payloads` go past.
    parts: dict[int, Payload] | None = None
    # Names suspended work, which can only go on where it stopped.
    resume: int = 0
    # That work waits for something, and its core will say when it can go on.
    is_parked: bool = False
    # For a timed stage: the times of the records in `parts`.
    timeline: Timeline | None = None


class Fire(ToCore):
    job: int
    at: float
    stage: int
    payloads: list[Payload]
    budget: float
    # Into how many chunks to cut what is left when the budget is spent.
    ways: int
    # Hand work back as soon as there is some to share.
    share: bool = False
    resume: int = 0
    signal: Barrier = Barrier.NONE
    # Leave records for the sink unencoded, because the client may have to cut some off.
    raw: bool = False
    # Only cut the batch into single records.
    singles: bool = False
    # Reject the record without running it, for this reason.
    poison: str = ""
    visit: Visit | None = None


class Visit(Struct, array_like=True, gc=False):
    """What a firing of a keyed stage needs besides. For the times, see `snet.engine.keyed.Moment`."""

    lane: int
    # Counts the job's rollbacks. A core discards lanes of an earlier generation, and starts from `saved`.
    generation: int
    saved: Payload
    is_only_part: bool
    turn: int
    arrived: float
    silence: float | None
    ended: tuple[str, ...]
    marks: Marks | None = None
    # The input has ended because the job was stopped.
    stopped: bool = False


class Result(Message):
    """The answer to every `Fire`, and so the core's request for more."""

    core: int
    pieces: list[Piece]
    cpu: float = 0.0
    slept: float = 0.0
    # How long the throttle meant to hold the core.
    intended: float = 0.0
    # Lines of input that proved to hold no record.
    blank: int = 0
    state: State | None = None
    # How many records were set aside, and their dead letters.
    rejected: tuple[int, Payload] | None = None


class State(Struct, array_like=True, gc=False):
    """How a lane stands after a firing."""

    bytes: int = 0
    largest: str = ""
    late: int = 0
    alarm: float | None = None
    # For a snapshot. None if the state cannot be pickled.
    saved: Payload = None
    # From a timed lane that has finished its part: see `snet.engine.keyed.Lane`.
    due: float | int | None = None
    holds: tuple[float | int, float | int] | None = None


class Unparked(Message):
    core: int
    job: int
    resume: int
