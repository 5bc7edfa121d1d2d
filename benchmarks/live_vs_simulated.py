"""Runs loads live under `target` and records them, replays the recordings, and sets the two side by side.

    python -m benchmarks.live_vs_simulated [--loads mild hinted] [--seconds 20]

A record spins for its cost, on an emulated chip. The exit status is 1 unless every load meets its target
live, and agrees with its simulation within 5% in modelled energy.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

import lpel
import snet
from benchmarks.loads import COSTS
from hwmodel import load_chip
from hwmodel.profile import usable_cpus
from hwmodel.throttle import host_slowdown

# The share of the chip that the work takes, over time.
STEPS = (0.15, 0.35, 0.6, 0.35, 0.15)
# The chip, the costs and their mean, and the job's options.
LOADS: dict[str, tuple[str, str, float, dict[str, Any]]] = {
    "mild": ("scc-island", "mild", 0.05, {"latency": 0.5}),
    "0.5% x30": ("scc-island", "0.5% x30", 0.025, {"latency": 1.0}),
    "hinted": ("scc-island", "3% x20", 0.04, {"latency": 1.0, "cost": "cpu_seconds"}),
    "log-normal": ("rk3588", "log-normal", 0.02, {"latency": 0.5, "ordered": False}),
    "equal": ("rk3588", "equal", 0.04, {"latency": 0.2}),
}


@snet.box
def spin(cpu_seconds: float) -> dict[str, Any]:
    until = time.thread_time() + cpu_seconds
    while time.thread_time() < until:
        pass
    return {}


def measure(load: str, seconds: float, recording: Path) -> dict[str, Any]:
    name, costs, service, options = LOADS[load]
    chip, step, draw = load_chip(name), seconds / len(STEPS), np.random.default_rng(0)
    counts = [round(share * sum(chip.top.speeds) / service * step) for share in STEPS]
    times = np.sort(np.repeat(np.arange(len(STEPS)), counts) + draw.random(sum(counts))) * step
    work = COSTS[costs](len(times), draw)
    on_host = work * service / work.mean() / host_slowdown(chip, usable_cpus())
    records = [{"cpu_seconds": cost} for cost in on_host.tolist()]
    trace = lpel.Trace(times.tolist(), [1] * len(times), seconds)
    live = lpel.run(spin, records, chip=chip, engine="processes", trace=trace, record=recording, **options)
    replayed: Any = options | {"cost": "work" if "cost" in options else None}
    simulated = lpel.simulate(trace=recording, chip=chip, **replayed)
    return {
        "load": load,
        "live J": live.joules,
        "simulated J": simulated.joules,
        "energy ratio": simulated.joules / live.joules,
        "target": options["latency"],
        "live p99": live.latency_p99,
        "simulated p99": simulated.latency_p99,
        "delivered speed": live.delivered_speed,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--seconds", type=float, default=20.0)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            measure(load, options.seconds, Path(folder, f"{n}.csv")) for n, load in enumerate(options.loads)
        ]
    print(json.dumps(rows) if options.json else tabulate(rows, "keys", floatfmt=".3f"))
    return (
        0
        if all(abs(row["energy ratio"] - 1) <= 0.05 and row["live p99"] <= row["target"] for row in rows)
        else 1
    )


if __name__ == "__main__":
    raise SystemExit(main())
