"""A job on a chip, ready to be simulated under any governor."""

from __future__ import annotations

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Unpack

from governor import Policy, choose_policy
from governor.choice import GovernorLike
from hwmodel import load_chip
from lpel.client.options import ChipLike, JobOptions, check_kinds
from lpel.errors import OptionError
from lpel.io.routing import Sinks
from lpel.io.trace import Trace, read_trace
from lpel.report import Report
from lpel.simulation.rehearsal import Cost, Rehearsal
from lpel.simulation.replay import replay
from lpel.simulation.workload import abridge, peak_speedup, trace_workload
from snet import Net, Record
from snet.model import units
from snet.model.net import Step
from snet.model.units import Duration

# Every period of the governor is simulated, so time is not free.
MAX_SECONDS = 1_000_000

Service = Duration | Mapping[str, Duration] | Callable[[str, Record], float]


class SimulationOptions(JobOptions, total=False):
    chip: ChipLike
    service: Service | None
    peak_load: float | None
    spread: float | None
    stages: int | None
    seed: int


_FOR_TRACES = {"spread", "stages", "seed"}
_FOR_NETS = {"rate", "ordered", "fuse", "state_memory", "state_limit"}


def simulate(
    net: Net | None = None,
    source: Iterable[Record] | None = None,
    sink: Sinks | None = None,
    *,
    governor: GovernorLike = None,
    **options: Unpack[SimulationOptions],
) -> Report:
    """Run a net over a source that ends, or a `trace` alone, in virtual time, and return the report.

    With a net, the options of `Session.submit` apply too, except for `record` and checkpoints.

    Args:
        net: Its boxes really run, and are charged what `service` says.
        source: It is read whole before time starts, and has two million records at most.
        sink: Gets the net's results.
        governor: A governor's name, a `governor.Policy`, or its class.

    Keyword Args:
        chip: A chip's name, or the path of a profile. The default is "scc".
        trace: The path of a trace, or an `lpel.Trace`, that says when records arrive.
        speedup: Play the trace so many times as fast.
        peak_load: Or play it so that its busiest two seconds bring this share of what the chip can do.
        service: CPU seconds on the chip's fastest core at top frequency. For a trace alone it is the mean
            cost of a record, which a recorded trace already has. For a net it is the cost of one call: a
            duration for all boxes, a dict by name in which other boxes are free, or a function of the
            box's name and the record.
        spread: Draw a trace's costs from a log-normal distribution, with this share of the mean as their
            standard deviation.
        seed: For `spread`. The default is 0.
        stages: Cut each cost of a trace into so many equal stages. With `spread`, each is drawn apart.
        latency: The target for p99.
        deadline: In place of `latency`: all records are there from the start, and are to be finished in
            this time. A trace then gives only their costs.
    """
    return make_scenario(net, source, sink, options).run(governor)


def make_scenario(
    net: Net | None, source: Iterable[Record] | None, sink: Sinks | None, options: SimulationOptions
) -> Scenario:
    given: Any = {name: value for name, value in options.items() if value is not None}
    known = SimulationOptions.__annotations__.keys() - {
        "record",
        "checkpoint",
        "checkpoint_every",
        "accept_changes",
    }
    if unknown := given.keys() - known:
        raise TypeError(f"unknown option {min(unknown)!r}. A simulation takes {', '.join(sorted(known))}.")
    check_kinds(given)
    if "peak_load" in given and "speedup" in given:
        raise OptionError("speedup and a peak load both set how fast the trace is played; give one")
    if "deadline" in given and (paced := given.keys() & {"latency", "rate", "speedup", "peak_load"}):
        raise OptionError(f"with a deadline, all records are there from the start, so leave {min(paced)} out")
    if net is None and source is None and sink is None and "trace" in given:
        if misplaced := given.keys() & _FOR_NETS:
            raise OptionError(f"{min(misplaced)} is for a net, and this simulation has only a trace")
        return _TraceScenario(given)
    if not isinstance(net, Net) or source is None:
        raise OptionError("a simulation needs a trace, given as trace=, or a net and its input")
    if misplaced := given.keys() & _FOR_TRACES:
        raise OptionError(f"{min(misplaced)} is for a trace alone; a net's costs come from service")
    return _NetScenario(net, source, sink, given)


