"""`target` against Linux's governors and the best fixed frequency, on a seeded grid of loads.

    python -m benchmarks.grid run 1000 1200 > rows.jsonl
    python -m benchmarks.grid table rows.jsonl

`run` takes the first seed and the one after the last, so a grid can be run in pieces. With `--baselines FILE`
it takes the other governors' figures from an earlier run. All energy is modelled.
"""

from __future__ import annotations

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import Any

from tabulate import tabulate

from benchmarks.loads import load_of
from lpel.report import Report
from lpel.simulation.comparison import best_fixed, common_span
from lpel.simulation.scenario import make_scenario

STOCK = ("max", "ondemand", "schedutil")
TOLERANCE = 0.01

Row = dict[str, Any]


def measure(seed: int, baselines: dict[str, Any] | None = None, *, with_hints: bool = False) -> Row:
    load = load_of(seed)
    first, *others = (job | {"cost": "work"} if with_hints else job for job in load.jobs)
    scenario = make_scenario(None, None, None, first | {"chip": load.chip}, others)
    seconds = common_span(scenario)
    if baselines is None:
        baselines = {name: _figures(scenario.run_all(name, seconds)) for name in STOCK}
        if fixed := best_fixed(scenario, seconds):
            baselines[fixed[0].governor] = _figures(fixed)
    target = _figures(scenario.run_all("target", seconds))
    return {"seed": seed, "chip": load.chip, "jobs": load.traits, "baselines": baselines, "target": target}


def _figures(reports: list[Report]) -> dict[str, float]:
    """p99 is a share of the target, for the job that fared worst."""
    p99 = max(report.latency_p99 / (report.latency_target or 1) for report in reports)
    return {"joules": reports[0].joules, "p99": p99}


def excess(row: Row) -> float | None:
    """Above the best other governor that meets the target, if any does."""
    met = [run["joules"] for run in row["baselines"].values() if run["p99"] <= 1]
    return row["target"]["joules"] / min(met) - 1 if met else None


def summary(rows: list[Row]) -> Row:
    """Loads on which no other governor meets the target are only counted."""
    feasible = [(row, above) for row in rows if (above := excess(row)) is not None]
    line: Row = {"loads": len(rows), "another meets": len(feasible)}
    if not feasible:
        return line
    line |= {
        "target misses": sum(row["target"]["p99"] > 1 for row, _ in feasible),
        "over 1% above the best": sum(above > TOLERANCE for _, above in feasible),
        "at worst": f"{max(above for _, above in feasible):+.1%}",
        "under the best": f"{-mean(above for _, above in feasible):.1%}",
    }
    for name in ("schedutil", "max"):
        shares = [row["target"]["joules"] / row["baselines"][name]["joules"] for row, _ in feasible]
        line[f"under {name}"] = f"{1 - mean(shares):.1%}"
    return line


def table(rows: list[Row]) -> str:
    groups: defaultdict[tuple[int, str], list[Row]] = defaultdict(list)
    for row in rows:
        job, jobs = row["jobs"][0], "one job" if len(row["jobs"]) == 1 else "two jobs"
        for key in enumerate(
            ["all", row["chip"], jobs, *((job["target"], job["costs"]) * (jobs == "one job"))]
        ):
            groups[key].append(row)
    return tabulate([{"": key[1]} | summary(groups[key]) for key in sorted(groups)], "keys", "github")


def read(paths: list[Path]) -> list[Row]:
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser("run")
    run.add_argument("seeds", nargs=2, type=int, metavar="SEED")
    run.add_argument("--baselines", nargs="+", type=Path, default=[], metavar="FILE")
    run.add_argument("--hints", action="store_true", help="tell the governor each record's cost")
    commands.add_parser("table").add_argument("files", nargs="+", type=Path, metavar="FILE")
    options = parser.parse_args()
    if options.command == "table":
        print(table(read(options.files)))
        return
    known = {row["seed"]: row["baselines"] for row in read(options.baselines)}
    for seed in range(*options.seeds):
        print(json.dumps(measure(seed, known.get(seed), with_hints=options.hints)), flush=True)


if __name__ == "__main__":
    main()
