"""CPU time for each bid of NEXMark's stateless queries from file to file, and its share outside the cores.

python -m benchmarks.reading FOLDER, where examples.nexmark.generate has written bid.jsonl
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import lpel
import snet
from benchmarks import tree
from examples import nexmark

QUERIES = ["q0", "q1", "q2", "q10", "q13", "q14", "q21", "q22"]


def copies(bids: Path, format: str, count: int) -> Path:
    """A folder with so many links to the bids in this format."""
    converted = bids.with_suffix(f".{format}")
    if not converted.exists():
        lpel.run(snet.map(dict), lpel.read(bids), lpel.write(converted))
    (folder := bids.with_name(f"{format}-{count}")).mkdir(exist_ok=True)
    for link in (folder / f"{number}.{format}" for number in range(count)):
        if not link.exists():
            link.symlink_to(converted.absolute())
    return folder


def measure(session: lpel.Session, query: str, bids: Path, source: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        net, _, sink = nexmark.job(
            query, bids.parent, Path(scratch, "out" if query == "q10" else "out.jsonl")
        )
        before = tree.cpu_seconds(processes := tree.family())
        report = session.submit(net, lpel.read(source), sink).wait()
        used = sorted(seconds - before.get(pid, 0.0) for pid, seconds in tree.cpu_seconds(processes).items())
    return sum(used) / report.records_in, sum(used[: -session.chip.cores]) / sum(used)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--queries", nargs="+", default=QUERIES)
    parser.add_argument("--formats", nargs="+", default=["jsonl", "parquet", "csv"])
    parser.add_argument("--copies", type=int, default=4, help="how many times the file is read in one job")
    arguments = parser.parse_args()
    bids = arguments.folder / "bid.jsonl"
    for format in arguments.formats:
        source = copies(bids, format, arguments.copies)
        with lpel.launch(cores=2) as session:
            # So that imports are left out.
            measure(session, "q2", bids, bids.with_suffix(f".{format}"))
            for query in arguments.queries:
                seconds, outside = measure(session, query, bids, source)
                print(
                    f"{format:8}{query:4}{seconds * 1e6:6.2f} µs {outside:7.1%} outside the cores", flush=True
                )


if __name__ == "__main__":
    main()
