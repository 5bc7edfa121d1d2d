"""The options of an instance and of a job, checked before anything starts."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Literal, TypedDict, get_args

from governor.choice import GovernorLike
from hwmodel import Chip
from lpel.errors import OptionError
from lpel.io.sink import Sink, SinkLike, as_sink
from lpel.io.source import Overflow
from lpel.io.trace import Trace, read_trace
from lpel.pace import Pace
from snet.model import units
from snet.model.units import Duration

ChipLike = str | os.PathLike[str] | Chip
EngineName = Literal["processes", "ray"]


class LaunchOptions(TypedDict, total=False):
    chip: ChipLike
    governor: GovernorLike
    cores: int | None
    control: bool
    engine: EngineName | None
    inline: bool
    metrics_port: int | None
    metrics_host: str
    address: str | None


class JobOptions(TypedDict, total=False):
    name: str | None
    latency: Duration | None
    deadline: Duration | None
    rate: float | None
    trace: str | os.PathLike[str] | Trace | None
    speedup: float | None
    ordered: bool
    fuse: bool
    state_limit: int | str
    record: str | os.PathLike[str] | None
    errors: SinkLike | Literal["raise"]
    overflow: Overflow | None
    checkpoint: str | os.PathLike[str] | None
    checkpoint_every: Duration
    accept_changes: bool


class Options(LaunchOptions, JobOptions, total=False):
    pass


@dataclass(frozen=True)
class JobSettings:
    name: str | None
    latency: float | None
    deadline: float | None
    pace: Pace | None
    ordered: bool
    fuse: bool
    state_limit: int
    record: str | None
    errors: Sink | None
    overflow: Overflow | None
    checkpoint: str | None
    checkpoint_every: float
    accept_changes: bool


def job_settings(options: JobOptions) -> JobSettings:
    if unknown := options.keys() - JobOptions.__annotations__.keys():
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"unknown option {min(unknown)!r}. The options of launch and submit are {known}.")
    latency, record = options.get("latency"), options.get("record")
    errors, checkpoint = options.get("errors", "raise"), options.get("checkpoint")
    if (overflow := options.get("overflow")) not in (None, *get_args(Overflow)):
        raise OptionError(f"overflow must be 'block', 'latest' or 'drop', not {overflow!r}")
    try:
        return JobSettings(
            name=options.get("name"),
            latency=None if latency is None else units.seconds(latency, "latency"),
            deadline=_deadline(options),
            pace=_pace(options.get("rate"), options.get("trace"), options.get("speedup")),
            ordered=options.get("ordered", True),
            fuse=options.get("fuse", True),
            state_limit=units.size(options.get("state_limit", "2GB"), "state_limit"),
            record=None if record is None else os.fspath(record),
            errors=None if errors == "raise" else as_sink(errors),
            overflow=overflow,
            checkpoint=None if checkpoint is None else os.fspath(checkpoint),
            checkpoint_every=units.seconds(options.get("checkpoint_every", 1), "checkpoint_every"),
            accept_changes=options.get("accept_changes", False),
        )
    except ValueError as error:
        raise OptionError(str(error)) from None


def _deadline(options: JobOptions) -> float | None:
    if (deadline := options.get("deadline")) is None:
        return None
    if options.get("latency") is not None:
        raise ValueError(
            "a job has a latency target for each record, or a deadline for them all, but not both"
        )
    if options.get("rate") is not None or options.get("trace") is not None:
        raise ValueError("a job with a deadline sets its own pace, so it cannot have a rate or a trace")
    return units.seconds(deadline, "deadline")


def _pace(
    rate: float | None, trace: str | os.PathLike[str] | Trace | None, speedup: float | None
) -> Pace | None:
    if trace is not None:
        if rate is not None:
            raise ValueError("a job is paced by a rate or by a trace, not by both")
        return read_trace(trace).faster(1 if speedup is None else speedup).pace()
    if speedup is not None:
        raise ValueError("speedup plays a trace faster, so it needs a trace")
    if rate is None:
        return None
    if not (isinstance(rate, int | float) and 0 < rate < math.inf):
        raise ValueError(f"rate must be a positive number of records a second, not {rate!r}")
    return Pace.of_rate(rate)
