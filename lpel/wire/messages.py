"""The protocol. Every message goes to or comes from the conductor, and its base class says where to.

Times are seconds on the conductor's clock. A parcel is a batch of records as bytes that only cores and
clients open.
"""

from __future__ import annotations

from enum import IntEnum

from msgspec import Struct

from lpel.pace import Pace
from lpel.wire.sealed import Sealed


class Message(Struct, tag=True, array_like=True, gc=False):
    pass


class ToCore(Message):
    core: int


class ToClient(Message):
    job: int


class ToGovernor(Message):
    pass


class ToMeter(Message):
    pass


class Signal(IntEnum):
    """What a batch means, apart from its records."""

    NONE = 0
    BEGIN = 1  # Sets off initialisers.
    TICK = 2  # Time has passed on a silent source.
    END = 3


class StageShape(Struct, array_like=True):
    name: str
    keyed: bool = False
    successors: tuple[int, ...] = ()


class Piece(Struct, array_like=True, gc=False):
    """Part of what a firing leaves, and the stage at which it goes on. The one after the last is the sink."""

    stage: int
    count: int
    parcels: list[bytes]
    # For a keyed stage: the share of each core, while `parcels` go past.
    parts: dict[int, bytes] | None = None
    # Names suspended work, which can only go on where it stopped.
    resume: int = 0


# Joining and leaving


class Hello(Message):
    role: str
    core: int = -1
    pid: int = 0


class Ready(Message):
    """Every actor has joined."""


class Stop(Message):
    pass


class CoreJoined(Message):
    core: int


class CoreLost(Message):
    core: int


class Wake(Message):
    """A time that the conductor asked for has come."""


# From a client


class Submit(Message):
    job: int
    name: str
    program: Sealed
    stages: list[StageShape]
    has_initialisers: bool = False
    ordered: bool = True
    latency: float | None = None
    pace: Pace | None = None
    state_limit: int = 2_000_000_000
    wants_costs: bool = False


class Batch(Message):
    job: int
    count: int
    parcel: bytes
    # When its records were due or arrived: each time stands for an equal share of them.
    due: list[float]


class End(Message):
    job: int


class Acknowledge(Message):
    """The sink has taken the oldest delivery."""

    job: int


class Cancel(Message):
    job: int


class Ask(Message):
    job: int
    with_timeline: bool


# To a client


class Credit(ToClient):
    """The source may go on until it has sent this many batches or bytes since `started`."""

    batches: int
    bytes: int
    batch_size: int
    started: float


class Deliver(ToClient):
    count: int
    parcel: bytes


class Costs(ToClient):
    """What a finished batch took at each stage, in seconds at the chip's top speed."""

    # The index of its first record.
    first: int
    count: int
    due: list[float]
    seconds: dict[int, float]


class Printed(ToClient):
    text: str


class Reported(ToClient):
    report: Sealed
    is_final: bool
    error: Sealed | None = None


# To a core


class Load(ToCore):
    job: int
    program: Sealed


class Fire(ToCore):
    job: int
    at: float
    stage: int
    parcels: list[bytes]
    budget: float
    # Into how many chunks to cut what is left when the budget is spent.
    ways: int
    # Hand work back as soon as there is some to share.
    share: bool = False
    resume: int = 0
    signal: Signal = Signal.NONE
    # Leave records for the sink unencoded, because the client may have to cut some off.
    raw: bool = False
    # The rest is for keyed stages: see `snet.keyed.Moment`.
    turn: int = 0
    arrived: float = 0.0
    silence: float | None = None
    is_only_part: bool = False


class Drop(ToCore):
    job: int
    interrupts: bool = False


class Speed(ToCore):
    at: float
    speed: float


# From a core


class Loaded(Message):
    core: int
    job: int
    # Class boxes, whose closing the job must wait for.
    keeps_something: bool = False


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


class State(Struct, array_like=True, gc=False):
    """What a job keeps on one core: keyed state, or class boxes to close."""

    bytes: int = 0
    largest: str = ""
    late: int = 0
    alarm: float | None = None


class Dropped(Message):
    core: int
    job: int
    held: dict[str, int]


class Failed(Message):
    job: int
    error: Sealed


# To and from the governor and the meter


class Observed(ToGovernor):
    observation: Sealed
    # The first since the instance was last without jobs.
    is_first: bool = False


class Decided(Message):
    observation: Sealed
    governor: str
    setting: Sealed | None
    reason: str
    signals: dict[str, float]
    warning: str | None
    # When and with what the policy is to be asked next: see `governor.Policy` and `governor.Decision`.
    period: float
    sees_jobs: bool
    rests: bool


class GovernorFailed(Message):
    error: Sealed


class Started(ToMeter):
    job: int
    at: float


class Spent(ToMeter):
    """A span of time at one setting, and the seconds that each core worked in it."""

    seconds: float
    setting: Sealed
    worked: list[float]


class Governed(ToMeter):
    decided: Decided


class Accounted(ToMeter):
    """A job's books, for the meter to complete and send on to the client."""

    job: int
    report: Sealed
    with_timeline: bool = True
    error: Sealed | None = None
