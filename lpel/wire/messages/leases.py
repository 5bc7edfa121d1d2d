"""A lease, under which a light job's client fires one core itself, and tells the conductor afterwards."""

from __future__ import annotations

from msgspec import Struct

from lpel.wire.messages.base import Message, ToClient, ToCore
from lpel.wire.messages.firings import Result
from lpel.wire.messages.streams import Batch
from lpel.wire.shared_buffer import Payload


class Lease(ToClient):
    """It is void if the client has sent more than `position` items, and ends with any `Batch` or `End`."""

    position: int
    core: int
    # How many cores the job has lost. Together with `core`, this names one process.
    cores_lost: int
    # As in `Fire`.
    stage: int
    budget: float
    ways: int
    # It is to be returned after so many batches, after this time, or once a record has taken this long.
    batches: int
    until: float
    latency: float


class Recall(ToClient):
    """The lease is to be returned now."""


class Attach(ToCore):
    """Lends the core the ends of a channel on which the job's client sends `Fire`, and gets `Answer`."""

    job: int
    fires: Payload
    answers: Payload


class Answer(ToClient):
    # As in `Fire`.
    number: int
    at: float
    # None unless it is just a small output for the sink. The core then keeps the result for the conductor.
    result: Result | None


class LeasedBatch(Struct, array_like=True, gc=False):
    """A batch that went straight to the core. Once it has its answer, both are without their records."""

    batch: Batch
    number: int
    at: float
    answer: Answer | None = None


class Returned(Message):
    """Ends a lease. The conductor takes over the last batch if that has no answer."""

    job: int
    batches: list[LeasedBatch]
