"""Work that a job's sink has done by a core."""

from __future__ import annotations

from lpel.wire.messages.base import Message, ToClient
from lpel.wire.messages.streams import Deliver
from lpel.wire.shared_buffer import Payload


class DeliverKept(Deliver):
    """Its payload is a summary, if any. The scheduler keeps the output until an errand takes it."""

    size: int


class RunErrand(Message):
    job: int
    number: int
    # The pickled errand, and then its payloads. So many more are the oldest that the scheduler has kept.
    payloads: list[Payload]
    kept: int


class ErrandDone(ToClient):
    number: int
    answer: Payload


class Drained(ToClient):
    """All has been delivered. The job keeps its cores for the last errands, until it is dismissed."""

    is_stopped: bool


class Dismiss(Message):
    job: int


class WantCheckpoint(Message):
    job: int
