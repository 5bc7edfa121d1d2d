"""The demo's job, sized to the machine that it runs on."""

from __future__ import annotations

import hashlib
import math
import random
from dataclasses import dataclass
from itertools import cycle, islice

import lpel
from hwmodel import load_chip
from hwmodel.profile import usable_cpus
from hwmodel.throttle import host_slowdown
from lpel.io.formats import encode_jsonl
from lpel.simulation.workloads import lookalikes
from snet import Record

CHIP = "scc-island"
PEAK_LOAD = 0.7
_SAMPLE_EVERY = 37
_HALF_HOURS = 96


@dataclass(frozen=True)
class DemoJob:
    records: list[Record]
    trace: lpel.Trace


def demo_job(seconds: float) -> DemoJob:
    """Play two days in this time, scaled so that their peak takes `PEAK_LOAD` of the chip."""
    lines = [{"line": line} for line in lookalikes.TEXT.splitlines()]
    sample = lpel.run(lookalikes.net, lines[::_SAMPLE_EVERY], inline=True)
    chip = load_chip(CHIP)
    work = sum(stage.cpu_seconds for stage in sample.stages)
    capacity = chip.cores / host_slowdown(chip, usable_cpus()) * sample.records_in / work
    load, step = _two_days(), seconds / _HALF_HOURS
    counts = [max(round(PEAK_LOAD * capacity * step * each / max(load)), 1) for each in load]
    trace = lpel.Trace([n * step for n in range(_HALF_HOURS)], counts, seconds)
    return DemoJob(list(islice(cycle(lines), trace.records)), trace)


def _two_days() -> list[float]:
    """A made-up load for each half hour: quiet nights, a morning peak and a higher one in the evening."""
    chance = random.Random(0)

    def peak(hour: float, at: float, width: float) -> float:
        return math.exp(-((((hour - at + 12) % 24 - 12) / width) ** 2))

    return [
        (0.08 + 0.55 * peak(n / 2, 9, 3) + 0.4 * peak(n / 2, 14, 3) + 0.9 * peak(n / 2, 20, 3.5))
        * chance.uniform(0.95, 1.05)
        for n in range(_HALF_HOURS)
    ]


class Digest(lpel.Sink):
    """Keeps a fingerprint of the output."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def write(self, records: list[Record]) -> None:
        self.hash.update(encode_jsonl(records))
