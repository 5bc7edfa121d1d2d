"""Every governor on one job over one span of time, beside what could be had at best."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Unpack

from governor import GOVERNORS, Fixed, choose_policy
from governor.choice import FOR_DEADLINES, GovernorLike
from lpel.errors import OptionError
from lpel.report import Report
from lpel.simulation.attainable import attainable_floor
from lpel.simulation.batch_comparison import compare_batch
from lpel.simulation.floor import fluid_floor
from lpel.simulation.results import Comparison, meet_targets
from lpel.simulation.scenario import Scenario, SimulationOptions, make_scenario
from snet import Net, Record


def compare(
    net: Net | None = None,
    source: Iterable[Record] | None = None,
    *,
    governors: Sequence[GovernorLike] | None = None,
    beside: Sequence[SimulationOptions] = (),
    **options: Unpack[SimulationOptions],
) -> Comparison:
    """Simulate the job under each of `governors`, by default all. Takes the options of `simulate`.

    `beside` has further jobs for the same chip, as `simulate_together` takes them. A governor must then meet
    the targets of all.
    """
    scenario = make_scenario(net, source, None, options, beside)
    if beside and any(job.deadline for job in scenario.jobs):
        raise OptionError("a job with a deadline is compared alone. To run it beside others, simulate them.")
    latency, notes = scenario.latency, list(scenario.notes)
    has_target = any(job.latency for job in scenario.jobs)
    if governors is None and scenario.deadline:
        governors = ["max", *FOR_DEADLINES]
    elif governors is None:
        governors = [
            name for name in GOVERNORS if name not in FOR_DEADLINES and (has_target or name != "target")
        ]
    if isinstance(governors, str) or not governors:
        raise OptionError(f"governors is a list of one or more names or policies, not {governors!r}")
    policies = [choose_policy(governor, scenario.chip) for governor in governors]
    if scenario.deadline:
        return compare_batch(scenario, policies, scenario.deadline)
    seconds, fixed = common_span(scenario), None
    runs = scenario.run_each(policies, seconds)
    if not has_target:
        notes.append(
            "give a latency target to see the target governor, the best fixed frequency and the floors"
        )
    elif best := best_fixed(scenario, seconds):
        runs[fixed := best[0].governor] = best
    else:
        notes.append("no fixed frequency meets the target, not even the top one")
    loads = scenario.loads() if latency else None
    fluid = fluid_floor(loads, scenario.chip) if loads else None
    return Comparison(
        {name: reports[0] for name, reports in runs.items()},
        seconds,
        latency,
        fluid,
        fixed,
        notes,
        attainable_joules=max(fluid, attainable_floor(loads, scenario.chip)) if loads and fluid else None,
        beside={name: reports[1:] for name, reports in runs.items() if beside},
    )


def common_span(scenario: Scenario) -> float:
    """Until the last record is due. With no target, it is given twice the p99 of top speed."""
    jobs = scenario.jobs
    at_top = [] if all(job.latency for job in jobs) else scenario.run_all("max")
    return max(job.arrivals[-1] + (job.latency or 2 * at_top[n].latency_p99) for n, job in enumerate(jobs))


def best_fixed(scenario: Scenario, seconds: float) -> list[Report] | None:
    """The run at the slowest frequency that meets every target, which is found by bisection."""
    run = cache(lambda mhz: scenario.run_all(Fixed(mhz), seconds))
    frequencies = scenario.chip.frequencies
    slowest = bisect_left(frequencies, True, key=lambda mhz: meet_targets(run(mhz)))
    return run(frequencies[slowest]) if slowest < len(frequencies) else None
