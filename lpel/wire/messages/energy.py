"""To and from the governor and the meter."""

# ruff: noqa: RUF012 - msgspec copies an empty default
from __future__ import annotations

from hwmodel.linux.meter import Measurement
from hwmodel.linux.remote import Reading
from lpel.wire.messages.base import Message, ToGovernor, ToMeter
from lpel.wire.pickled import Pickled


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
    placements: Pickled | None = None
    prompt: float | None = None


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
    # By job: the longest latency of the results that left in it.
    latencies: dict[int, float] = {}
    # By core: the seconds in each of its sleep states.
    asleep: list[list[float]] = []


class Sensed(ToMeter):
    """What the real machine used in the span that follows, and what is amiss with its control."""

    measurement: Measurement | None
    warnings: list[str]
    # From an agent: how fast its clocks really run.
    clocks: list[Reading] = []


class Governed(ToMeter):
    decided: Decided


class Accounted(ToMeter, gc=True):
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
