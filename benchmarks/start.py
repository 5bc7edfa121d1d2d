"""What it costs to start an instance and to keep it: time, CPU time, memory and wake-ups.

Every figure is from a new interpreter. Whole commands on a file of 2 MB are timed beside Bytewax's, which
runs as `python -m bytewax.run` with one worker, its quickest start, and beside a plain loop with msgspec,
which is the limit. Their results are checked to be equal.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import psutil
from tabulate import tabulate

from benchmarks import tree
from benchmarks.mapreduce.corpus import Corpus
from benchmarks.work import order

FILE_BYTES = 2_000_000
IDLE_SECONDS = 3
_FIRST_RESULT = """
import sys, lpel, snet
for record in lpel.stream(snet.map(dict), [{}], %s):
    print(record, flush=True)
"""
_IDLE = """
import sys, lpel, snet
with lpel.launch(%s) as session:
    list(session.submit(snet.map(dict), [{}] * 1000))
    print({}, flush=True)
    sys.stdin.read()
"""
_INSTANCES = {
    "inline": "inline=True",
    "processes": "engine='processes'",
    "ray": "engine='ray'",
    "48 emulated cores, processes": "engine='processes', chip='scc'",
}
_PEER = """
import sys, msgspec, bytewax.operators as op
from bytewax.connectors.files import FileSink, FileSource
from bytewax.dataflow import Dataflow
flow = Dataflow("job")
lines = op.input("in", flow, FileSource("in", batch_size=1000))
%s
encoded = op.map("encode", results, lambda r: ("", msgspec.json.encode(r).decode()))
op.output("out", encoded, FileSink("peer.jsonl"))
"""
_LOOP = """
import collections, msgspec
text = open("in", encoding="utf-8").read()
%s
open("loop.jsonl", "wb").write(msgspec.json.Encoder().encode_lines(results))
"""
_RUNNERS = ["`lpel run`", "the same on cores", "Bytewax", "a plain loop"]
# The input's format, our program, and the middle of Bytewax's and of the loop.
_JOBS = {
    "word count": (
        "text",
        "split = snet.box(lambda line: {'word': line.split()})\n"
        "net = split >> snet.explode('word') >> snet.fold('word', n=snet.count())",
        "counts = op.count_final('count', op.flat_map('split', lines, str.split), lambda word: word)\n"
        "results = op.map('name', counts, lambda pair: {'word': pair[0], 'n': pair[1]})",
        "results = [{'word': word, 'n': n} for word, n in collections.Counter(text.split()).items()]",
    ),
    "filter and map": (
        "jsonl",
        "net = snet.where(lambda r: r['id'] % 2) >> snet.map(lambda r: r | {'twice': 2 * r['id']})",
        "odd = op.filter('odd', op.map('parse', lines, msgspec.json.decode), lambda r: bool(r['id'] % 2))\n"
        "results = op.map('twice', odd, lambda r: r | {'twice': 2 * r['id']})",
        "records = msgspec.json.Decoder().decode_lines(text)\n"
        "results = [r | {'twice': 2 * r['id']} for r in records if r['id'] % 2]",
    ),
}


@contextlib.contextmanager
def until_first_line(script: str) -> Iterator[psutil.Process]:
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe) as process:
        assert process.stdout and process.stdout.readline() == b"{}\n"
        yield psutil.Process(process.pid)


def first_result(options: str) -> float:
    began = time.perf_counter()
    with until_first_line(_FIRST_RESULT % options):
        return time.perf_counter() - began


def idle(options: str) -> tuple[float, float, float]:
    """CPU seconds up to the end of a first job, the summed PSS in MB, and wake-ups a second after that."""

    def wake_ups() -> int:
        files = [file for process in family for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat")]
        return sum(int(file.read_text().split()[2]) for file in files)

    with until_first_line(_IDLE % options) as process:
        family = tree.family(process)
        cpu = sum(tree.cpu_seconds(family).values())
        time.sleep(0.5)
        before = wake_ups()
        time.sleep(IDLE_SECONDS)
        woken = (wake_ups() - before) / IDLE_SECONDS
        return cpu, sum(each.memory_full_info().pss for each in family) / 1e6, woken


def command(words: list[str], folder: Path) -> tuple[float, float]:
    """Its seconds, and the CPU seconds of all its processes."""
    began, cpu = time.perf_counter(), tree.children_cpu()
    subprocess.run(words, cwd=folder, check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began, tree.children_cpu() - cpu


def beside_bytewax(job: str, python: str, repeats: int) -> list[object]:
    kind, ours, theirs, loop = _JOBS[job]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if kind == "text":
            (corpus := Corpus("word_count", folder)).write(FILE_BYTES)
            data = corpus.whole.read_bytes()
        else:
            data = msgspec.json.Encoder().encode_lines(list(map(order, range(FILE_BYTES // 20))))
        (folder / "in").write_bytes(data[: data.index(b"\n", FILE_BYTES) + 1])
        (folder / "ours.py").write_text(f"import snet\n{ours}")
        (folder / "peer.py").write_text(_PEER % theirs)
        (folder / "loop.py").write_text(_LOOP % loop)
        (folder / "peer.jsonl").touch()
        run = [os.path.join(os.path.dirname(sys.executable), "lpel"), "run", "ours.py", "--overwrite"]
        run += ["-i", "in", "--input-format", kind, "-o", "ours.jsonl"]
        commands = [run, [*run, "--engine", "processes"]]
        commands += [[python, "-m", "bytewax.run", "peer:flow"], [sys.executable, "loop.py"]]
        rounds = [[command(words, folder) for words in commands] for _ in range(repeats)]
        results = [
            sorted((folder / f"{who}.jsonl").read_bytes().splitlines()) for who in ("ours", "peer", "loop")
        ]
    assert results[0] == results[1] == results[2]
    medians = (map(statistics.median, zip(*runs, strict=True)) for runs in zip(*rounds, strict=True))
    return [job, *("{:.2f} ({:.2f})".format(*each) for each in medians)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--bytewax", default=sys.executable, metavar="PYTHON", help="an interpreter that has it"
    )
    parser.add_argument("--instances", nargs="*", choices=_INSTANCES, default=list(_INSTANCES))
    parser.add_argument("--repeats", type=int, default=5, help="the median counts")
    options = parser.parse_args()
    rows = [
        [
            name,
            statistics.median(first_result(_INSTANCES[name]) for _ in range(options.repeats)),
            *idle(_INSTANCES[name]),
        ]
        for name in options.instances
    ]
    print(
        tabulate(rows, ["", "first result, s", "CPU s", "PSS, MB", "wake-ups/s"], floatfmt=".3f"), end="\n\n"
    )
    rows = [beside_bytewax(job, options.bytewax, options.repeats) for job in _JOBS]
    print(tabulate(rows, ["2 MB: s (CPU s)", *_RUNNERS]))


if __name__ == "__main__":
    main()
