"""Throughput of cores on other nodes against that of local ones, on CPU-bound work.

    python benchmarks/cluster.py [--cores N] [--work 0.1 1 10] [--latency 200ms]

The cluster is on this machine: a head without CPUs, and one node for each core. So every firing crosses Ray,
and with a core for each CPU, Ray's own work competes with the cores'. Local and remote runs take turns.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time

from tabulate import tabulate

import lpel
import snet
from hwmodel.profile import usable_cpus
from lpel.cluster.trial import trial_cluster


@snet.box
def compute(seconds: float) -> dict[str, bool]:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
    return {"done": True}


def records_per_second(
    session: lpel.Session, work: float, seconds: float, latency: str | None = None
) -> float:
    count = max(round(seconds * session.chip.cores / work), 1)
    report = session.submit(compute, [{"seconds": work}] * count, lambda record: None, latency=latency).wait()
    for warning in report.warnings:
        print(warning, file=sys.stderr)
    return report.records_out / report.seconds


def compare(local: lpel.Session, remote: lpel.Session, ms: float, options: argparse.Namespace) -> dict:
    pairs = [
        [
            records_per_second(session, ms / 1000, options.seconds, options.latency)
            for session in (local, remote)
        ]
        for _ in range(options.repeats)
    ]
    here, there = map(statistics.median, zip(*pairs, strict=True))
    return {"ms a record": ms, "local/s": here, "remote/s": there, "remote/local": there / here}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cores", type=int, default=usable_cpus())
    parser.add_argument("--work", type=float, nargs="+", default=[0.1, 1, 10], help="ms for each record")
    parser.add_argument("--latency", help="a target for the jobs")
    parser.add_argument("--seconds", type=float, default=4, help="of each run")
    parser.add_argument("--repeats", type=int, default=3, help="the median counts")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with (
        trial_cluster(0, *[1] * options.cores) as cluster,
        lpel.launch(address=cluster.address) as remote,
        lpel.launch(cores=options.cores) as local,
    ):
        for session in (local, remote):
            records_per_second(session, 0.001, 1)
        rows = [compare(local, remote, ms, options) for ms in options.work]
    print(json.dumps(rows) if options.json else tabulate(rows, "keys", floatfmt=("g", ",.0f", ",.0f", ".0%")))


if __name__ == "__main__":
    main()
