"""The CPU time of a box that takes groups: with `latency=`, and with the best `wait=` that a search finds.

    python -m benchmarks.groups [--live] [TRACE ...]

The search runs in virtual time, on two cores: the real scheduler and boxes run, and a clock is charged what
each call is said to cost. Without traces it makes up a steady and a bursty one. `--live` instead runs one box
that really computes, with groups of one, with a wait, and with a target.
"""

from __future__ import annotations

import argparse
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any

from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from governor import Policy
from governor.fixed import Untouched
from hwmodel import load_chip
from lpel.client.submission import Submission
from lpel.io.source import Reader
from lpel.io.trace import read_trace
from lpel.pace import Pace
from lpel.simulation.virtual import VirtualClient, run_virtually
from lpel.wire import messages as m
from lpel.worker.worker import Worker
from snet.engine.machine import Context

RECORDS = 2500
FIRING_SECONDS = 0.0003
_SEARCH_STEPS = 7


class Clock:
    """The CPU time that the boxes of a virtual run have been charged."""

    seconds = 0.0


class _ChargedWorker(Worker):
    def __init__(self, clock: Clock) -> None:
        super().__init__(lambda: Context(clock=lambda: clock.seconds))
        self._clock = clock

    def fire(self, fire: m.Fire) -> tuple[m.Result, m.Failed | None]:
        before = self._clock.seconds
        result, failed = super().fire(fire)
        result.cpu = self._clock.seconds - before + FIRING_SECONDS
        return result, failed


def run_in_virtual_time(
    net: snet.Net,
    clock: Clock,
    records: list[snet.Record],
    arrivals: Sequence[float] | None,
    governed: tuple[str, Policy] | None = None,
    **options: Any,
) -> lpel.Report:
    """On two cores whose frequency is not ours to set, or else on the chip that is `governed` by a policy,
    until the last record is due. Without `arrivals`, all records are there at once."""
    chip, policy, until = load_chip("host", cores=2), Untouched() if governed is None else governed[1], None
    if governed and arrivals:
        chip, until = load_chip(governed[0]), arrivals[-1] + options["latency"]
    submission = Submission(net, records, None, options, travels=False)
    submit, reader = submission.message(chip.cores), Reader(iter(()))
    submit.pace = Pace.of_arrivals(list(arrivals)) if arrivals else None

    def pack(first: int, count: int) -> Any:
        return reader.pack(records[first : first + count], submission.plan.graph.entry)

    pacer = submission.pacer(submit)
    client = VirtualClient(chip, submit, arrivals or [0.0] * len(records), pack, None, pacer)
    return run_virtually(chip, policy, [_ChargedWorker(clock)] * chip.cores, [client], until)[0]


@dataclass(frozen=True)
class Case:
    """A box, and the load on it. With `is_uneven`, each row costs in proportion to the trace's `work`."""

    per_call: float
    per_row: float
    batch: int
    rate: float
    target: float
    is_uneven: bool = False

    def __str__(self) -> str:
        rows = f"{self.per_row * 1e3:g} ms{' (uneven)' * self.is_uneven}"
        return f"{self.per_call * 1e3:g} ms + {rows} x {self.batch}, {self.rate:g}/s, {self.target:g} s"

    def run(
        self,
        arrivals: list[float],
        work: list[float],
        wait: float | None = None,
        governed: tuple[str, Policy] | None = None,
    ) -> lpel.Report:
        clock, noise = Clock(), random.Random(0)

        @snet.box(batch=self.batch, wait=wait)
        def model(size: list[float]) -> snet.Record:
            clock.seconds += (self.per_call + self.per_row * sum(size)) * noise.lognormvariate(0, 0.05)
            return {}

        scale, mean = len(arrivals) / arrivals[-1] / self.rate, fmean(work)
        records = [{"size": each / mean if self.is_uneven else 1.0} for each in work]
        options = {"latency": self.target} if wait is None else {}
        return run_in_virtual_time(
            model, clock, records, [at * scale for at in arrivals], governed, **options
        )

    def best_wait(self, arrivals: list[float], work: list[float]) -> lpel.Report | None:
        """The cheapest of those that meet the target. A longer wait is cheaper, until it misses."""
        met, short, long = [], 0.0, 1.1 * self.target
        for _ in range(_SEARCH_STEPS):
            report = self.run(arrivals, work, wait := (short + long) / 2)
            if report.latency_p99 <= self.target:
                met.append(report)
                short = wait
            else:
                long = wait
        return min(met, key=lambda report: report.cpu_seconds, default=None)


