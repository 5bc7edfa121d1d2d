"""Records that the simulator replays in a second of CPU time.

    python benchmarks/simulator.py [TRACE] [--governors target max]

The default trace is 50,000 Poisson arrivals. Records cost 200 ms on `scc`, with a target of 2 s. A dense
trace peaks at 70% of the chip; a sparse one at 5%, where the governor's periods outnumber the records.
"""

from __future__ import annotations

import argparse
import json
import time

import numpy as np
from tabulate import tabulate

import lpel

PEAK_LOADS = {"dense": 0.7, "sparse": 0.05}
RECORDS = 50_000


def records_per_second(trace: lpel.Trace, governor: str, load: float) -> float:
    began = time.process_time()
    report = lpel.simulate(
        trace=trace, governor=governor, service=0.2, spread=0.25, latency=2, peak_load=load
    )
    return report.records_finished / (time.process_time() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trace", nargs="?", metavar="TRACE")
    parser.add_argument("--governors", nargs="+", default=["max", "ema", "target"])
    parser.add_argument("--loads", nargs="+", choices=PEAK_LOADS, default=list(PEAK_LOADS))
    parser.add_argument("--repeats", type=int, default=2, help="the best counts")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    times = np.random.default_rng(0).exponential(1, RECORDS).cumsum().tolist()
    trace = lpel.read_trace(options.trace or lpel.Trace(times, [1] * RECORDS, times[-1]))
    rows = [
        {"governor": governor}
        | {
            load: max(records_per_second(trace, governor, PEAK_LOADS[load]) for _ in range(options.repeats))
            for load in options.loads
        }
        for governor in options.governors
    ]
    print(json.dumps(rows) if options.json else tabulate(rows, "keys", floatfmt=",.0f"))


if __name__ == "__main__":
    main()
