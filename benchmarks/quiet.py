"""Latency and CPU time under a light load, and the cost of no load at all.

Another process writes the time into a pipe, log or socket 200 times a second. Each result is printed to the
null device, and its latency ends there. Arguments choose the rows that have those words.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import psutil
from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.work import Record

RATE = 200
SECONDS = 6
# Records before these are not measured.
_WARM = RATE
_RECORDS = _WARM + RATE * SECONDS
_TICKER = f"""
import os, time
began = time.monotonic() + 0.3
for n in range({_RECORDS + RATE // 4}):
    time.sleep(max(began + n / {RATE} - time.monotonic(), 0))
    os.write(1, b"%f\\n" % time.monotonic())
"""
_WAKE_UPS = re.compile(r"^voluntary_ctxt_switches:\s*(\d+)", re.MULTILINE)
Take = Callable[[Record], None]


def parse(record: Record) -> Record:
    return {"sent": float(record["line"])}


def by_loop(pipe: IO[bytes], take: Take) -> None:
    for line in pipe:
        take(parse({"line": line}))


def by_ours(
    kind: str, *, inline: bool = False, has_state: bool = False, **options: Any
) -> Callable[[IO[bytes], Take], None]:
    counting = snet.stateful(lambda count, record: (count + 1, record), initial=0)
    net = snet.map(parse) >> counting if has_state else snet.map(parse)

    def run(stream: IO[bytes], take: Take) -> None:
        source: Any = ({"line": line} for line in stream)
        if kind == "pipe":
            source = lpel.read(f"/dev/fd/{stream.fileno()}", format="text")
        elif kind == "log":
            source = lpel.read(stream.name, format="text", follow=True)
        with lpel.launch(inline=inline) as session:
            for count, record in enumerate(session.submit(net, source, **options), 1):
                take(record)
                if count == _RECORDS + RATE // 4:
                    break

    return run


def by_service(pipe: IO[bytes], take: Take) -> None:
    with lpel.launch() as session, session.service(snet.map(parse)) as service:
        for line in pipe:
            take(*service.call({"line": line}))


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


@contextlib.contextmanager
def channel(kind: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Its ends for reading and for writing."""
    with contextlib.ExitStack() as ends:
        if kind == "log":
            writing = ends.enter_context(
                open(Path(ends.enter_context(tempfile.TemporaryDirectory()), "log"), "wb")
            )
            yield ends.enter_context(open(writing.name, "rb")), writing
        else:
            first, second = [end.detach() for end in socket.socketpair()] if kind == "socket" else os.pipe()
            yield ends.enter_context(open(first, "rb")), ends.enter_context(open(second, "wb"))


def under_light_load(run: Callable[[IO[bytes], Take], None], kind: str) -> list[str]:
    latencies: list[float] = []
    family: list[psutil.Process] = []
    readings = []

    def take(record: Record) -> None:
        print(record, file=null, flush=True)
        latencies.append(time.monotonic() - record["sent"])
        if len(latencies) == _WARM // 2:
            family.extend(process for process in tree.family() if process.pid != ticker.pid)
        elif len(latencies) == _WARM:
            readings.append((wake_ups(family), time.monotonic(), tree.cpu_seconds(family)))
        elif len(latencies) == _RECORDS:
            cpu, now = tree.cpu_seconds(family), time.monotonic()
            readings.append((wake_ups(family), now, cpu))

    with (
        open(os.devnull, "w") as null,
        channel(kind) as (reading, writing),
        subprocess.Popen([sys.executable, "-c", _TICKER], stdout=writing) as ticker,
    ):
        if kind != "log":
            writing.close()
        run(reading, take)
    (woken, began, cpu), (woken_at_end, ended, cpu_at_end) = readings
    cuts = statistics.quantiles(latencies[_WARM + RATE // 2 : _RECORDS], n=100)
    return [
        f"{cuts[49] * 1e3:.2f}",
        f"{cuts[98] * 1e3:.2f}",
        f"{tree.cpu_since(cpu, cpu_at_end) / (ended - began):.4f}",
        f"{(woken_at_end - woken) / (ended - began):.0f}",
    ]


def wake_ups(processes: list[psutil.Process]) -> int:
    statuses = (status for each in processes for status in Path(f"/proc/{each.pid}/task").glob("*/status"))
    return sum(int(_WAKE_UPS.findall(status.read_text())[0]) for status in statuses)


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

    loads = {
        "plain loop": (by_loop, "pipe"),
        "Bytewax": (by_bytewax, "pipe"),
        "Pool": (by_pool, "pipe"),
        "no target": (by_ours("generator"), "pipe"),
        "no target, inline": (by_ours("generator", inline=True), "pipe"),
        "no target, with state": (by_ours("generator", has_state=True), "pipe"),
        "service": (by_service, "pipe"),
        "100 ms, pipe": (by_ours("pipe", latency="100ms"), "pipe"),
        "100 ms, log": (by_ours("log", latency="100ms"), "log"),
        "100 ms, generator on a socket": (by_ours("generator", latency="100ms"), "socket"),
        "100 ms, pipe, with state": (by_ours("pipe", has_state=True, latency="100ms"), "pipe"),
        "100 ms, pipe, inline": (by_ours("pipe", inline=True, latency="100ms"), "pipe"),
    }
    chosen = [name for name in loads if any(word in name for word in sys.argv[1:] or [""])]
    rows = [[name, *under_light_load(*loads[name])] for name in chosen]
    headers = [f"{RATE} records/s", "p50 ms", "p99 ms", "cores, whole tree", "wake-ups/s"]
    print(tabulate(rows, headers), end="\n\n")
    if sys.argv[1:]:
        return
    help_command = [sys.executable, "-m", "lpel", "--help"]
    starts = [
        ["lpel --help", median(lambda: timed(lambda: subprocess.check_output(help_command)))],
    ]
    with lpel.launch() as session:
        warm = median(lambda: timed(lambda: next(iter(session.submit(snet.map(dict), [{}])))))
        starts.append(["first result on a running instance", warm])
        idling = idle(session)
    print(tabulate(idling.items(), ["no input", "cores"], floatfmt=".4f"), end="\n\n")
    print(tabulate(starts, ["start", "seconds, median of 5"]))


if __name__ == "__main__":
    main()
