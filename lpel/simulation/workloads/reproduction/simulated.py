"""A program's runs in virtual time. Its boxes run once, and the work they did is replayed for each policy."""

from __future__ import annotations

from collections import Counter, defaultdict

from governor import Policy
from governor.fixed import Max
from lpel.simulation.replay import Workload, replay
from lpel.simulation.workloads.reproduction.design import (
    CHIP,
    PERIODS_PER_MESSAGE,
    Program,
    policies,
    step_load,
)
from lpel.simulation.workloads.reproduction.outcome import Outcome
from snet import Record
from snet.engine.machine import Context
from snet.model.net import Step
from snet.planner.plan import Plan

# The cost at which the governors run with the period that they ship with.
SERVICE = Policy.period * PERIODS_PER_MESSAGE


def run_simulated(program: Program, laps: int, sweep: bool) -> Outcome:
    work = work_by_stage(program)
    seconds = SERVICE * program.count / sum(map(sum, work.values()))
    pace = step_load(program.count, SERVICE).pace()
    workload = Workload(
        arrivals=[pace.due(index) for index in range(program.count * laps)],
        costs={stage: [amount * seconds for amount in amounts] * laps for stage, amounts in work.items()},
        name=program.title,
    )
    runs = {"MVF": Max(), **policies(SERVICE, sweep)}
    reports = {name: replay([workload], CHIP, policy)[0] for name, policy in runs.items()}
    return Outcome(program, SERVICE, laps, reports)


def work_by_stage(program: Program) -> dict[str, list[float]]:
    """Each message's work in each box, or 0 if it went past. Every turn of a star is a stage of its own."""
    work: dict[str, list[float]] = defaultdict(lambda: [0.0] * program.count)
    visits: Counter[str] = Counter()

    def charge(step: Step, record: Record) -> None:
        visits[step.name] += 1
        stage = step.name if visits[step.name] == 1 else f"{step.name} {visits[step.name]}"
        work[stage][index] = program.work(step.name, record)

    machine = Plan(program.net).machine(0, Context(charge=charge))
    for index, message in enumerate(program.messages(program.count)):  # noqa: B007 - charge() reads it
        visits.clear()
        machine.run(machine.entries(message, ()), [], [])
    return dict(work)
