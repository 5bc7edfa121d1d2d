"""The peak memory of jobs whose output is far larger than their input, each in a new instance.

The sink takes its time, so that a job which did not wait for it would pile its output up.
"""

from __future__ import annotations

import argparse
import threading
import time
from collections.abc import Iterator

import psutil
from tabulate import tabulate

import lpel
import snet
from benchmarks import tree

PAUSE_SECONDS = 3


def spray(seen: int, record: snet.Record) -> tuple[int, Iterator[snet.Record]]:
    return seen + 1, ({"key": record["key"], "n": n} for n in range(1_300_000))


def job_of(name: str) -> tuple[snet.Net, list[snet.Record]]:
    if name == "join":
        sides = [{"source": "ab"[n // 4 % 2], "key": n % 4, "time": n} for n in range(8000)]
        return snet.join("a", "b", key="key", time="time", within="1d"), sides
    return snet.stateful(spray, "key", 0), [{"key": key} for key in range(4)]


def measure(name: str) -> list[object]:
    peak, done = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not done.wait(0.1):
            peak = max(peak, sum(process.memory_full_info().pss for process in processes))

    with lpel.launch() as session:
        processes = [each for each in tree.family() if each.status() != psutil.STATUS_ZOMBIE]
        before = tree.cpu_seconds(processes)
        (watcher := threading.Thread(target=watch)).start()
        results = iter(session.submit(*job_of(name)))
        next(results)
        time.sleep(PAUSE_SECONDS)
        count = 1 + sum(1 for _ in results)
        done.set()
        watcher.join()
        return [name, count, peak / 1e6, tree.cpu_since(before, tree.cpu_seconds(processes))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=("join", "stateful"), default=["join", "stateful"])
    rows = list(map(measure, parser.parse_args().jobs))
    print(tabulate(rows, ["job", "records out", "summed PSS, MB", "CPU s"], floatfmt=".0f", intfmt=","))


if __name__ == "__main__":
    main()
