"""Latency and CPU time under a light load, and the cost of no load at all.

Another process writes the time into a pipe 200 times a second. Latency ends when the result reaches the sink.
"""

from __future__ import annotations

import multiprocessing
import os
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.work import Record

RATE = 200
SECONDS = 8
_TICKER = f"""
import os, time
began = time.monotonic() + 0.3
for n in range({RATE * SECONDS}):
    time.sleep(max(began + n / {RATE} - time.monotonic(), 0))
    os.write(1, b"%f\\n" % time.monotonic())
"""
Take = Callable[[Record], None]


def parse(record: Record) -> Record:
    return {"sent": float(record["line"])}


def by_ours(session: lpel.Session, **options: Any) -> Callable[[IO[bytes], Take], None]:
    def run(pipe: IO[bytes], take: Take) -> None:
        for record in session.submit(snet.map(parse), ({"line": line} for line in pipe), **options):
            take(record)

    return run


def by_bytewax(pipe: IO[bytes], take: Take) -> None:
    import bytewax.operators as op
    from bytewax.dataflow import Dataflow
    from bytewax.testing import run_main

    from benchmarks.engines.bytewax_flows import Batches, Calling

    def polled(worker: int, workers: int) -> Iterator[list[Record]]:
        # Its sources must not block: they return what there is, or nothing.
        os.set_blocking(pipe.fileno(), False)
        while (data := pipe.read()) != b"":
            yield [{"line": line} for line in (data or b"").splitlines()]

    flow = Dataflow("quiet")
    op.output(
        "out",
        op.map("parse", op.input("in", flow, Batches(polled)), parse),
        Calling(lambda rs: [*map(take, rs)]),
    )
    run_main(flow)


def by_pool(pipe: IO[bytes], take: Take) -> None:
    with multiprocessing.Pool() as pool:
        for record in pool.imap(parse, ({"line": line} for line in pipe)):
            take(record)


def under_light_load(run: Callable[[IO[bytes], Take], None]) -> list[str]:
    latencies: list[float] = []
    readings = []

    def take(record: Record) -> None:
        latencies.append(time.monotonic() - record["sent"])
        if len(latencies) in (RATE // 2, RATE * SECONDS - 1):
            readings.append(
                tree.cpu_seconds([process for process in tree.family() if process.pid != ticker.pid])
            )

    with subprocess.Popen([sys.executable, "-c", _TICKER], stdout=subprocess.PIPE) as ticker:
        assert ticker.stdout
        run(ticker.stdout, take)
    assert len(latencies) == RATE * SECONDS
    cuts = statistics.quantiles(latencies[RATE:], n=100)
    return [
        f"{cuts[49] * 1e3:.2f}",
        f"{cuts[98] * 1e3:.2f}",
        f"{tree.cpu_since(*readings) / (SECONDS - 0.5):.4f}",
    ]


def idle(session: lpel.Session) -> dict[str, float]:
    """Cores used while a job waits for its source. Our code runs on the main thread of each actor."""

    def our_threads() -> float:
        threads = [(actor.pid, actor.pid) for actor in family if actor.name().startswith(("lpel-", "ray::"))]
        threads += [(os.getpid(), t.native_id) for t in threading.enumerate() if t.name.startswith("lpel")]
        files = (Path(f"/proc/{process}/task/{thread}/schedstat") for process, thread in threads)
        return sum(int(file.read_text().split()[0]) for file in files) / 1e9

    job = session.submit(snet.map(parse), iter(lambda: time.sleep(1000), 0))
    time.sleep(2)
    family = tree.family()
    ours, whole = our_threads(), tree.cpu_seconds(family)
    time.sleep(SECONDS)
    whole_used, ours_used = tree.cpu_since(whole, tree.cpu_seconds(family)), our_threads() - ours
    job.cancel()
    return {"the whole tree": whole_used / SECONDS, "our threads": ours_used / SECONDS}


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def main() -> None:
    def median(measure: Callable[[], float]) -> str:
        return f"{statistics.median(measure() for _ in range(5)):.3f}"

    rows = [["Bytewax", *under_light_load(by_bytewax)], ["Pool", *under_light_load(by_pool)]]
    help_command = [sys.executable, "-m", "lpel", "--help"]
    starts = [
        ["lpel --help", median(lambda: timed(lambda: subprocess.check_output(help_command)))],
    ]
    with lpel.launch() as session:
        rows.append(["ours", *under_light_load(by_ours(session))])
        rows.append(['ours, latency="100ms"', *under_light_load(by_ours(session, latency="100ms"))])
        warm = median(lambda: timed(lambda: next(iter(session.submit(snet.map(dict), [{}])))))
        starts.append(["first result on a running instance", warm])
        idling = idle(session)
    print(tabulate(rows, [f"{RATE} records/s", "p50 ms", "p99 ms", "cores, whole tree"]), end="\n\n")
    print(tabulate(idling.items(), ["no input", "cores"], floatfmt=".4f"), end="\n\n")
    print(tabulate(starts, ["start", "seconds, median of 5"]))


if __name__ == "__main__":
    main()
