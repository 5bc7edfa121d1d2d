"""State beyond memory: `python -m benchmarks.state [keys] [spill] [checkpoint] [stores] [--scale 0.1]`.

Each job runs in a new process, on all cores. Memory is the highest summed PSS of its process tree.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import pickle
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

import lpel
import snet
from benchmarks.tree import cpu_seconds, family

# A prime, which steps through any number of keys in a scattered order.
_STRIDE = 2_654_435_761
_BATCH = 4096


def profile(state: list[Any] | None, record: snet.Record) -> tuple[list[Any], snet.Record | None]:
    state = state or [0, 0.0, record["user"] * record["pad"]]
    state[0] += 1
    state[1] += record["amount"]
    return state, {"n": record["n"], "visits": state[0]} if record["n"] % 100 == 0 else None


def visits(keys: int, pad: int) -> Callable[[int], snet.Record]:
    """Every key comes once in each round, so the entry that is needed next is always the coldest."""
    return lambda n: {"n": n, "user": f"user{n * _STRIDE % keys:08}", "amount": n % 97 / 4, "pad": pad}


class Timing(lpel.Sink):
    """Notes when results come and when checkpoints are taken."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.saves: list[float] = []

    def write(self, records: list[snet.Record]) -> None:
        self.last = records[-1]
        self.times.append(time.time())

    def save(self) -> int:
        self.saves.append(time.time())
        return 0

    def resume(self, saved: int) -> None:
        pass


def fold_job(folder: str, **options: Any) -> dict[str, float]:
    net = snet.fold("user", n=snet.count(), total=snet.sum("amount"))
    sink = lpel.write(Path(folder, "out.jsonl"), overwrite=True)
    return {"out": lpel.run(net, lpel.read(Path(folder, "in.jsonl")), sink, **options).records_out}


def stateful_job(keys: int, records: int, pad: int, stop_at: int = 0, **options: Any) -> dict[str, float]:
    sink = Timing()
    with lpel.launch() as session:
        source = lpel.generate(visits(keys, pad), range(records))
        job = session.submit(snet.stateful(profile, "user"), source, sink, **options)
        while stop_at and not (sink.times and sink.last["n"] >= stop_at):
            time.sleep(0.05)
        if stop_at:
            job.stop()
        job.wait()
    gaps = sorted(later - earlier for earlier, later in pairwise(sink.times))
    return {"first": sink.times[0], "longest gap": gaps[-1], "checkpoints": len(sink.saves)}


def measured(job: Callable[..., dict[str, float]], **arguments: Any) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.state", "--job", json.dumps([job.__name__, arguments])]
    began, peak, cpu = time.time(), 0, dict[int, float]()
    child = psutil.Popen(command, stdout=subprocess.PIPE)
    while child.poll() is None:
        with contextlib.suppress(psutil.Error):
            processes = family(child)
            cpu |= cpu_seconds(processes)
            peak = max(peak, sum(process.memory_full_info().pss for process in processes))
        time.sleep(0.1)
    result: dict[str, float] = json.loads(child.communicate()[0])
    result["first"] = result.get("first", began) - began
    return result | {"seconds": time.time() - began, "cpu": sum(cpu.values()), "MB": peak / 1e6}


def show(name: str, result: dict[str, float], *more: str) -> None:
    figures = f"{result['seconds']:.1f} s, {result['cpu']:.1f} CPU s, {result['MB']:,.0f} MB"
    print(f"{name}: {', '.join([figures, *more])}", flush=True)


def keys(scale: float, folder: str) -> None:
    count = int(3_000_000 * scale)
    with open(Path(folder, "in.jsonl"), "w") as file:
        file.writelines(json.dumps(record) + "\n" for record in map(visits(count, 0), range(count)))
    result = measured(fold_job, folder=folder)
    assert result["out"] == count
    show(f"a fold of {count:,} keys", result)


def spill(scale: float, folder: str) -> None:
    count = int(1_000_000 * scale)
    job = {"keys": count, "records": 4 * count, "pad": 1}
    roomy = measured(stateful_job, **job, state_memory="100GB")
    show(f"{count:,} keys of a stateful step, in memory", roomy)
    # Each entry takes about 290 bytes of memory.
    tight = measured(stateful_job, **job, state_memory=290 * count // 5)
    show("with a budget of a fifth of that", tight, f"{roomy['seconds'] / tight['seconds']:.2f} of the speed")


def checkpoint(scale: float, folder: str) -> None:
    count = int(1_000_000 * scale)
    job = {"keys": count, "records": 100 * count, "pad": 84}
    plain = measured(stateful_job, **job, stop_at=2 * count)
    show("1 kB for each key, without checkpoints", plain, f"longest gap {plain['longest gap']:.2f} s")
    first = measured(stateful_job, **job, stop_at=2 * count, checkpoint=folder)
    size = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
    words = f"{first['checkpoints']:.0f} checkpoints, the last of {size / 1e6:,.0f} MB"
    show("with checkpoints", first, words, f"longest gap {first['longest gap']:.2f} s")
    second = measured(stateful_job, **job, stop_at=1, checkpoint=folder)
    show("resumed", second, f"first result after {second['first']:.1f} s")


def stores(scale: float, folder: str) -> None:
    """What it takes to move an entry to disk and back, in batches, with its pickling."""
    from snet.engine.storage.cold import ColdEntries
    from snet.engine.storage.pages import Pages

    names = [f"user{n:08}" for n in range(int(1_000_000 * scale))]
    cold = ColdEntries(Pages())
    database = sqlite3.connect(Path(folder, "state.db"))
    database.executescript(
        "pragma journal_mode=off; pragma synchronous=off; pragma cache_size=-32000;"
        "create table state (key text primary key, value blob) without rowid"
    )

    def put_rows(items: list[Any]) -> None:
        rows = sorted((key, pickle.dumps(value)) for key, value in items)
        database.executemany("replace into state values (?, ?)", rows)
        database.commit()

    def get_rows(wanted: list[str]) -> list[Any]:
        query = f"select key, value from state where key in ({', '.join('?' * len(wanted))})"
        return [(key, pickle.loads(value)) for key, value in database.execute(query, wanted)]

    def put_pages(items: list[Any]) -> None:
        items += cold.take_sparse()
        while items:
            del items[: cold.add(items)]

    for name, put, get in [("pages", put_pages, cold.take), ("SQLite", put_rows, get_rows)]:
        for start in range(0, len(names), _BATCH):
            put([(key, [1, 2.5, "text"]) for key in names[start : start + _BATCH]])
        order, began = random.Random(0).sample(names, len(names)), time.process_time()
        for start in range(0, len(names), _BATCH):
            put(get(order[start : start + _BATCH]))
        print(f"{name}: {(time.process_time() - began) / len(names) * 1e6:.1f} µs for each entry")


def main() -> None:
    parts = {part.__name__: part for part in (keys, spill, checkpoint, stores)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        name, given = json.loads(arguments.job)
        print(json.dumps(globals()[name](**given)))
        return
    for name in arguments.parts:
        with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
            parts[name](arguments.scale, folder)


if __name__ == "__main__":
    main()