CASES = [
    Case(0.020, 0.0005, 32, 20, 2.0),
    Case(0.020, 0.0005, 32, 20, 0.25),
    Case(0.005, 0.0001, 256, 200, 0.1),
    Case(0.100, 0.010, 16, 4, 1.5),
    Case(0.050, 0.002, 64, 10, 1.0, is_uneven=True),
    Case(0.010, 0.010, 8, 5, 1.0, is_uneven=True),
]
# Their targets are three to six times the cost of one call.
TIGHT_CASES = [
    Case(0.020, 0.0005, 32, 20, 0.06),
    Case(0.005, 0.0001, 256, 200, 0.02),
    Case(0.002, 0.0001, 64, 500, 0.012),
    Case(0.050, 0.002, 64, 10, 0.2, is_uneven=True),
]
Load = tuple[list[float], list[float]]


def load_of(path: Path) -> Load:
    trace = read_trace(path)
    pace, count = trace.pace(), min(trace.records, RECORDS)
    return [pace.due(n) for n in range(count)], (trace.work or [1.0] * count)[:count]


def made_up(*, is_bursty: bool, records: int = RECORDS) -> Load:
    rng = random.Random(1)
    gaps = [rng.expovariate(0.02 if is_bursty and rng.random() < 0.03 else 1) for _ in range(records)]
    return list(accumulate(gaps)), [rng.lognormvariate(0, 0.6) for _ in gaps]


def searched(loads: dict[str, Load]) -> Iterator[list[object]]:
    for name, load in loads.items():
        for case in CASES + TIGHT_CASES:
            ours, best = case.run(*load), case.best_wait(*load)
            ratio = f"{ours.cpu_seconds / best.cpu_seconds:.3f}" if best else "none meets it"
            yield [name, case, f"{ours.cpu_seconds:.2f}", ratio, f"{ours.latency_p99 / case.target:.3f}"]


def computing(x: list[int]) -> snet.Record:
    until = time.thread_time() + 0.020 + 0.0005 * len(x)
    while time.thread_time() < until:
        pass
    return {}


def live(records: int = 400) -> Iterator[list[object]]:
    ways: dict[str, tuple[Callable[..., Any], dict[str, Any]]] = {
        "groups of one": (snet.box(batch=1), {}),
        'wait="1.6s"': (snet.box(batch=32, wait="1.6s"), {}),
        'latency="2s"': (snet.box(batch=32), {"latency": "2s"}),
    }
    with lpel.launch() as session:
        list(session.submit(snet.box(batch=1)(computing), [{"x": x} for x in range(8)]))
        for name, (box, options) in ways.items():
            before = tree.cpu_seconds(tree.family())
            source = [{"x": x} for x in range(records)]
            report = session.submit(box(computing), source, lambda record: None, rate=20, **options).wait()
            used = tree.cpu_since(before, tree.cpu_seconds(tree.family()))
            yield [name, f"{used:.2f}", f"{report.latency_p99:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--live", action="store_true")
    arguments = parser.parse_args()
    if arguments.live:
        print(tabulate(live(), ["20 ms + 0.5 ms x 32, 20/s", "CPU s, whole tree", "p99 s"]))
        return
    loads = {path.stem: load_of(path) for path in arguments.traces}
    loads = loads or {"steady": made_up(is_bursty=False), "bursty": made_up(is_bursty=True)}
    print(tabulate(searched(loads), ["trace", "box and load", "CPU s", "÷ best wait", "p99 ÷ target"]))


if __name__ == "__main__":
    main()
