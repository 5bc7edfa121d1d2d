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
from lpel.simulation.batch_comparison import compare_batch
from lpel.simulation.floor import floor_joules
from lpel.simulation.results import Comparison
from lpel.simulation.scenario import Scenario, SimulationOptions, make_scenario
from snet import Net, Record


def compare(
    net: Net | None = None,
    source: Iterable[Record] | None = None,
    *,
    governors: Sequence[GovernorLike] | None = None,
    **options: Unpack[SimulationOptions],
) -> Comparison:
    """Simulate the job under each of `governors`, by default all. Takes the options of `simulate`."""
    scenario = make_scenario(net, source, None, options)
    latency, notes = scenario.latency, list(scenario.notes)
    if governors is None and scenario.deadline:
        governors = ["max", *FOR_DEADLINES]
    elif governors is None:
        governors = [
            name for name in GOVERNORS if name not in FOR_DEADLINES and (latency or name != "target")
        ]
    if isinstance(governors, str) or not governors:
        raise OptionError(f"governors is a list of one or more names or policies, not {governors!r}")
    policies = [choose_policy(governor, scenario.chip) for governor in governors]
    if scenario.deadline:
        return compare_batch(scenario, policies, scenario.deadline)
    seconds = common_span(scenario)
    reports = scenario.run_each(policies, seconds)
    if latency is None:
        notes.append(
            "give a latency target to see the target governor, the best fixed frequency and the floor"
        )
        return Comparison(reports, seconds, None, None, None, notes)
    if fixed := _best_fixed(scenario, latency, seconds):
        reports[fixed.governor] = fixed
    else:
        notes.append("no fixed frequency meets the target, not even the top one")
    floor = floor_joules(scenario.arrivals, scenario.costs, scenario.chip, latency, ordered=scenario.ordered)
    return Comparison(reports, seconds, latency, floor, fixed.governor if fixed else None, notes)


def common_span(scenario: Scenario) -> float:
    """Until the last record is due. With no target, it is given twice the p99 of top speed."""
    if scenario.latency:
        return scenario.arrivals[-1] + scenario.latency
    return scenario.arrivals[-1] + 2 * scenario.run("max").latency_p99


def _best_fixed(scenario: Scenario, latency: float, seconds: float) -> Report | None:
    run = cache(lambda mhz: scenario.run(Fixed(mhz), seconds))
    frequencies = scenario.chip.frequencies
    slowest = bisect_left(frequencies, True, key=lambda mhz: run(mhz).latency_p99 <= latency)
    return run(frequencies[slowest]) if slowest < len(frequencies) else None
