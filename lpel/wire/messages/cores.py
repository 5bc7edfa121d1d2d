"""Loading a job on a core, and dropping it."""

# ruff: noqa: RUF012 - msgspec copies an empty default
from __future__ import annotations

from lpel.wire.messages.base import Message, ToCore
from lpel.wire.pickled import Pickled
from lpel.wire.shared_buffer import Payload


class Load(ToCore):
    job: int
    # None only asks for a sign of life.
    program: Pickled | None
    shared: dict[str, Payload] = {}
    # How many of its machine's GPUs the core is to show the program. With `hosted`: that those use them.
    gpus: int = 0
    # The stages with an allotment that a core which has the program is to build now.
    hosted: list[int] = []
    # How many GPUs the whole job can use, or 0 for any number.
    most_gpus: int = 0
    # On a cluster: those that the relay has reserved for this core.
    given_gpus: list[str] | None = None


class Loaded(Message):
    core: int
    job: int
    # Class boxes, whose closing the job must wait for.
    keeps_something: bool = False
    # Names the machine and GPUs that it was asked for. Empty if it has too few, and None if it did not look.
    gpus: str | None = None
    cpu: float = 0.0
    gpu_joules: dict[str, float] | None = None


class Drop(ToCore):
    job: int
    interrupts: bool = False
    # The job was cancelled or has failed, so the processes that its boxes started are to end too.
    is_aborted: bool = False


class Dropped(Message):
    core: int
    job: int
    cpu: float = 0.0
    gpu_joules: dict[str, float] | None = None


class Probe(ToCore):
    """For the relay of a core on another node: that core has long owed an answer, and may be frozen."""


class SpareGpus(ToCore):
    """For the relay of a core on a cluster: the job builds no box on the GPUs that this core has offered."""

    job: int


class Speed(ToCore):
    at: float
    speed: float


class Failed(Message, gc=True):
    job: int
    error: Pickled
