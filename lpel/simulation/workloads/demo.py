"""The demo's job, sized to the machine that it runs on."""

from __future__ import annotations

import hashlib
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
_TRACE = lookalikes.BOOK.with_name("taxi_two_days.csv")
_SAMPLE_EVERY = 11


@dataclass(frozen=True)
class DemoJob:
    records: list[Record]
    trace: lpel.Trace


def demo_job(seconds: float) -> DemoJob:
    """Play the trace in this time, with its counts scaled so that its peak takes `PEAK_LOAD` of the chip."""
    lines = list(lpel.read(lookalikes.BOOK))
    sample = lpel.run(lookalikes.net, lines[::_SAMPLE_EVERY], inline=True)
    chip = load_chip(CHIP)
    capacity = chip.cores / host_slowdown(chip, usable_cpus()) * sample.records_in / sample.cpu_seconds
    day = lpel.read_trace(_TRACE)
    day = day.faster(day.end / seconds)
    scale = PEAK_LOAD * capacity * seconds / len(day.counts) / max(day.counts)
    trace = lpel.Trace(day.times, [max(round(count * scale), 1) for count in day.counts], day.end)
    return DemoJob(list(islice(cycle(lines), trace.records)), trace)


class Digest(lpel.Sink):
    """Keeps a fingerprint of the output."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def write(self, records: list[Record]) -> None:
        self.hash.update(encode_jsonl(records))
