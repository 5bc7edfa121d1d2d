"""A job's start and end, between its client and the conductor."""

# ruff: noqa: RUF012 - msgspec copies an empty default
from __future__ import annotations

from typing import Literal

from msgspec import Struct

from lpel.pace import Pace
from lpel.wire.messages.base import Message, ToClient
from lpel.wire.messages.snapshots import Snapshot
from lpel.wire.pickled import Pickled
from lpel.wire.shared_buffer import Payload
from snet.model.allotment import Allotment
from snet.state.timeline import Rules


class StageShape(Struct, array_like=True):
    name: str
    keyed: bool = False
    successors: tuple[int, ...] = ()
    # It has no steps, and only passes records on.
    is_empty: bool = False
    # For a stage that has a watermark.
    rules: Rules | None = None
    allotment: Allotment | None = None
    # If any lane can take its batches whole: how many do so, in turn.
    takes_turns: int = 0
    # What its state is, if its results wait for the end of the input.
    holds_back: Literal["totals", "values"] | None = None


class Submit(Message):
    job: int
    name: str
    program: Pickled
    stages: list[StageShape]
    has_initialisers: bool = False
    # Batches go past the first stage if that would only pass them on.
    entry_stage: int = 0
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
    # Some box takes many records in a call.
    gathers: bool = False
    # Its first keyed stage is a fold, to which each firing sends only totals.
    combines: bool = False
    # It has no state, and goes from large files to a sink's bytes.
    converts_files: bool = False
    # If set, the client gets a snapshot this often.
    checkpoint_seconds: float | None = None
    resumes: Snapshot | None = None
    # Its lanes save their state, so that they can be rebuilt if a core is lost.
    recovers: bool = True
    # On a cluster: its payloads need not come to the conductor, since it can run again if they are lost.
    stays_on_nodes: bool = False
    # The size of its files, if they are large and it has only to finish, with no groups or async calls.
    bulk_bytes: int = 0
    # It has such files on a cluster, where even the smallest batch costs a request and Ray calls.
    is_bulk_on_cluster: bool = False
    wants_progress: bool = False
    # Whether its input waits until the idle cores have loaded it, even without a pace or a target.
    loads_first: bool = False
    # Whether its sinks send errands, and whether its output stays with the scheduler until one takes it.
    has_errands: bool = False
    keeps_output: bool = False
    # The names that the net gives to `snet.to`.
    sinks: tuple[str, ...] = ()
    # The data of `snet.shared`, by id, which every core gets with the program.
    shared: dict[str, Payload] = {}
    # In seconds from the start.
    deadline: float | None = None
    # With a deadline: how many items the source has, or None if a `Surveyed` is going to say.
    items: int | None = None
    # Seconds since the epoch, less the conductor's clock.
    epoch: float = 0.0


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


class Costs(ToClient):
    """What a finished batch took at each stage, in seconds at the chip's top speed."""

    # The index of its first record.
    first: int
    count: int
    due: list[float]
    seconds: dict[int, float]
    hint: float = 0.0


class Printed(ToClient):
    text: str


class Warned(ToClient):
    """Code on a core has called `warn`."""

    text: str


class Piped(ToClient):
    """Lends the pipe into which a job prints on one core. The first to get it turns it into `Printed`."""

    pipe: Payload


class Logged(ToClient):
    # A log record or a warning, for `lpel.wire.logs.replay`.
    entry: Pickled


class Reported(ToClient, gc=True):
    report: Pickled
    is_final: bool
    error: Pickled | None = None
