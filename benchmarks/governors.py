"""Every governor's modelled energy above the fluid and attainable floors, and p99 as a share of the target.

    python benchmarks/governors.py FOLDER [--settings base tight] [--governors target ema]

The loads are the CSV traces in FOLDER and three step loads. The base setting is `scc`, a mean cost of 200 ms
with a spread of 25%, a target of 2 s, and a time scale at which the busiest 2 s take 70% of the chip.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from tabulate import tabulate

import lpel
from governor import GOVERNORS
from governor.choice import FOR_DEADLINES

BASE = {"chip": "scc", "service": 0.2, "spread": 0.25, "latency": 2.0, "peak_load": 0.7}
SETTINGS: dict[str, dict[str, Any]] = {
    "base": {},
    "own-costs": {"spread": None},
    "hints": {"spread": None, "cost": "work"},
    "tight": {"latency": 0.6},
    "stages": {"stages": 3},
    "rk3588": {"chip": "rk3588"},
}
# Records a second, and the seconds for which each rate is held, before the time scale is applied.
STEP_LOADS = {
    "stairs": ([20, 50, 85, 120, 150, 120, 85, 50, 20], 20),
    "square, 30 s": ([20, 150] * 3, 30),
    "square, 10 s": ([20, 150] * 9, 10),
}


def poisson_steps(rates: list[int], seconds: float, seed: int) -> lpel.Trace:
    random = np.random.default_rng(seed)
    steps = [(n + random.random(random.poisson(rate * seconds))) * seconds for n, rate in enumerate(rates)]
    times = np.sort(np.concatenate(steps)).tolist()
    return lpel.Trace(times, [1] * len(times), len(rates) * seconds)


def measure(trace: lpel.Trace, setting: str, governors: list[str], seed: int) -> dict[str, dict[str, Any]]:
    options: Any = BASE | SETTINGS[setting]
    comparison = lpel.compare(trace=trace, governors=governors, seed=seed, **options)
    return {
        "best fixed" if row["governor"] == comparison.best_fixed else row["governor"]: row
        | {"p99_share": row["latency_p99"] / options["latency"]}
        for row in comparison.rows()
    }


def table(results: dict[str, dict[str, dict[str, Any]]]) -> str:
    def cell(row: dict[str, Any]) -> str:
        above = (
            "no floor"
            if row["above_floor"] is None
            else f"{row['above_floor']:.1%}, {row['above_attainable']:.1%}"
        )
        share = f"{row['p99_share']:.2f}"
        return f"{above} ({share if row['meets_target'] else f'**{share}**'})"

    def summary(name: str) -> str:
        rows = [rows[name] for rows in results.values() if name in rows]
        above = [row["above_floor"] for row in rows if row["above_floor"] is not None] or [float("nan")]
        return f"{mean(above):.1%} ({sum(row['meets_target'] for row in rows)} of {len(results)})"

    lines = [
        {"load": load} | {name: cell(row) for name, row in rows.items()} for load, rows in results.items()
    ]
    names = dict.fromkeys(name for rows in results.values() for name in rows)
    return tabulate(
        [*lines, {"load": "mean (met)"} | {name: summary(name) for name in names}], "keys", "github"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--governors", nargs="+", default=[g for g in GOVERNORS if g not in FOR_DEADLINES])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    loads = {path.stem: lpel.read_trace(path) for path in sorted(options.folder.glob("*.csv"))}
    if not loads:
        parser.error(f"there are no CSV traces in {options.folder}")
    loads |= {name: poisson_steps(*shape, options.seed) for name, shape in STEP_LOADS.items()}
    for setting in options.settings:
        results = {
            name: measure(trace, setting, options.governors, options.seed)
            for name, trace in loads.items()
            if trace.work or setting != "hints"
        }
        print(
            json.dumps({setting: results}) if options.json else f"{setting}\n\n{table(results)}\n", flush=True
        )


if __name__ == "__main__":
    main()
