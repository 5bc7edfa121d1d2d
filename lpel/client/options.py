"""The options of an instance and of a job, checked before anything starts."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from msgspec import Struct

from governor.choice import GovernorLike
from hwmodel import Chip
from lpel.client.hints import CostHint
from lpel.errors import OptionError
from lpel.io.sink import Sink, SinkLike, as_sink
from lpel.io.source import Overflow
from lpel.pace import Pace
from snet.model import units
from snet.model.errors import brief
from snet.model.units import Duration

if TYPE_CHECKING:
    from lpel.io.trace import Trace

ChipLike = str | os.PathLike[str] | Chip
EngineName = Literal["processes", "ray"]

_SHORTEST_SECONDS = 1e-6
_LONGEST_SECONDS = 100 * 366 * 86400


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
    cost: CostHint | None
    deadline: Duration | None
    rate: float | None
    trace: str | os.PathLike[str] | Trace | None
    speedup: float | None
    ordered: bool
    fuse: bool
    state_memory: int | str | None
    state_limit: int | str | None
    record: str | os.PathLike[str] | None
    errors: SinkLike | Literal["raise"]
    overflow: Overflow | None
    checkpoint: str | os.PathLike[str] | None
    checkpoint_every: Duration
    accept_changes: bool


class Options(LaunchOptions, JobOptions, total=False):
    pass


class JobSettings(Struct, frozen=True):
    name: str | None
    latency: float | None
    cost: CostHint | None
    deadline: float | None
    pace: Pace | None
    ordered: bool
    fuse: bool
    state_memory: int | None
    state_limit: int | None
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
    check_kinds(options)
    name, errors = options.get("name"), options.get("errors", "raise")
    latency, record, checkpoint = options.get("latency"), options.get("record"), options.get("checkpoint")
    try:
        return JobSettings(
            # A file's name may hold bytes that are not text, which no message could carry.
            name=name and str(name).encode(errors="backslashreplace").decode(),
            latency=None if latency is None else _seconds(latency, "latency"),
            cost=options.get("cost"),
            deadline=_deadline(options),
            pace=_pace(options.get("rate"), options.get("trace"), options.get("speedup")),
            ordered=bool(options.get("ordered", True)),
            fuse=bool(options.get("fuse", True)),
            state_memory=_size(options.get("state_memory"), "state_memory"),
            state_limit=_size(options.get("state_limit"), "state_limit"),
            record=None if record is None else os.fspath(record),
            errors=None if isinstance(errors, str) else as_sink(errors),
            overflow=options.get("overflow"),
            checkpoint=None if checkpoint is None else os.fspath(checkpoint),
            checkpoint_every=_seconds(options.get("checkpoint_every", 1), "checkpoint_every"),
            accept_changes=bool(options.get("accept_changes", False)),
        )
    except ValueError as error:
        raise OptionError(str(error)) from None


def check_kinds(options: Mapping[str, Any]) -> None:
    """Refuse a value of the wrong kind, for any option of an instance, a job or a simulation."""
    for name, value in options.items():
        if name in _KINDS and not (value is None and name not in _NEVER_NONE):
            fits, kind = _KINDS[name]
            if not fits(value):
                raise OptionError(f"{name} must be {kind}, not {brief(value)}")


def _is_switch(value: Any) -> bool:
    return (isinstance(value, int) or type(value).__name__ in ("bool", "bool_")) and value in (0, 1)


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_positive(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value < 1e18 and not value < 1e-18


def _is_label(value: Any) -> bool:
    return isinstance(value, str) and value != "" and "\0" not in value


def _is_trace(value: object) -> bool:
    from lpel.io.trace import Trace

    return _is_path(value) or isinstance(value, Trace)


def _is_path(value: Any) -> bool:
    path = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    return isinstance(path, str) and path != "" and "\0" not in path


def _is_text(*choices: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, str) and (not choices or value in choices)


_SWITCHES = ("accept_changes", "control", "fuse", "inline", "ordered")
_NEVER_NONE = (*_SWITCHES, "chip", "errors")
# Durations, sizes, governors and ports are checked by what reads them.
_KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(_SWITCHES, (_is_switch, "True or False")),
    "address": (_is_text(), "text such as 'HOST:PORT' or 'auto'"),
    "checkpoint": (_is_path, "the path of a folder"),
    "chip": (lambda value: isinstance(value, Chip) or _is_path(value), "a chip's name or a profile's path"),
    "cores": (_is_whole, "a whole number"),
    "cost": (lambda value: callable(value) or _is_label(value), "a label or a function of a record"),
    "engine": (_is_text(*get_args(EngineName)), "'processes' or 'ray'"),
    "errors": (
        lambda value: isinstance(value, Sink) or callable(value) or _is_text("raise")(value),
        "'raise', a function, or a sink such as lpel.write('failed.jsonl')",
    ),
    "metrics_host": (_is_text(), "an address, such as '0.0.0.0' for all"),
    "name": (_is_text(), "text"),
    "overflow": (_is_text(*get_args(Overflow)), "'block', 'latest' or 'drop'"),
    "peak_load": (_is_positive, "a share of the chip, such as 0.7"),
    "rate": (_is_positive, "a positive number of records a second"),
    "record": (_is_path, "the path of a file"),
    "seed": (_is_whole, "a whole number of 0 or more"),
    "speedup": (_is_positive, "a positive number"),
    "stages": (_is_whole, "a whole number"),
    "trace": (_is_trace, "the path of a file or an lpel.Trace"),
}


def _size(value: int | str | None, what: str) -> int | None:
    return None if value is None else min(units.size(value, what), sys.maxsize)


def _seconds(value: Duration, what: str) -> float:
    if not _SHORTEST_SECONDS <= (seconds := units.seconds(value, what)) <= _LONGEST_SECONDS:
        raise ValueError(f"{what} must be between a microsecond and a century, not {value!r}")
    return seconds


def _deadline(options: JobOptions) -> float | None:
    if (deadline := options.get("deadline")) is None:
        return None
    if options.get("latency") is not None:
        raise ValueError(
            "a job has a latency target for each record, or a deadline for them all, but not both"
        )
    if options.get("rate") is not None or options.get("trace") is not None:
        raise ValueError("a job with a deadline sets its own pace, so it cannot have a rate or a trace")
    return _seconds(deadline, "deadline")


def _pace(
    rate: float | None, trace: str | os.PathLike[str] | Trace | None, speedup: float | None
) -> Pace | None:
    if trace is not None:
        if rate is not None:
            raise ValueError("a job is paced by a rate or by a trace, not by both")
        from lpel.io.trace import read_trace

        pace = read_trace(trace).faster(float(speedup or 1)).pace()
        # A trace that was made by hand may hold NumPy's numbers.
        return Pace(list(map(float, pace.times)), list(map(int, pace.totals)))
    if speedup is not None:
        raise ValueError("speedup plays a trace faster, so it needs a trace")
    return None if rate is None else Pace.of_rate(float(rate))
