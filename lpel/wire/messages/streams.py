"""A job's input and output, and the credit that limits them."""

from __future__ import annotations

from msgspec import Struct

from lpel.wire.messages.base import Message, ToClient
from lpel.wire.shared_buffer import Payload
from snet.state.partitions import ONE_PARTITION, Partitions

# A client may put off acknowledging deliveries until there are so many, or until they are so large.
OWED_DELIVERIES = 4
OWED_BYTES = 500_000


class Batch(Message):
    job: int
    count: int
    payload: Payload
    # When its records were due or arrived: each time stands for an equal share of them.
    due: list[float]
    # How many items the source has had so far, sent or not, if it can tell.
    arrived: int = 0
    partitions: Partitions = ONE_PARTITION
    # By how much it was held for longer than was meant.
    delay: float = 0.0
    # The sum of the program's cost hints for its records.
    hint: float = 0.0
    # As in `Acknowledge`, which it saves.
    acknowledged: int = 0
    wants_lease: bool = False


class Shed(Message):
    """The source has dropped so many records, because there was no room for them."""

    job: int
    count: int


class End(Message):
    job: int
    # The source was stopped early. With checkpoints, state is then saved instead of flushed.
    is_early: bool = False


class Hold(Struct, array_like=True, gc=False, frozen=True):
    """A batch is to have up to `most` items. With n, its oldest may wait for `seconds - n * per_item`."""

    most: int
    seconds: float
    per_item: float = 0.0


class Credit(ToClient):
    """The source may go on until it has sent this many batches or bytes since `started`."""

    batches: int
    bytes: int
    batch_size: int
    started: float
    # What a live or paced source may do with the slack of the job's latency target.
    hold: Hold | None = None


class Deliver(ToClient):
    """Like the next three, this must be acknowledged."""

    count: int
    payload: Payload


class DeadLetters(ToClient):
    payload: Payload


class Progress(ToClient):
    """All that came of the first `count` items of the source has been delivered."""

    count: int


class Acknowledge(Message):
    """The sink has taken the oldest deliveries."""

    job: int
    count: int = 1
