"""A job on a chip, ready to be simulated under any governor."""

from __future__ import annotations

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

from governor import Policy, choose_policy
from governor.choice import GovernorLike
from hwmodel import Chip, load_chip
from lpel.client.options import ChipLike, JobOptions, check_kinds
from lpel.errors import OptionError
from lpel.io.routing import Sinks
from lpel.io.trace import Trace, read_trace
from lpel.report import Report
from lpel.simulation.floor import Load
from lpel.simulation.rehearsal import Cost, Rehearsal
from lpel.simulation.replay import Workload, replay
from lpel.simulation.workload import abridge, peak_speedup, trace_workload
from snet import Net, Record
from snet.model import units
from snet.model.errors import brief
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
_FOR_NETS = {"rate", "fuse", "state_memory", "state_limit"}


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
        ordered: With False, a result does not wait for those before it.
        cost: For a trace alone, "work": the governor is told that column, as a hint of each record's cost.
            With `spread`, the costs then vary about their hints.
        deadline: In place of `latency`: all records are there from the start, and are to be finished in
            this time. A trace then gives only their costs.
    """
    return make_scenario(net, source, sink, options).run(governor)


def simulate_together(
    jobs: Sequence[SimulationOptions], *, chip: ChipLike = "scc", governor: GovernorLike = None
) -> list[Report]:
    """Run several traces on one chip at the same time, and return a report for each.

    A report's `joules` are those of the whole chip while that job ran, and its `job_joules` its own share.

    Args:
        jobs: For each job, a dict of what `simulate` takes with a trace alone, such as its own `latency`.
        chip: A chip's name, or the path of a profile.
        governor: A governor's name, a `governor.Policy`, or its class.
    """
    first, *others = _checked_jobs(jobs, "jobs")
    return make_scenario(None, None, None, {**first, "chip": chip}, others).run_all(governor)


def make_scenario(
    net: Net | None,
    source: Iterable[Record] | None,
    sink: Sinks | None,
    options: SimulationOptions,
    beside: Sequence[SimulationOptions] = (),
) -> Scenario:
    """The jobs `beside` it are traces, on the same chip."""
    given = _checked(options)
    if net is None and source is None and sink is None and "trace" in given:
        return _TraceScenario(given, list(map(_checked, _checked_jobs(beside, "beside") if beside else ())))
    if not isinstance(net, Net) or source is None:
        raise OptionError("a simulation needs a trace, given as trace=, or a net and its input")
    if beside:
        raise OptionError("only traces can be simulated side by side. Run the net once with record=.")
    if misplaced := given.keys() & _FOR_TRACES:
        raise OptionError(f"{min(misplaced)} is for a trace alone; a net's costs come from service")
    return _NetScenario(net, source, sink, given)


def _checked_jobs(jobs: Sequence[SimulationOptions], name: str) -> Sequence[SimulationOptions]:
    if not (isinstance(jobs, list | tuple) and jobs and all(isinstance(job, Mapping) for job in jobs)):
        raise OptionError(f"{name} is a list with a dict of options for each job, not {brief(jobs)}")
    for number, job in enumerate(jobs):
        if job.get("trace") is None or job.get("chip") is not None:
            raise OptionError(f"{name}[{number}] must have a trace, and no chip of its own")
    return jobs


def _checked(options: SimulationOptions) -> Any:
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
    return given


class Scenario(ABC):
    """`latency` and `deadline` are those of the first job, and `jobs` has the arrivals and targets of all."""

    jobs: list[Workload]

    def __init__(self, options: SimulationOptions) -> None:
        self.chip = load_chip(options.get("chip", "scc"))
        self.latency, self.deadline = _limits(options)
        self.notes: list[str] = []

    @property
    def last_arrival(self) -> float:
        return max(job.arrivals[-1] for job in self.jobs)

    def loads(self) -> list[Load] | None:
        """For the floors. None unless every job has a latency target."""
        jobs = zip(self.jobs, self._costs(), strict=True)
        loads = [Load.of(job.arrivals, costs, job.latency, job.ordered) for job, costs in jobs if job.latency]
        return loads if len(loads) == len(self.jobs) else None

    def run(self, governor: GovernorLike, until: float | None = None) -> Report:
        return self.run_all(governor, until)[0]

    def run_all(self, governor: GovernorLike, until: float | None = None) -> list[Report]:
        """A report for each job."""
        _require_short(until or self.last_arrival)
        reports = self._run(choose_policy(governor, self.chip), until)
        reports[0].warnings += self.notes
        return reports

    def run_each(self, policies: Iterable[Policy], until: float | None = None) -> dict[str, list[Report]]:
        """By the governor's name, which is numbered if it comes again."""
        runs: dict[str, list[Report]] = {}
        for policy in policies:
            reports = self.run_all(policy, until)
            name = reports[0].governor
            runs[f"{name} #{len(runs) + 1}" if name in runs else name] = reports
        return runs

    @abstractmethod
    def _costs(self) -> list[list[float]]:
        """By job: each record's CPU seconds at top speed, over all stages."""

    @abstractmethod
    def _run(self, policy: Policy, until: float | None) -> list[Report]: ...


