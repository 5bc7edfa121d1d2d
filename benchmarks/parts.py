"""What a folder of parts costs beside one ordered file, and how much of that falls to the client.

    python -m benchmarks.parts [--records N]

A job copies JSON Lines. Times are CPU times of the whole process tree, without its start, at the best of two
runs. The parts in order must hold what the file does.
"""

from __future__ import annotations

import argparse
import os
import shutil
import time
from itertools import zip_longest
from pathlib import Path
from typing import Any

from tabulate import tabulate

import lpel
import snet
from benchmarks.tree import cpu_seconds, cpu_since, family
from lpel.scratch import scratch_folder

CASES: dict[str, dict[str, Any]] = {
    "one file": {},
    "parts": {"parts": True},
    "16 partitions": {"partition_by": "shop"},
}


def order(n: int) -> dict[str, Any]:
    return {
        "id": n,
        "shop": n % 16,
        "user": f"user{n % 9973}",
        "price": n % 5000 + 0.25,
        "note": f"{n * n:x}" * 8,
    }


def measure(session: Any, source: Path, output: Path, options: dict[str, Any]) -> tuple[float, float, float]:
    """The CPU time of all processes and of the client, and the time on the clock."""
    before, began = cpu_seconds(family()), time.monotonic()
    session.submit(snet.map(dict), lpel.read(source), lpel.write(output, overwrite=True, **options)).wait()
    seconds, after = time.monotonic() - began, cpu_seconds(family())
    return cpu_since(before, after), after[os.getpid()] - before[os.getpid()], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    records, rows = parser.parse_args().records, []
    with scratch_folder() as name, lpel.launch() as session:
        source = Path(name, "in.jsonl")
        session.submit(snet.map(dict), lpel.generate(order, range(records)), lpel.write(source)).wait()
        for suffix in (".jsonl", ".parquet"):
            for case, options in CASES.items():
                (folder := Path(name, "out")).mkdir()
                output = folder / f"out{suffix}"
                cpu, client, seconds = min(measure(session, source, output, options) for _ in range(2))
                if case == "parts":
                    assert all(a == b for a, b in zip_longest(lpel.read(output), lpel.read(source)))
                files = [path for path in folder.rglob("*") if path.is_file()]
                megabytes = sum(path.stat().st_size for path in files) / len(files) / 1e6
                rows.append(
                    [suffix, case, cpu / records * 1e6, 100 * client / cpu, seconds, len(files), megabytes]
                )
                shutil.rmtree(folder)
    headers = ["format", "output", "µs a record", "% in the client", "seconds", "files", "MB each"]
    print(tabulate(rows, headers, floatfmt=".2f"))


if __name__ == "__main__":
    main()
