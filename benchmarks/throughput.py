"""Records a second beside Bytewax, Ray Data, a process pool and a plain loop, with results checked equal.

Each engine gets a new process, is started, and runs the job once on a little input before it is timed. The
rows for `lpel run` are the exception: they time the whole command, start-up included.
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec
import psutil
from tabulate import tabulate

from benchmarks import tree
from benchmarks.engines import Task
from benchmarks.work import WORKS, order

GENERATED, FILES = ("tiny", "heavy", "arrays"), ("jsonl", "csv")
# The module, its variant, and the jobs that it runs.
PEERS = {
    "loop": ("plain", "", WORKS),
    "Pool": ("plain", "pool", WORKS),
    "Bytewax": ("bytewax_flows", "", WORKS),
    "Bytewax per core": ("bytewax_flows", "per core", WORKS),
    "Ray Data": ("ray_data", "", WORKS),
    "Ray Data map_batches": ("ray_data", "batches", FILES),
}
OURS = {
    "ours": ("ours", "", WORKS),
    "ours, made on the cores": ("ours", "generate", GENERATED),
    "ours, columns": ("ours", "columns", FILES),
    "lpel run": ("", "net", FILES),
    "lpel run, columns": ("", "in_columns", FILES),
}
ENGINES = PEERS | OURS
_WARM_UP_RECORDS = 200


def write_input(job: str, count: int, folder: Path) -> None:
    cores = len(os.sched_getaffinity(0))
    for name, shards in [("whole", 1), ("shards", cores)]:
        (folder / name).mkdir(parents=True)
        for shard in range(shards):
            records = map(order, range(count * shard // shards, count * (shard + 1) // shards))
            with open(folder / name / f"{shard}.{job}", "w") as file:
                if job == "jsonl":
                    file.writelines(msgspec.json.encode(record).decode() + "\n" for record in records)
                else:
                    csv.writer(file, lineterminator="\n").writerows([order(0), *map(dict.values, records)])


def checksum_of_files(task: Task) -> list[float]:
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.json

    read = pyarrow.csv.read_csv if task.job == "csv" else pyarrow.json.read_json
    tables = [read(path) for path in task.output.parent.iterdir()]
    ids, values = (sum(pc.sum(table[label]).as_py() for table in tables) for label in ("id", "value"))
    return [sum(map(len, tables)), ids, float(values)]


def empty_output(task: Task) -> None:
    shutil.rmtree(task.output.parent, ignore_errors=True)
    task.output.parent.mkdir(parents=True)


def measure_here(engine: str, warm_up: Task, task: Task, repeats: int) -> dict[str, Any]:
    module, variant, _ = ENGINES[engine]
    runs = []
    with importlib.import_module(f"benchmarks.engines.{module}").engine(variant) as run:
        empty_output(warm_up)
        run(warm_up)
        for _ in range(repeats):
            empty_output(task)
            before, began = tree.cpu_seconds(tree.family()), time.perf_counter()
            checksum = run(task)
            seconds = time.perf_counter() - began
            runs.append({"seconds": seconds, "cpu": tree.cpu_since(before, tree.cpu_seconds(tree.family()))})
        peak = sum(tree.peak_bytes(tree.family()).values())
    return min(runs, key=lambda run: run["seconds"]) | {"peak": peak, "checksum": checksum}


def measure_command(net: str, task: Task) -> dict[str, Any]:
    empty_output(task)
    program = Path(__file__).with_name("engines") / "ours.py"
    command = [
        sys.executable,
        "-m",
        "lpel",
        "run",
        program,
        "--net",
        net,
        "-i",
        task.input,
        "-o",
        task.output,
    ]
    began, process = time.perf_counter(), psutil.Popen(command, stderr=subprocess.DEVNULL)
    cpu, peaks = {}, {}
    # Its processes can only be read while they live, so this misses up to a tenth of a second of each.
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            cpu |= tree.cpu_seconds(family := tree.family(process))
            peaks |= tree.peak_bytes(family)
        time.sleep(0.1)
    return {"seconds": time.perf_counter() - began, "cpu": sum(cpu.values()), "peak": sum(peaks.values())}


def measure(engine: str, warm_up: Task, task: Task, repeats: int) -> dict[str, Any]:
    module, variant, _ = ENGINES[engine]
    if module:
        words = json.dumps([engine, task.job, task.count, str(task.folder), str(warm_up.folder), repeats])
        command = [sys.executable, "-m", "benchmarks.throughput", "--child", words]
        figures = json.loads(subprocess.check_output(command).splitlines()[-1])
    else:
        figures = measure_command(variant, task)
    return figures | {"checksum": figures.get("checksum") or checksum_of_files(task)}


def compare(job: str, count: int, engines: list[str], repeats: int) -> list[dict[str, Any]]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        warm_up, task = (
            Task(job, _WARM_UP_RECORDS, Path(folder, "small")),
            Task(job, count, Path(folder, "job")),
        )
        for each in (warm_up, task) if job in FILES else ():
            write_input(job, each.count, each.folder)
        for engine in (engine for engine in engines if job in ENGINES[engine][2]):
            # Record by record, Ray Data takes minutes over the large inputs.
            figures = measure(engine, warm_up, task, 1 if engine == "Ray Data" else repeats)
            rows.append({"job": job, "records": count, "engine": engine} | figures)
            if figures["checksum"] != rows[0]["checksum"]:
                raise SystemExit(f"{engine} and {rows[0]['engine']} disagree on {job}: {rows}")
    return rows


def table(rows: list[dict[str, Any]]) -> str:
    best = min((row["seconds"] for row in rows if row["engine"] in PEERS), default=float("nan"))
    lines = [
        [
            row["engine"],
            f"{row['records'] / row['seconds']:,.0f}",
            f"{best / row['seconds']:.2f}",
            f"{row['cpu'] / row['records'] * 1e6:,.2f}",
            f"{row['peak'] / 1e6:,.0f}",
        ]
        for row in rows
    ]
    headers = [
        f"{rows[0]['job']}, {rows[0]['records']:,}",
        "records/s",
        "× best peer",
        "CPU µs/record",
        "peak MB",
    ]
    return tabulate(lines, headers, colalign=["left"] + ["right"] * 4, disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument(
        "--scales", nargs="+", type=float, default=[0.1, 10], help="times each job's usual size"
    )
    parser.add_argument("--repeats", type=int, default=2, help="the fastest counts")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        engine, job, count, folder, small, repeats = json.loads(options.child)
        tasks = Task(job, _WARM_UP_RECORDS, Path(small)), Task(job, count, Path(folder))
        print(json.dumps(measure_here(engine, *tasks, repeats)))
        return
    for job in options.jobs:
        for scale in options.scales:
            rows = compare(job, int(WORKS[job].usual_size * scale), options.engines, options.repeats)
            print(table(rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
