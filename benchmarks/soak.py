"""Runs an endless stateful job beside a thousand short ones, and checks that nothing grows.

With --peaks it instead compares peak memory at the usual input size and at ten times that.
"""

from __future__ import annotations

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.work import Record, event

SHORT_JOBS = 1000
_SAMPLES = 20


def usage() -> dict[str, float]:
    family = tree.family()
    folders = {
        Path(word.partition("=")[2]) for p in family for word in p.cmdline() if word.startswith("--temp_dir=")
    }
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return {
        "memory MB": sum(process.memory_info().rss for process in family) / 1e6,
        "descriptors": sum(process.num_fds() for process in family),
        "threads": sum(process.num_threads() for process in family),
        "disk MB": sum(path.stat().st_size for path in files) / 1e6,
    }


def short_job(session: lpel.Session, number: int, folder: str) -> None:
    """They finish, fail and are cancelled in turn."""
    net = snet.box(lambda id: {"share": 1 / (id - 150 * (number % 10))}) >> snet.fold("user", n=snet.count())
    sink = lpel.write(os.path.join(folder, "out.jsonl"), overwrite=True)
    job = session.submit(net, map(event, range(1, 300)), sink)
    if number % 10 == 5:
        job.cancel()
    try:
        assert job.wait().records_out == 299
    except (snet.BoxError, lpel.Cancelled):
        assert number % 10 in (1, 5)


def soak(minutes: float) -> bool:
    samples = []
    endless = snet.window("10s", "user", time=lambda record: record["id"] / 5000, total=snet.sum("amount"))
    with lpel.launch() as session, tempfile.TemporaryDirectory() as folder:
        job = session.submit(
            endless, map(event, itertools.count()), lambda record: None, rate=5000, latency="200ms"
        )
        began = time.monotonic()
        for number in range(1, SHORT_JOBS + 1):
            short_job(session, number, folder)
            time.sleep(max(began + minutes * 60 * number / SHORT_JOBS - time.monotonic(), 0))
            if number % (SHORT_JOBS // _SAMPLES) == 0:
                samples.append({"minute": (time.monotonic() - began) / 60} | usage())
        job.stop()
        report = job.wait()
    print(
        tabulate(samples, "keys", floatfmt=".1f"),
        report,
        f"{len(report.timeline):,} rows of timeline",
        sep="\n",
    )
    early, late = samples[_SAMPLES // 4 : _SAMPLES // 2], samples[-_SAMPLES // 4 :]
    return all(
        statistics.median(row[name] for row in late)
        <= 1.03 * statistics.median(row[name] for row in early) + 1
        for name in usage()
    )


def many(count: int) -> Iterator[Record]:
    return ({"n": n} for n in range(count))


def peak_of(case: str, scale: int) -> float:
    net, source = {
        "small records": (snet.map(dict), map(event, range(500_000 * scale))),
        "records of 10 MB": (
            snet.map(dict),
            ({"data": bytes([n % 256]) * 10_000_000} for n in range(40 * scale)),
        ),
        "a million from one": (snet.box(many), [{"count": 1_000_000 * scale}]),
    }[case]
    with lpel.launch() as session:
        for _ in session.submit(net, source):
            pass
        return sum(tree.peak_bytes(tree.family(psutil.Process())).values()) / 1e6


def peaks() -> bool:
    rows = []
    for case in ("small records", "records of 10 MB", "a million from one"):
        commands = (
            [sys.executable, "-m", "benchmarks.soak", "--child", case, scale] for scale in ("1", "10")
        )
        usual, tenfold = (float(subprocess.check_output(command)) for command in commands)
        rows.append([case, usual, tenfold, tenfold / usual])
    print(
        tabulate(
            rows, ["peak MB, whole tree", "usual", "tenfold", "ratio"], floatfmt=("", ".0f", ".0f", ".2f")
        )
    )
    return all(row[-1] <= 1.2 for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--peaks", action="store_true")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(peak_of(options.child[0], int(options.child[1])))
    elif not (peaks() if options.peaks else soak(options.minutes)):
        raise SystemExit("something grew")


if __name__ == "__main__":
    main()