class _TraceScenario(Scenario):
    def __init__(self, options: SimulationOptions, beside: list[SimulationOptions]) -> None:
        super().__init__(options)
        self.jobs = [_workload(job, self.chip, self.notes) for job in (options, *beside)]

    def _costs(self) -> list[list[float]]:
        return [job.totals for job in self.jobs]

    def _run(self, policy: Policy, until: float | None) -> list[Report]:
        _require_short(sum(map(sum, self._costs())) / self.chip.cores)
        return replay(self.jobs, self.chip, policy, until)


def _workload(options: SimulationOptions, chip: Chip, notes: list[str]) -> Workload:
    path, service, speedup = options["trace"], options.get("service"), options.get("speedup")
    assert path is not None
    if misplaced := options.keys() & _FOR_NETS:
        raise OptionError(f"{min(misplaced)} is for a net, and this simulation has only a trace")
    if isinstance(service, Mapping) or callable(service):
        raise OptionError("with a trace alone, service is one duration: the mean cost of a record")
    if options.get("cost", "work") != "work":
        raise OptionError("with a trace alone, cost can only be 'work': the trace's column of that name")
    trace, abridged = abridge(read_trace(path))
    notes += abridged
    workload = trace_workload(
        trace if speedup is None else trace.faster(speedup),
        options.get("name") or ("trace" if isinstance(path, Trace) else os.path.basename(path)),
        service=None if service is None else _seconds(service, "service"),
        spread=options.get("spread"),
        stages=options.get("stages"),
        seed=options.get("seed", 0),
        is_hinted="cost" in options,
    )
    (latency, deadline), arrivals = _limits(options), workload.arrivals
    if deadline:
        arrivals = [0.0] * len(arrivals)
    if (load := options.get("peak_load")) is not None:
        speedup = peak_speedup(arrivals, workload.totals, chip, load)
        arrivals = [time / speedup for time in arrivals]
    ordered = bool(options.get("ordered", True))
    return dataclasses.replace(
        workload, arrivals=arrivals, latency=latency, deadline=deadline, ordered=ordered
    )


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
            speedup = peak_speedup(self._rehearsal.arrivals, self._totals, self.chip, load)
            self._rehearsal.play_faster(speedup)
        ordered = options.get("ordered", True)
        self.jobs = [Workload(self._rehearsal.arrivals, {}, latency=self.latency, ordered=ordered)]

    @cached_property
    def _totals(self) -> list[float]:
        return self._rehearsal.costs(self.chip)

    def _costs(self) -> list[list[float]]:
        return [self._totals]

    def _run(self, policy: Policy, until: float | None) -> list[Report]:
        return [self._rehearsal.run(self.chip, policy, until)]


def _limits(options: SimulationOptions) -> tuple[float | None, float | None]:
    """A job's latency target and its deadline."""
    latency, deadline = options.get("latency"), options.get("deadline")
    return (
        None if latency is None else _seconds(latency, "latency"),
        None if deadline is None else _seconds(deadline, "deadline"),
    )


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
