"""How long output pauses when a core is killed, and what checkpoints cost."""

from __future__ import annotations

import itertools
import statistics
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from benchmarks.engines.ours import net_of
from benchmarks.throughput import write_input
from benchmarks.work import WORKS, event

KILLS = 5
RECORDS = 2_000_000
ROUNDS = 5


def running_total(label: str) -> snet.Net:
    return snet.stateful(lambda total, record: (total + record[label], {"total": total}), "user", 0)


def pauses(session: lpel.Session, net: snet.Net) -> list[float]:
    """The longest gap between two results, from each kill until the core is back and the job has settled."""
    job = session.submit(net, map(event, itertools.count()))
    results, gaps = iter(job), []
    for number in range(KILLS + 1):
        cores = [
            process for process in tree.family() if process.name().startswith(("lpel-core", "ray::Core"))
        ]
        if number:
            cores[number % len(cores)].kill()
        began = last = time.monotonic()
        gaps.append(0.0)
        while last < began + 4:
            for _ in itertools.islice(results, 100):
                pass
            gaps[-1], last = max(gaps[-1], time.monotonic() - last), time.monotonic()
    job.cancel()
    return gaps[1:]


def checkpoint_cost(session: lpel.Session, net: snet.Net, folder: Path) -> float:
    def seconds(checkpointed: bool) -> float:
        with tempfile.TemporaryDirectory(dir=folder) as own:
            source, sink = lpel.read(folder / "whole" / "0.jsonl"), lpel.write(f"{own}/out.jsonl")
            began = time.perf_counter()
            session.submit(net, source, sink, checkpoint=f"{own}/saved" if checkpointed else None).wait()
            return time.perf_counter() - began

    return statistics.median(seconds(True) / seconds(False) for _ in range(ROUNDS)) - 1


def main() -> None:
    rows = []
    with lpel.launch() as session, tempfile.TemporaryDirectory() as folder:
        write_input("jsonl", RECORDS, Path(folder))
        for name, endless, on_files in [
            ("stateless", net_of(WORKS["tiny"]), net_of(WORKS["jsonl"])),
            ("keyed state", running_total("amount"), running_total("price")),
        ]:
            cost, gaps = checkpoint_cost(session, on_files, Path(folder)), pauses(session, endless)
            rows.append([name, f"{statistics.median(gaps):.2f}", f"{max(gaps):.2f}", f"{cost:.1%}"])
    print(tabulate(rows, ["job", "median pause s", "longest pause s", "time added by checkpoints"]))


if __name__ == "__main__":
    main()
