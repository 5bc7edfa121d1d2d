"""The protocol. Every message goes to or comes from the conductor, and its base class says where to.

Times are seconds on the conductor's clock.
"""

from __future__ import annotations

from enum import IntEnum
from math import inf

from msgspec import Struct

from hwmodel.linux.meter import Measurement
from lpel.pace import Pace
from lpel.wire.pickled import Pickled
from lpel.wire.shared_buffer import Payload

# A client may put off acknowledging deliveries until there are so many, or until they are so large.
OWED_DELIVERIES = 4
OWED_BYTES = 500_000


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


class Barrier(IntEnum):
    """What a batch means, apart from its records."""

    NONE = 0
    BEGIN = 1  # Sets off initialisers.
    TICK = 2  # Time has passed on a silent source.
    END = 3
    SNAPSHOT = 4  # Every lane is to save its state.


class StageShape(Struct, array_like=True):
    name: str
    keyed: bool = False
    successors: tuple[int, ...] = ()
    # It has no steps, and only passes records on.
    is_empty: bool = False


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


class Snapshot(Struct, array_like=True):
    """All of a job's state after the first `position` items of its source."""

    position: int = 0
    # By keyed stage: how many batches it has taken, and what each of its lanes has saved.
    turns: dict[int, int] = {}
    states: dict[int, dict[int, Payload]] = {}
    # Only when a job with a deadline is stopped: the samples from beyond `position`.
    ahead: list[Sampled] = []


# Joining and leaving


class Hello(Message):
    role: str
    core: int = -1
    # 0 for a process on another node.
    pid: int = 0


class Ready(Message):
    """Every actor has joined."""


class Stop(Message):
    pass


class CoreJoined(Message):
    core: int
    pid: int = 0


class CoreLost(Message):
    core: int


class Grown(ToMeter):
    """Nodes have joined, and the host now has more cores. They have yet to start."""

    chip: Pickled


class GovernorLost(Message):
    pass


class GovernorJoined(Message):
    pass


class Wake(Message):
    """A time that the conductor asked for has come."""


# From a client


class Submit(Message):
    job: int
    name: str
    program: Pickled
    stages: list[StageShape]
    has_initialisers: bool = False
    ordered: bool = True
    latency: float | None = None
    pace: Pace | None = None
    state_limit: int = 2_000_000_000
    wants_costs: bool = False
    # 0 stands for one lane for each core, and for the usual window.
    lanes: int = 0
    window: int = 0
    smallest_batch: int = 1
    largest_batch: int = 8192
    # Its first keyed stage is a fold, to which each firing sends only totals.
    combines: bool = False
    # If set, the client gets a snapshot this often.
    checkpoint_seconds: float | None = None
    resumes: Snapshot | None = None
    wants_progress: bool = False
    # The data of `snet.shared`, by id, which every core gets with the program.
    shared: dict[str, Payload] = {}
    # In seconds from the start.
    deadline: float | None = None
    # With a deadline: how many items the source has, or None if a `Surveyed` is going to say.
    items: int | None = None


class Batch(Message):
    job: int
    count: int
    payload: Payload
    # When its records were due or arrived: each time stands for an equal share of them.
    due: list[float]
    # The merged sources that had ended before it.
    ended: tuple[str, ...] = ()
    # How many items the source has had so far, sent or not, if it can tell.
    arrived: int = 0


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


class Shed(Message):
    """The source has dropped so many records, because there was no room for them."""

    job: int
    count: int


class End(Message):
    job: int
    # The source was stopped early. With checkpoints, state is then saved instead of flushed.
    is_early: bool = False


class Acknowledge(Message):
    """The sink has taken the oldest deliveries."""

    job: int
    count: int = 1


class Cancel(Message):
    job: int


class Ask(Message):
    job: int
    with_timeline: bool


class Concluded(Message):
    """How a job has ended in its client, which may know of a failure that the conductor does not."""

    job: int
    status: str
    error: str | None


class ListJobs(Message):
    pass


# To a client


class Described(ToClient):
    """The instance's chip: the first that a guest hears, and again whenever it grows."""

    chip: Pickled


class Listing(Struct, array_like=True):
    job: int
    name: str
    # Of its client.
    pid: int
    status: str = "running"
    error: str | None = None


class Listed(ToClient):
    jobs: list[Listing]


