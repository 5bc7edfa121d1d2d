"""Simulates a job from arrivals and costs alone. A payload is then a range of record numbers."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from governor import Policy
from hwmodel import Chip
from lpel.pace import Pace
from lpel.report import Report
from lpel.simulation.virtual import VirtualRun
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled


@dataclass(frozen=True)
class Workload:
    """Sorted arrival times, and for each stage every record's cost in CPU seconds at the chip's top speed."""

    arrivals: list[float]
    costs: dict[str, list[float]]
    name: str = "trace"


def replay(
    workload: Workload,
    chip: Chip,
    policy: Policy,
    latency: float | None = None,
    until: float | None = None,
    deadline: float | None = None,
) -> Report:
    stages = [m.StageShape(name, successors=(n + 1,)) for n, name in enumerate(workload.costs)]
    pace = None if deadline else Pace.of_arrivals(workload.arrivals)
    submit = m.Submit(1, workload.name, Pickled(), stages, latency=latency, pace=pace, deadline=deadline)
    cores = [ReplayCore(workload)] * chip.cores
    return VirtualRun(chip, policy, cores, submit, workload.arrivals, _numbers).run(until)


def _numbers(first: int, count: int) -> Any:
    return range(first, first + count)


class ReplayCore:
    """Like a real firing, it stops after the record that overruns its budget and hands the rest back."""

    def __init__(self, workload: Workload) -> None:
        self._totals = [[0.0, *accumulate(costs)] for costs in workload.costs.values()]

    def load(self, load: m.Load) -> m.Message:
        return m.Loaded(load.core, load.job)

    def fire(self, fire: m.Fire) -> tuple[m.Result, None]:
        totals = self._totals[fire.stage]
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
