"""CPU time of the whole process tree for each further bid, beside DuckDB's, and whether the results agree.

python -m benchmarks.windows --shapes usual parquet --queries sliding --bids 500000 2500000
"""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.command import measure
from benchmarks.enclosure import isolate
from benchmarks.windows.inputs import SHAPES, bids, connect
from benchmarks.windows.topics import topic_of
from benchmarks.windows.with_duckdb import QUERIES

ENGINES = ["lpel", "duckdb"]


def digest(path: Path) -> object:
    """Of the rows in any order. Engines spell times differently, and add fractions in different orders."""
    rows = connect().read_json(str(path))
    kinds = dict(zip(rows.columns, map(str, rows.types), strict=True))
    bounds = [f'epoch_ms("{n}")' if kinds[n] == "TIMESTAMP" else f'"{n}"' for n in ("start", "end")]
    others = [n + "::float" * (kind == "DOUBLE") for n, kind in kinds.items() if n not in ("start", "end")]
    return rows.aggregate(f"count(*), sum(hash({', '.join(bounds + others)}))").fetchall()


def _bring_into_cache(path: Path) -> None:
    """Or the first engine would pay for reading it from disk."""
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass


def compare(query: str, shape: str, inputs: dict[str, list[Any]], counts: list[int]) -> str:
    cells, digests = [], []
    for engine, sources in inputs.items():
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", f"benchmarks.windows.with_{engine}", query, shape]
            sinks = [Path(folder, f"{count}.jsonl") for count in counts]
            for source in sources:
                if isinstance(source, Path):
                    _bring_into_cache(source)
            few, many = (measure([*command, *map(str, paths)]) for paths in zip(sources, sinks, strict=True))
            digests.append(digest(sinks[0]))
        further = (many.cpu - few.cpu) / (counts[1] - counts[0]) * 1e6
        cells.append(f"{engine} {further:5.2f} µs {many.megabytes:5.0f} MB")
    if digests[0] != digests[-1]:
        sys.exit(f"the engines disagree on {query} of {sources[0]}")
    return "   ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shapes", nargs="+", default=list(SHAPES), choices=SHAPES)
    parser.add_argument("--queries", nargs="+", default=list(QUERIES), choices=QUERIES)
    parser.add_argument("--engines", nargs="+", default=ENGINES, choices=ENGINES)
    parser.add_argument("--bids", nargs=2, type=int, default=[2_000_000, 8_000_000])
    parser.add_argument("--data", type=Path, help="a folder in which to keep the inputs")
    options = parser.parse_args()
    isolate()
    for shape in options.shapes:
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as topics:
            sources = [bids(options.data or Path(folder), shape, count) for count in options.bids]
            inputs: dict[str, list[Any]] = dict.fromkeys(options.engines, sources)
            if shape == "kafka":
                inputs["lpel"] = [topics.enter_context(topic_of(source)) for source in sources]
            for query in options.queries:
                costs = compare(query, shape, inputs, options.bids)
                print(f"{shape:13}{query:11}{costs}", flush=True)


if __name__ == "__main__":
    main()