class Credit(ToClient):
    """The source may go on until it has sent this many batches or bytes since `started`."""

    batches: int
    bytes: int
    batch_size: int
    started: float
    # The longest that a recent batch took from its admission until it was finished.
    passage: float = inf


class Deliver(ToClient):
    """Like the next three, this must be acknowledged."""

    count: int
    payload: Payload
    # If set, the payload is not encoded for the sink, and so many of its records were delivered before.
    skip: int | None = None


class DeadLetters(ToClient):
    payload: Payload


class Checkpoint(ToClient):
    """All that came of the input before this snapshot has been delivered, and nothing else."""

    snapshot: Snapshot


class Progress(ToClient):
    """All that came of the first `count` items of the source has been delivered."""

    count: int


class Costs(ToClient):
    """What a finished batch took at each stage, in seconds at the chip's top speed."""

    # The index of its first record.
    first: int
    count: int
    due: list[float]
    seconds: dict[int, float]


class SampleReadings(ToClient):
    """Of all samples so far, by their first item. Sent after each round, and ever more rarely besides."""

    readings: dict[int, SampleReading]
    # A typical batch of late.
    batch_items: int
    batch_seconds: float


class Printed(ToClient):
    text: str


class Reported(ToClient):
    report: Pickled
    is_final: bool
    error: Pickled | None = None


# To a core


class Load(ToCore):
    job: int
    # None only asks for a sign of life.
    program: Pickled | None
    shared: dict[str, Payload] = {}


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


class Drop(ToCore):
    job: int
    interrupts: bool = False
    generation: int = 0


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


class Unparked(Message):
    core: int
    job: int
    resume: int


class Dropped(Message):
    core: int
    job: int
    held: dict[str, int]


class Failed(Message):
    job: int
    error: Pickled


# To and from the governor and the meter


class Observed(ToGovernor):
    observation: Pickled
    # The first since the instance was last without jobs.
    is_first: bool = False


class Decided(Message):
    observation: Pickled
    governor: str
    setting: Pickled | None
    reason: str
    signals: dict[str, float]
    warning: str | None
    # When and with what the policy is to be asked next: see `governor.Policy` and `governor.Decision`.
    period: float
    sees_jobs: bool
    rests: bool
    finishes: dict[int, float] = {}


class GovernorFailed(Message):
    error: Pickled


class Started(ToMeter):
    job: int
    at: float


class Spent(ToMeter):
    """A span of time at one setting, and the seconds of work in it, by core and by job."""

    seconds: float
    setting: Pickled
    worked: list[float]
    jobs: dict[int, float] = {}


class Sensed(ToMeter):
    """What the real machine used in the span that follows, and what is amiss with its control."""

    measurement: Measurement | None
    warnings: list[str]


class Governed(ToMeter):
    decided: Decided


class Accounted(ToMeter):
    """A job's books, for the meter to complete and send on to the client."""

    job: int
    report: Pickled
    with_timeline: bool = True
    error: Pickled | None = None


class MeterSaved(Message):
    """The meter's state, for its successor, after it has handled `count` more messages."""

    state: Pickled
    count: int


class MeterRestored(ToMeter):
    state: Pickled


# To and from the stewards of a cluster's nodes, each of which is known by the role in its `Hello`


class AgentJoined(Message):
    steward: str
    node: str
    # The same for all nodes that share one machine.
    machine: str
    # Why it has no sensors.
    obstacle: str | None = None
    # The tiles whose frequencies it sets, and they as a chip.
    tiles: tuple[int, ...] = ()
    chip: Pickled | None = None


class AgentLost(Message):
    """From the owner, once the node's cores have gone too."""

    steward: str


class ToAgent(Message):
    steward: str


class Steer(ToAgent):
    """A frequency for each of its tiles, or None while no job runs."""

    mhz: list[float] | None


class Read(ToAgent):
    round: int


class Reading(Message):
    steward: str
    round: int
    sensed: Sensed


# To and from the metrics endpoint


class ToEndpoint(Message):
    """For the meter's process, but not part of the history from which a new meter is restored."""


class Expose(ToEndpoint):
    """From the owner, by way of the conductor: a listening socket, which travels as a spill does."""

    listener: Payload


class Scrape(Message):
    pass


class Counted(ToEndpoint):
    samples: Pickled


class MeterJoined(Message):
    pass
