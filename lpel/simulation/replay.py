"""Simulates a job from arrivals and costs alone. A payload is then a range of record numbers."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from governor import Policy
from hwmodel import Chip
from lpel.client.hints import HINTED_WINDOW
from lpel.pace import Pace
from lpel.report import Report
from lpel.scheduler.admission import usual_window
from lpel.simulation.virtual import VirtualClient, run_virtually
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled


@dataclass(frozen=True)
class Workload:
    """Sorted arrival times, and for each stage every record's cost in CPU seconds at the chip's top speed."""

    arrivals: list[float]
    costs: dict[str, list[float]]
    name: str = "trace"
    latency: float | None = None
    deadline: float | None = None
    ordered: bool = True
    # What the governor is told of each record's cost.
    hints: list[float] | None = None

    @cached_property
    def totals(self) -> list[float]:
        """Each record's cost over all stages."""
        return list(map(sum, zip(*self.costs.values(), strict=True)))


def replay(
    workloads: Sequence[Workload], chip: Chip, policy: Policy, until: float | None = None
) -> list[Report]:
    """Each is a job, and all start together."""
    clients = [
        VirtualClient(chip, _submit(job, workload, chip), workload.arrivals, _numbers, hints=workload.hints)
        for job, workload in enumerate(workloads)
    ]
    cores = [ReplayCore(*workloads)] * chip.cores
    return run_virtually(chip, policy, cores, clients, until)


def _submit(job: int, workload: Workload, chip: Chip) -> m.Submit:
    return m.Submit(
        job,
        workload.name,
        Pickled(),
        [m.StageShape(name, successors=(n + 1,)) for n, name in enumerate(workload.costs)],
        ordered=workload.ordered,
        latency=workload.latency,
        pace=None if workload.deadline else Pace.of_arrivals(workload.arrivals),
        deadline=workload.deadline,
        window=usual_window(chip.cores) * (HINTED_WINDOW if workload.hints else 1),
    )


def _numbers(first: int, count: int) -> Any:
    return range(first, first + count)


class ReplayCore:
    """Like a real firing, it stops after the record that overruns its budget and hands the rest back.

    Jobs are numbered as their `workloads` are, unless there is only one.
    """

    def __init__(self, *workloads: Workload) -> None:
        self._totals = [[[0.0, *accumulate(costs)] for costs in each.costs.values()] for each in workloads]

    def load(self, load: m.Load) -> m.Message:
        return m.Loaded(load.core, load.job)

    def fire(self, fire: m.Fire) -> tuple[m.Result, None]:
        totals = self._totals[fire.job % len(self._totals)][fire.stage]
        numbers: Any = fire.payloads[0]
        first, stop = numbers.start, numbers.stop
        cost = totals[stop] - totals[first]
        if stop - first == 1 or (cost <= fire.budget and not fire.share):
            return m.Result(fire.core, [m.Piece(fire.stage + 1, stop - first, fire.payloads)], cost), None
        done = first if fire.share else bisect_right(totals, totals[first] + fire.budget, first + 1, stop)
        pieces = (
            [m.Piece(fire.stage + 1, done - first, [_numbers(first, done - first)])] if done > first else []
        )
        ways = min(fire.ways, stop - done)
        for way in range(ways):
            start, end = (done + (stop - done) * n // ways for n in (way, way + 1))
            pieces.append(m.Piece(fire.stage, end - start, [_numbers(start, end - start)]))
        return m.Result(fire.core, pieces, totals[done] - totals[first]), None

    def drop(self, drop: m.Drop) -> m.Message:
        return m.Dropped(drop.core, drop.job)