class Scenario(ABC):
    arrivals: list[float]

    def __init__(self, options: SimulationOptions) -> None:
        self.chip = load_chip(options.get("chip", "scc"))
        latency = options.get("latency")
        self.latency = None if latency is None else _seconds(latency, "latency")
        deadline = options.get("deadline")
        self.deadline = None if deadline is None else _seconds(deadline, "deadline")
        self.ordered = options.get("ordered", True)
        self.notes: list[str] = []

    @property
    @abstractmethod
    def costs(self) -> list[float]:
        """Each record's CPU seconds at top speed, over all stages."""

    def run(self, governor: GovernorLike, until: float | None = None) -> Report:
        _require_short(until or self.arrivals[-1])
        report = self._run(choose_policy(governor, self.chip), until)
        report.warnings += self.notes
        return report

    def run_each(self, policies: Iterable[Policy], until: float | None = None) -> dict[str, Report]:
        """By the governor's name, which is numbered if it comes again."""
        reports: dict[str, Report] = {}
        for policy in policies:
            report = self.run(policy, until)
            name = report.governor
            reports[f"{name} #{len(reports) + 1}" if name in reports else name] = report
        return reports

    @abstractmethod
    def _run(self, policy: Policy, until: float | None) -> Report: ...


class _TraceScenario(Scenario):
    def __init__(self, options: SimulationOptions) -> None:
        super().__init__(options)
        path, service = options["trace"], options.get("service")
        assert path is not None
        if isinstance(service, Mapping) or callable(service):
            raise OptionError("with a trace alone, service is one duration: the mean cost of a record")
        trace, self.notes = abridge(read_trace(path))
        speedup = options.get("speedup")
        self._workload = trace_workload(
            trace if speedup is None else trace.faster(speedup),
            options.get("name") or ("trace" if isinstance(path, Trace) else os.path.basename(path)),
            service=None if service is None else _seconds(service, "service"),
            spread=options.get("spread"),
            stages=options.get("stages"),
            seed=options.get("seed", 0),
        )
        if self.deadline:
            self._workload = dataclasses.replace(
                self._workload, arrivals=[0.0] * len(self._workload.arrivals)
            )
        self.arrivals = self._workload.arrivals
        if (load := options.get("peak_load")) is not None:
            speedup = peak_speedup(self.arrivals, self.costs, self.chip, load)
            self.arrivals = [time / speedup for time in self.arrivals]
            self._workload = dataclasses.replace(self._workload, arrivals=self.arrivals)

    @cached_property
    def costs(self) -> list[float]:
        return list(map(sum, zip(*self._workload.costs.values(), strict=True)))

    def _run(self, policy: Policy, until: float | None) -> Report:
        _require_short(sum(self.costs) / self.chip.cores)
        return replay(self._workload, self.chip, policy, self.latency, until, self.deadline)


class _NetScenario(Scenario):
    def __init__(
        self, net: Net, source: Iterable[Record], sink: Sinks | None, options: SimulationOptions
    ) -> None:
        super().__init__(options)
        job: Any = {name: value for name, value in options.items() if name in JobOptions.__annotations__}
        cost = _cost(options.get("service"), net)
        self._rehearsal = Rehearsal(net, source, sink, job, cost)
        if (load := options.get("peak_load")) is not None:
            if "trace" not in options:
                raise OptionError("a peak load sets how fast a trace is played, so it needs a trace")
            speedup = peak_speedup(self._rehearsal.arrivals, self.costs, self.chip, load)
            self._rehearsal.play_faster(speedup)
        self.arrivals = self._rehearsal.arrivals

    @cached_property
    def costs(self) -> list[float]:
        return self._rehearsal.costs(self.chip)

    def _run(self, policy: Policy, until: float | None) -> Report:
        return self._rehearsal.run(self.chip, policy, until)


def _require_short(seconds: float) -> None:
    if not seconds <= MAX_SECONDS:
        raise OptionError(
            f"the job would last {seconds:.3g} s, and a simulation covers {MAX_SECONDS:,} at most. Check "
            "that times and costs are in seconds, or play the trace faster with speedup or a peak load."
        )


def _cost(service: Service | None, net: Net) -> Cost:
    if service is None:
        raise OptionError(
            "a simulated net needs service: the CPU seconds that a box takes for a record at top frequency. "
            "To use measured costs, run the job once with record= and simulate that trace."
        )
    if callable(service):
        return lambda step, record: _seconds(service(step.name, record), "service", zero=True)
    if not isinstance(service, Mapping):
        each = _seconds(service, "service")
        return lambda step, record: each
    if unknown := service.keys() - (names := _names(net)):
        raise OptionError(f"service names {min(unknown)!r}, but the net has only {', '.join(sorted(names))}")
    by_name = {
        name: _seconds(seconds, f"service for {name!r}", zero=True) for name, seconds in service.items()
    }
    return lambda step, record: by_name.get(step.name, 0.0)


def _names(net: Net) -> set[str]:
    return {net.name} if isinstance(net, Step) else {name for part in net.parts for name in _names(part)}


def _seconds(value: Duration, what: str, *, zero: bool = False) -> float:
    try:
        return units.seconds(value, what, zero=zero)
    except ValueError as error:
        raise OptionError(str(error)) from None
