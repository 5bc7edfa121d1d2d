"""One firing: what the conductor asks of a core, and what the core answers."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from msgspec import Struct

from lpel.wire.messages.base import Message, ToCore
from lpel.wire.shared_buffer import Payload
from snet.engine.machine import Grouped
from snet.engine.marks import Marks
from snet.state.timeline import Timeline

# Orders the outputs of lanes: a number or a tuple of them. Tuples arrive as lists.
Rank = Any


class Barrier(IntEnum):
    """What a batch means, apart from its records."""

    NONE = 0
    BEGIN = 1  # Sets off initialisers.
    TICK = 2  # Time has passed.
    END = 3
    SNAPSHOT = 4  # Every lane is to save its state for a checkpoint.
    ERRAND = 5  # It is no batch, but work for a sink.


class Digest(Struct, array_like=True, gc=False, frozen=True):
    """Stands for some records, so that a replay can leave them out and be checked against them."""

    count: int = 0
    value: int = 0


class Trail(Struct, array_like=True, gc=False):
    """What it takes to bring a suspended generator, on another core, to where it stopped."""

    # How its first firing went. Only the result of that firing has this.
    first_firing: Payload
    drawn: Digest
    # How many records had been drawn each time that a generator was given up.
    abandoned: tuple[int, ...] = ()


class Cut(Struct, array_like=True, gc=False):
    """The records to merge: those above each payload's own rank, up to a common one. None is no limit."""

    above: list[Rank]
    through: Rank


class Piece(Struct, array_like=True, gc=False):
    """Part of what a firing leaves, and the stage at which it goes on. The one after the last is the sink."""

    stage: int
    count: int
    # For the sink: its bytes and, if sinks have names, the count for each as MessagePack.
    payloads: list[Payload]
    # For a keyed stage: the share of each lane, while `payloads` go past.
    parts: dict[int, Payload] | None = None
    # Names suspended work, which can only go on where it stopped.
    resume: int = 0
    # That work waits for something, and its core will say when it can go on.
    is_parked: bool = False
    # For a timed stage: the times of the records in `parts`.
    timeline: Timeline | None = None
    trail: Trail | None = None
    cut: Cut | None = None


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
    barrier: Barrier = Barrier.NONE
    cut: Cut | None = None
    # Of suspended work that was lost with its core, and began with these payloads.
    trail: Trail | None = None
    # Only cut the batch into single records.
    singles: bool = False
    # The record, or the generator on the trail, kills cores. It is to be rejected.
    is_poison: bool = False
    visit: Visit | None = None
    # The lane's next parts. The core goes on with as many as the budget and the room for outputs allow.
    following: list[Fire] | None = None
    route: Route | None = None
    # How many lanes the job has, once they have been split.
    lanes: int = 0
    # Names a firing that has begun under a lease, so that it is run only once.
    number: int = 0


class Route(Struct, array_like=True, gc=False):
    """Tells a relay to which nodes a firing's outputs go. 0 is for no node in particular."""

    # For the parts, by lane, and for all else that a later firing takes in.
    lanes: list[int]
    onward: int
    # What is for this stage goes to the client.
    sink: int
    # Pages stay on the nodes, since no checkpoint needs them.
    keeps_pages: bool = False


class Part(Struct, array_like=True, gc=False):
    """A lane's share of one batch, apart from its payload. For the times, see `snet.engine.keyed.Moment`."""

    turn: int
    marks: Marks | None = None
    # The input has ended because the job was stopped.
    stopped: bool = False
    # The outputs and the dead letters that have come of it so far.
    given: tuple[Digest, Digest] | None = None
    # Once it has killed cores, it runs record by record. These records, by number, are then to be rejected.
    poisoned: tuple[int, ...] | None = None


class Visit(Struct, array_like=True, gc=False):
    """What a firing of a keyed stage needs besides."""

    lane: int
    # Counts the lane's moves. A core discards a lane of another generation, and starts from `saved`.
    generation: int
    part: Part
    # The firing is to stop once it has so many outputs.
    room: int
    saved: Payload = None
    # Those of the saved state that the lane has asked for.
    pages: dict[str, Payload] | None = None
    # The part was finished on a core that has been lost, and is run only for the state that it leaves.
    is_replay: bool = False
    # What to do after the part: save the state, and even give the lane up.
    saves: bool = False
    leaves: bool = False


class Slice(Struct, array_like=True, gc=False):
    """Some outputs of a lane, in order, and the ranks of the first and the last."""

    payload: Payload
    count: int
    first: Rank = None
    last: Rank = None


class State(Struct, array_like=True, gc=False):
    """What a lane has given in a firing, and how it stands now."""

    slices: list[Slice] = []
    given: tuple[Digest, Digest] | None = None
    bytes: int = 0
    largest: str = ""
    late: int = 0
    # From a timed lane that has finished its part: see `snet.engine.keyed.Lane`.
    due: float | int | None = None
    holds: tuple[float | int, float | int] | None = None
    # When the input has ended: the records that still wait in each node.
    held: dict[str, int] | None = None
    # If it has saved its state: a small payload that names the pages with the rest.
    saved: Payload = None
    # New pages, for the client to keep. An empty one is a page that it may forget.
    pages: dict[str, Payload] | None = None
    # The firing has done nothing, because the lane needs these pages first.
    wants: list[str] | None = None
    # False for a lane that keeps nothing from one part to the next, and for state that cannot be pickled.
    has_state: bool = True
    can_save: bool = True
    has_left: bool = False
    # In a part that runs record by record: the number of the record that it has come to.
    reached: int | None = None


class Result(Message):
    """The answer to every `Fire`, and so the core's request for more."""

    core: int
    # From a lane: only its suspended work, if there is any.
    pieces: list[Piece]
    cpu: float = 0.0
    slept: float = 0.0
    # How long the throttle meant to hold the core.
    intended: float = 0.0
    # Lines of input that proved to hold no record.
    blank: int = 0
    # How many more items a split proved to have than its source had guessed.
    surplus: int = 0
    state: State | None = None
    # How many records were set aside, and their dead letters.
    rejected: tuple[int, Payload] | None = None
    grouped: list[Grouped] | None = None
    # For those of `Fire.following` that have run. Their time is counted above.
    following: list[Result] | None = None
    # CPU time besides `cpu`: of the box's other threads and processes at the same time, and of the runtime.
    parallel: float = 0.0
    runtime: float = 0.0
    # How long it took to get a split from a server.
    fetching: float = 0.0
    # The part of `cpu` that it took to pack a fold's totals for their lanes.
    totalling: float = 0.0
    # The firing has done nothing, because this core cannot see the file of this split.
    unread: bytes | None = None
    # Of an errand. It goes straight to the client.
    answer: Payload = None
    # Now and then: the energy counter of each GPU that the job uses on this core.
    gpu_joules: dict[str, float] | None = None


class Unparked(Message):
    core: int
    job: int
    resume: int
