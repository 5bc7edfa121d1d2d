"""Runs a job live and records it, replays the recording, and sets the two side by side.

    python benchmarks/live_vs_simulated.py [--governors target] [--seconds 20]

The job spins for 200 ms of the chip's time per record, give or take 25%, under a load that rises to 70% of
the chip and falls again. The exit status is 1 unless the two agree within 5% in modelled energy and 20% in
p99, and `target` meets its target live.
"""

from __future__ import annotations

import argparse
import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

from tabulate import tabulate

import lpel
import snet
from hwmodel import load_chip
from hwmodel.profile import usable_cpus
from hwmodel.throttle import host_slowdown

SERVICE = 0.2
LOADS = (0.15, 0.4, 0.7, 0.4, 0.15)


@snet.box
def spin(cpu_seconds: float) -> dict[str, Any]:
    until = time.thread_time() + cpu_seconds
    while time.thread_time() < until:
        pass
    return {}


def measure(governor: str, options: argparse.Namespace, recording: Path) -> dict[str, Any]:
    chip, step, draw = load_chip(options.chip), options.seconds / len(LOADS), random.Random(0)
    counts = [round(load * sum(chip.top.speeds) / SERVICE * step) for load in LOADS]
    trace = lpel.Trace([n * step for n in range(len(LOADS))], counts, options.seconds)
    on_host = SERVICE / host_slowdown(chip, usable_cpus())
    records = [{"cpu_seconds": on_host * draw.gammavariate(16, 1 / 16)} for _ in range(trace.records)]
    common: Any = {"chip": chip, "governor": governor, "latency": options.latency}
    live = lpel.run(spin, records, trace=trace, record=recording, **common)
    simulated = lpel.simulate(trace=recording, **common)
    return {
        "governor": governor,
        "live J": live.joules,
        "simulated J": simulated.joules,
        "energy ratio": simulated.joules / live.joules,
        "live p99": live.latency_p99,
        "simulated p99": simulated.latency_p99,
        "p99 ratio": simulated.latency_p99 / live.latency_p99,
        "delivered speed": live.delivered_speed,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--governors", nargs="+", default=["max", "ema", "target"])
    parser.add_argument("--chip", default="scc-island")
    parser.add_argument("--latency", type=float, default=2.0, help="seconds")
    parser.add_argument("--seconds", type=float, default=30.0)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(name, options, Path(folder, f"{n}.csv")) for n, name in enumerate(options.governors)]
    print(json.dumps(rows) if options.json else tabulate(rows, "keys", floatfmt=".3f"))
    agree = all(abs(row["energy ratio"] - 1) <= 0.05 and abs(row["p99 ratio"] - 1) <= 0.2 for row in rows)
    in_time = all(row["live p99"] <= options.latency for row in rows if row["governor"] == "target")
    return 0 if agree and in_time else 1


if __name__ == "__main__":
    raise SystemExit(main())
