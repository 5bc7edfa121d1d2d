"""The CPU time and memory of timers, dedupe and tables, from JSON Lines to JSON Lines.

Each runs in a new instance. `stateful`, which only counts each user's clicks, is the least that keyed state
with a function of the user's own can cost. The plain loop counts them too, and writes each click again.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.event_time import write_clicks
from benchmarks.keyed import GAP, plain_loop
from snet.steps.to import sink_names

WORKS = ["stateful", "process", "silence", "dedupe", "dedupe-within", "asof", "lookup", "join"]
WORKS += ["count-window", "tee", "to"]


def count(clicks: int, click: snet.Record) -> tuple[int, None]:
    return clicks + 1, None


def count_visit(clicks: int, click: snet.Record, timers: snet.Timers) -> tuple[int, None]:
    timers.after(GAP)
    return clicks + 1, None


def end_visit(clicks: int, timer: snet.Timer, timers: snet.Timers) -> tuple[None, snet.Record]:
    return None, {"user": timer.key, "end": timer.time, "clicks": clicks}


def net_of(work: str, path: Path, lateness: float | None) -> snet.Net:
    timing: dict[str, Any] = {"time": "time", "lateness": lateness}
    if work == "lookup":
        return snet.lookup({click["user"]: {"group": len(click)} for click in lpel.read(path)}, "user")
    branches = snet.select("user", "time"), snet.where(lambda click: click["bytes"] < 100)
    return {
        "stateful": snet.stateful(count, "user", 0),
        "process": snet.process(count_visit, "user", 0, on_timer=end_visit, **timing),
        "silence": snet.silence(GAP, "user", **timing),
        "dedupe": snet.dedupe(("user", "time")),
        "dedupe-within": snet.dedupe(("user", "time"), within=GAP, **timing),
        "asof": snet.asof("a", "b", key="user", **timing),
        "join": snet.join("a", "b", key=lambda click: (click["user"], click["time"] // 4)),
        "count-window": snet.window(snet.counted(10), "user", total=snet.sum("bytes")),
        "tee": snet.tee(*branches),
        "to": snet.tee(branches[0] >> snet.to("a"), branches[1] >> snet.to("b")),
    }[work]


def measure(net: snet.Net, path: Path, records: int) -> list[float]:
    with lpel.launch() as session:
        sinks = {name: lpel.write(path.with_name(f"{name}.jsonl"), overwrite=True) for name in "ab"}
        sink = sinks if sink_names(net) else sinks["a"]
        began, spent_before = time.perf_counter(), tree.cpu_seconds(tree.family())
        report = session.submit(net, lpel.read(path), sink).wait()
        seconds, spent = (
            time.perf_counter() - began,
            tree.cpu_since(spent_before, tree.cpu_seconds(tree.family())),
        )
        peak = sum(tree.peak_bytes(tree.family()[1:]).values())
    return [report.records_out, records / seconds, spent / records * 1e6, peak / 1e6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--works", nargs="+", choices=WORKS, default=WORKS)
    parser.add_argument("--lateness", type=float)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        path = write_clicks(Path(folder, "in.jsonl"), options.records)
        rows = [
            [work, *measure(net_of(work, path, options.lateness), path, options.records)]
            for work in options.works
        ]
        began = time.process_time()
        plain_loop(lambda clicks, click: (clicks + 1, click), "user", path, path.with_name("a.jsonl"))
        seconds = time.process_time() - began
        rows.append(
            ["plain loop", options.records, options.records / seconds, seconds / options.records * 1e6]
        )
    headers = ["work", "results", "records/s", "CPU µs a record", "MB"]
    print(tabulate(rows, headers, floatfmt=("", "", ",.0f", ".1f", ".0f"), intfmt=","))


if __name__ == "__main__":
    main()
