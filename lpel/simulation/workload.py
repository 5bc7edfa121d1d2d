"""Turns a trace and a few figures into arrivals and costs."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from hwmodel import Chip
from lpel.errors import OptionError
from lpel.io.trace import Trace
from lpel.simulation.floor import Floats
from lpel.simulation.replay import Workload
from lpel.simulation.virtual import MAX_RECORDS

MAX_STAGES = 100
PEAK_SECONDS = 2.0
_ABRIDGED_RECORDS = 50_000
_ABRIDGED_PER_INTERVAL = 150


def abridge(trace: Trace) -> tuple[Trace, list[str]]:
    """A trace that is small enough to simulate, and what to tell the user if it is not the one given."""
    if trace.records <= MAX_RECORDS:
        return trace, []
    factor = min(
        trace.records / _ABRIDGED_RECORDS, trace.records / len(trace.counts) / _ABRIDGED_PER_INTERVAL
    )
    factor = max(factor, 1.0)
    totals = np.rint(np.cumsum(np.array(trace.counts, float) / factor))
    rows = min(int(np.searchsorted(totals, _ABRIDGED_RECORDS)) + 1, len(totals))
    if totals[rows - 1] > MAX_RECORDS:
        raise OptionError(f"row {rows:,} of the trace holds too many records to simulate; split it up")
    short = Trace(
        trace.times[:rows],
        np.diff(totals[:rows], prepend=0).astype(int).tolist(),
        [*trace.times, trace.end][rows],
        trace.work and trace.work[:rows],
        trace.stages and {name: costs[:rows] for name, costs in trace.stages.items()},
    )
    shortened = f", each at its true rate for 1/{factor:,.0f} of its length" if factor > 1 else ""
    return short.faster(factor), [
        f"the trace has {trace.records:,} records, so it was abridged to {short.records:,}: "
        f"the first {rows:,} of its {len(totals):,} rows{shortened}"
    ]


def trace_workload(
    trace: Trace,
    name: str,
    *,
    service: float | None,
    spread: float | None,
    stages: int | None,
    seed: int,
    is_hinted: bool = False,
) -> Workload:
    """`service` sets the mean cost. With `spread`, costs are drawn: about the trace's own if those serve as
    hints, and else about their mean."""
    if is_hinted and not trace.work:
        raise OptionError("the trace has no column 'work' that could serve as a hint of each record's cost")
    if stages is not None and not (isinstance(stages, int) and 1 <= stages <= MAX_STAGES):
        raise OptionError(f"stages must be a whole number from 1 to {MAX_STAGES}, not {stages!r}")
    if trace.stages:
        if stages is not None:
            raise OptionError("a recorded trace has its own stages, so leave stages out")
        names, rows = list(trace.stages), np.array(list(trace.stages.values()))
    elif service is None:
        raise OptionError(
            "the trace does not say what a record costs. Give service: its mean CPU seconds at top frequency."
        )
    else:
        names = [f"stage {number + 1}" for number in range(stages or 1)]
        own = trace.work if trace.work and (spread is None or is_hinted) else [1.0] * len(trace.counts)
        rows = np.array([own] * len(names))
    costs = np.repeat(rows.astype(float), trace.counts, axis=1)
    if service is not None:
        if not 0 < (mean := costs.sum(axis=0).mean()) < math.inf:
            raise OptionError(f"the mean cost in the trace is {mean:g}, which cannot be scaled to service")
        costs *= service / mean
    if spread is not None:
        costs = (costs if is_hinted else costs.mean(axis=1, keepdims=True)) * _draw(spread, seed, costs.shape)
    hints = np.repeat(trace.work, trace.counts).tolist() if trace.work and is_hinted else None
    by_stage = dict(zip(names, costs.tolist(), strict=True))
    return Workload(_arrivals(trace).tolist(), by_stage, name, hints=hints)


def peak_speedup(arrivals: list[float], costs: list[float], chip: Chip, load: float) -> float:
    """How much faster to play these records so that the busiest two seconds take `load` of the chip."""
    if not (isinstance(load, int | float) and 0 < load <= 10):
        raise OptionError(f"the peak load is a share of the chip, such as 0.7, not {load!r}")
    limit = load * sum(chip.top.speeds) * PEAK_SECONDS
    times, totals = np.array(arrivals), np.concatenate([[0.0], np.cumsum(costs)])
    # For each record, the first one that would take a window that starts there over the limit.
    over = np.searchsorted(totals[1:], totals[:-1] + limit, "right")
    fills = over < len(times)
    peak = f"a peak load of {load:g} is {limit:.3g} s of work in {PEAK_SECONDS:g} s on {chip.name}"
    if not fills.any():
        raise OptionError(f"{peak}, but all the records together cost {totals[-1]:.3g} s")
    window = float(np.min(times[over[fills]] - times[fills]))
    if not window:
        raise OptionError(f"{peak}, but more than that arrives at one instant")
    return window / PEAK_SECONDS


def _arrivals(trace: Trace) -> Floats:
    """What `Pace.due` gives for each record, all at once."""
    counts = np.array(trace.counts)
    gaps = np.array([end - start for start, end in pairwise([*trace.times, trace.end])]) / counts.clip(1)
    places = np.arange(trace.records) - np.repeat(np.cumsum(counts) - counts, counts)
    arrivals: Floats = np.repeat(trace.times, counts) + places * np.repeat(gaps, counts)
    return arrivals


def _draw(spread: float, seed: int, shape: tuple[int, ...]) -> Floats:
    """Log-normal, with a mean of 1 and `spread` as the standard deviation."""
    if not (isinstance(spread, int | float) and 0 <= spread <= 10):
        raise OptionError(f"spread is a share of the mean cost, such as 0.25, not {spread!r}")
    if not (isinstance(seed, int) and seed >= 0):
        raise OptionError(f"seed must be a whole number of 0 or more, not {seed!r}")
    variance = math.log1p(spread**2)
    return np.random.default_rng(seed).lognormal(-variance / 2, math.sqrt(variance), shape)
