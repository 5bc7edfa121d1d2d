"""Runs NEXMark queries as whole commands, from JSON Lines to JSON Lines, and checks that the results agree.

`make nexmark` installs the peers and runs everything, which takes hours. For a part of it:
python -m benchmarks.nexmark --queries q2 q5 --engines lpel duckdb --events 20000 500000 2000000
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.command import Cost, measure
from benchmarks.enclosure import isolate
from benchmarks.nexmark import tables
from benchmarks.nexmark.agreement import Answers
from benchmarks.nexmark.inputs import prepared

ENGINES = ["lpel", "flink", "duckdb", "pathway", "bytewax"]
CANNOT_EXPRESS = {"pathway": {"q6", "q10", "q12", "q19"}, "bytewax": {"q10", "q12"}}


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--queries", nargs="+", default=[f"q{number}" for number in range(23)])
    parser.add_argument("--engines", nargs="+", default=ENGINES, choices=ENGINES)
    parser.add_argument("--events", nargs="+", type=int, default=[20_000, 2_000_000, 8_000_000])
    parser.add_argument("--check", type=int, default=2_000_000, help="compare results up to so many events")
    parser.add_argument("--data", type=Path, default=Path("nexmark-data"), help="where the events are kept")
    parser.add_argument("--log", type=Path, help="keep each run in this file, and skip those that it has")
    for peer in ("flink", "pathway", "bytewax"):
        parser.add_argument(f"--{peer}", default=f".venv-{peer}/bin/python", help="a Python that has it")
    return parser.parse_args()


def run(engine: str, query: str, folder: Path, python: str, answers: Answers | None) -> Cost:
    module = "examples.nexmark" if engine == "lpel" else f"benchmarks.nexmark.with_{engine}"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        output = Path(scratch, "log" if query == "q10" else "results.jsonl")
        cost = measure([python, "-m", module, query, str(folder), str(output)])
        if answers and not answers.agrees(engine, query, output):
            kept = shutil.move(output, folder / f"{engine}-{query}-{output.name}")
            sys.exit(f"{engine} and DuckDB disagree on {query}: see {kept}")
    return cost


def main() -> None:
    given = options()
    isolate()
    lines = given.log.read_text().splitlines() if given.log and given.log.exists() else []
    runs = {tuple(row[:3]): Cost(*row[3:]) for row in map(json.loads, lines)}
    for events in given.events:
        folder = prepared(given.data.resolve(), events)
        answers = Answers(folder) if events <= given.check else None
        for query in given.queries:
            for engine in given.engines:
                if (key := (engine, query, events)) in runs or query in CANNOT_EXPRESS.get(engine, ()):
                    continue
                runs[key] = cost = run(engine, query, folder, getattr(given, engine, sys.executable), answers)
                print(*key, f"{cost.seconds:.2f} s, {cost.cpu:.2f} CPU s", file=sys.stderr)
                if given.log:
                    with given.log.open("a") as log:
                        print(json.dumps([*key, *cost]), file=log)
    print(tables.of(runs, ENGINES))


main()
