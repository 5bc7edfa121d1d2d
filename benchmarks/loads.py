"""Seeded loads for the governors: a chip, and one or two jobs with their arrivals, costs and targets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import lpel
from hwmodel import load_chip

Floats = NDArray[np.float64]

# How many records a load has. Each core sees at least some hundred.
RECORDS = {"scc-island": 3000, "rk3588": 3000, "scc": 8000}
_SLOTS = 240

# The rate over time, with a peak of 1.
ARRIVALS: dict[str, Callable[[Floats, Generator], Floats]] = {
    "steady": lambda x, draw: np.ones(len(x)),
    "wave": lambda x, draw: 0.6 - 0.4 * np.cos(2 * np.pi * x * draw.integers(1, 4)),
    "steps": lambda x, draw: draw.permutation([0.15, 0.3, 0.5, 0.6, 0.8, 1.0])[(x * 6).astype(int)],
    "bursts": lambda x, draw: np.where(draw.random(24) < 0.35, 1.0, 0.1)[(x * 24).astype(int)],
}
COSTS: dict[str, Callable[[int, Generator], Floats]] = {
    "equal": lambda n, draw: np.ones(n),
    "mild": lambda n, draw: draw.lognormal(0, 0.25, n),
    "exponential": lambda n, draw: draw.exponential(1, n),
    "log-normal": lambda n, draw: draw.lognormal(0, 1, n),
    "pareto": lambda n, draw: np.minimum(1 + draw.pareto(1.8, n), 40),
    "0.5% x30": lambda n, draw: np.where(draw.random(n) < 0.005, 30, 1) * draw.lognormal(0, 0.1, n),
    "3% x20": lambda n, draw: np.where(draw.random(n) < 0.03, 20, 1) * draw.lognormal(0, 0.1, n),
    "shift": lambda n, draw: (
        draw.lognormal(0, 0.4, n) * np.where(np.arange(n) < n / 2, *draw.permutation([1, 3]))
    ),
}
# As multiples of the cost that one record in a thousand exceeds.
TARGETS = {"tight": (1.2, 2.5), "loose": (2.5, 10)}


class Load(NamedTuple):
    seed: int
    chip: str
    # In words, for each job.
    traits: list[dict[str, str]]
    # The options of `lpel.simulate`, for each job.
    jobs: list[Any]


def load_of(seed: int) -> Load:
    """One load in four has a second job, which runs for as long as the first and takes part of its share."""
    draw = np.random.default_rng(seed)
    chip = str(draw.choice(list(RECORDS), p=[0.42, 0.42, 0.16]))
    speed = draw.uniform(0.2, 0.85) * sum(load_chip(chip).top.speeds)
    service = float(np.exp(draw.uniform(np.log(0.01), np.log(0.1))))
    if draw.random() >= 0.25:
        jobs = [_job(draw, speed, service, RECORDS[chip])]
    else:
        share = draw.uniform(0.3, 0.7)
        jobs = [_job(draw, speed * share, service, RECORDS[chip] * 2 // 3)]
        seconds, records = jobs[0][1]["trace"].end, int(RECORDS[chip] * draw.uniform(0.4, 1.2))
        jobs.append(_job(draw, speed * (1 - share), None, records, seconds))
    return Load(seed, chip, [traits for traits, _ in jobs], [options for _, options in jobs])


def _job(
    draw: Generator, speed: float, service: float | None, records: int, seconds: float = 0.0
) -> tuple[dict[str, str], dict[str, Any]]:
    """At its peak it needs `speed`. Either its mean cost or its length is given."""
    traits = {
        name: str(draw.choice(list(kinds)))
        for name, kinds in (("arrivals", ARRIVALS), ("costs", COSTS), ("target", TARGETS))
    }
    traits["order"] = "ordered" if draw.random() < 0.75 else "unordered"
    rates = ARRIVALS[traits["arrivals"]](np.arange(_SLOTS) / _SLOTS, draw)
    work = COSTS[traits["costs"]](records, draw)
    work /= work.mean()
    # With a shift, the peak is that of the dearer half.
    busy = speed * rates.mean() / rates.max() / (1.5 if traits["costs"] == "shift" else 1)
    service = service or busy * seconds / records
    seconds = records * service / busy
    slots = draw.choice(_SLOTS, records, p=rates / rates.sum())
    times = np.sort(slots + draw.random(records)) * seconds / _SLOTS
    slack = np.exp(draw.uniform(*np.log(TARGETS[traits["target"]])))
    return traits, {
        "trace": lpel.Trace(times.tolist(), [1] * records, seconds, work.tolist()),
        "service": service,
        "latency": float(service * np.quantile(work, 0.999) * slack),
        "ordered": traits["order"] == "ordered",
    }
