"""Each engine gets a new process, is started, and runs the job on a little text before it is timed."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import xxhash
from tabulate import tabulate

from benchmarks import tree
from benchmarks.mapreduce import engines
from benchmarks.mapreduce.corpus import Corpus

BOTH, WORD_COUNT = tuple(engines.RESULTS), ("word_count",)
# The engine, its variant, and the jobs that it runs.
PEERS = {
    "Bytewax": (engines.bytewax, "", BOTH),
    "Bytewax, combined by hand": (engines.bytewax, "combined", BOTH),
    "Ray Data, combined by hand": (engines.ray_data, "", BOTH),
}
ENGINES = PEERS | {
    "ours": (engines.ours, "", BOTH),
    "ours, a generator box": (engines.ours, "generator", WORD_COUNT),
    "ours, columns": (engines.ours, "columns", BOTH),
    "ours, shuffling every pair": (engines.ours, "shuffled", WORD_COUNT),
    "lpel run": (None, "", BOTH),
    "DuckDB": (engines.duckdb, "", BOTH),
    "Polars": (engines.polars, "", BOTH),
}
_WARM_UP_BYTES = 100_000


def measure(name: str, small: Corpus, corpus: Corpus, out: Path) -> tuple[float, float | None]:
    """Seconds, and CPU seconds."""
    engine, variant, _ = ENGINES[name]
    if engine is None:
        program = Path(__file__).parents[2] / "examples" / "mapreduce" / f"{corpus.job}.py"
        began, files = time.perf_counter(), ["-i", corpus.whole, "-o", out / "0.jsonl"]
        subprocess.run(
            [sys.executable, "-m", "lpel", "run", program, *files], check=True, capture_output=True
        )
        return time.perf_counter() - began, None
    with engine(variant) as run, tempfile.TemporaryDirectory() as scratch:
        run(small, Path(scratch))
        before, began = tree.cpu_seconds(tree.family()), time.perf_counter()
        run(corpus, out)
        return time.perf_counter() - began, tree.cpu_since(before, tree.cpu_seconds(tree.family()))


def digest(job: str, out: Path) -> str:
    """The same for results that differ only in their order."""
    records = [json.loads(line) for file in out.iterdir() for line in file.read_bytes().splitlines()]
    totals = {record["word"]: record[engines.RESULTS[job]] for record in records}
    assert len(totals) == len(records), "a word has two results"
    rows = [(word, total if job == "word_count" else sorted(total)) for word, total in sorted(totals.items())]
    return xxhash.xxh3_64_hexdigest(json.dumps(rows).encode())


def compare(job: str, megabytes: float, names: list[str], folder: Path) -> str:
    small, corpus = Corpus(job, folder / f"{job}-small"), Corpus(job, folder / f"{job}-{megabytes:g}")
    for each, size in ((small, _WARM_UP_BYTES), (corpus, int(megabytes * 1e6))):
        if not each.folder.exists():
            each.write(size)
    figures, digests = {}, {}
    for name in (name for name in names if job in ENGINES[name][2]):
        with tempfile.TemporaryDirectory() as out:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                figures[name] = process.submit(measure, name, small, corpus, Path(out)).result()
            digests[name] = digest(job, Path(out))
    if len(set(digests.values())) > 1:
        raise SystemExit(f"the results of {job} differ: {digests}")
    best = min((figures[name][0] for name in PEERS if name in figures), default=float("nan"))
    rows = [(name, seconds, best / seconds, cpu) for name, (seconds, cpu) in figures.items()]
    return tabulate(
        rows, [f"{job}, {megabytes:g} MB", "seconds", "× best peer", "CPU seconds"], floatfmt=".2f"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=BOTH, default=BOTH)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--megabytes", nargs="+", type=float, default=[2, 200])
    parser.add_argument("--folder", type=Path, help="keep the text here, for later runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for job in options.jobs:
            for size in options.megabytes:
                print(
                    compare(job, size, options.engines, options.folder or Path(scratch)),
                    end="\n\n",
                    flush=True,
                )
