"""Five batch jobs with deadlines: top speed, the published method and ours, beside the best plan.

    python -m benchmarks.deadlines measure > costs.jsonl        # what each block of each input really costs
    python -m benchmarks.deadlines simulate costs.jsonl > cells.jsonl
    python -m benchmarks.deadlines live --jobs grep --skews 2 > live.jsonl
    python -m benchmarks.deadlines table cells.jsonl --by chip kind

A deadline is a multiple of the job's time at top speed. All energy is modelled. The best plan is for the work
that a run itself did, so that a noisy host counts neither for nor against a governor.
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from tabulate import tabulate

import lpel
from benchmarks.varied_data import BLOCKS, DATA, ORDERS
from hwmodel import Chip, load_chip
from hwmodel.hull import ladder
from lpel.cli.program import load_program
from lpel.simulation.batch_comparison import joules_by_deadline
from lpel.simulation.floor import batch_floor_joules

PROGRAMS = Path(__file__).parent.parent / "examples" / "mapreduce"
DEADLINES = {"tight": 1.2, "loose": 2.0}
PUBLISHED = {"word_count": 9, "grep": 15, "inverted_index": 11, "ship_mode_average": 13, "rating_sums": 7}
# A simulated job: its records, its time at top speed, and how its records spread about their block's cost.
RECORDS, SECONDS, SPREAD = 96_000, 60.0, 0.25
STAYS_ON = "deadline, stays on"

Cell = dict[str, Any]
# Takes the governor and the deadline.
Run = Callable[[str, float | None], lpel.Report]


def run_on(session: lpel.Session, job: str, path: Path, deadline: float | None = None) -> lpel.Report:
    net = load_program(str(PROGRAMS / f"{job}.py"), None, None)
    sink = lpel.write(path.with_name("results.jsonl"), overwrite=True)
    return session.submit(net, lpel.read(path), sink, deadline=deadline).wait()


def measure(options: argparse.Namespace, folder: Path) -> Iterator[Cell]:
    """Each block's CPU seconds, by rank: the program is run on it alone."""
    with lpel.launch(inline=True) as session:
        for job, skew in product(options.jobs, options.skews):
            paths = (DATA[job].write(folder / "block", skew, [rank]) for rank in [1, *range(1, BLOCKS + 1)])
            _, *costs = [run_on(session, job, path).cpu_seconds for path in paths]
            yield {"job": job, "skew": skew, "costs": costs}


def simulate(options: argparse.Namespace, folder: Path) -> Iterator[Cell]:
    inputs = [
        row for row in read_rows(options.file) if row["job"] in options.jobs and row["skew"] in options.skews
    ]
    for row, order, chip in product(inputs, options.orders, map(load_chip, options.chips)):
        means = np.repeat([row["costs"][rank - 1] for rank in ORDERS[order]], RECORDS // BLOCKS)
        work = means * np.random.default_rng(row["skew"]).lognormal(0, SPREAD, RECORDS)
        job = {
            "trace": lpel.Trace([0.0] * RECORDS, [1] * RECORDS, 0.0, work.tolist()),
            "service": SECONDS * sum(chip.top.speeds) / RECORDS,
            "chip": chip,
        }
        variety = max(row["costs"]) / min(row["costs"])
        for cell in cells(options, chip, lambda g, d, job=job: lpel.simulate(governor=g, deadline=d, **job)):
            yield {"job": row["job"], "skew": row["skew"], "order": order, "variety": variety, **cell}


def live(options: argparse.Namespace, folder: Path) -> Iterator[Cell]:
    for job, skew, order in product(options.jobs, options.skews, options.orders):
        path = DATA[job].write(folder / "input", skew, ORDERS[order], options.scale)
        short = DATA[job].write(folder / "short", skew, [1], 2.0)
        # Or the kernel would write the input out in the middle of a run.
        os.sync()
        for chip in map(load_chip, options.chips):

            def run(
                governor: str, deadline: float | None, job=job, chip=chip, paths=(short, path)
            ) -> lpel.Report:
                with lpel.launch(chip=chip, governor=governor, engine="processes") as session:
                    # Eight cores import their libraries on however few CPUs the host has.
                    run_on(session, job, paths[0])
                    return run_on(session, job, paths[1], deadline)

            labels = {"job": job, "skew": skew, "order": order}
            if options.seconds:
                yield (
                    labels
                    | {"chip": chip.name}
                    | figures(run("deadline", options.seconds), chip, options.seconds)
                )
            else:
                yield from (labels | cell for cell in cells(options, chip, run))


def cells(options: argparse.Namespace, chip: Chip, run: Run) -> Iterator[Cell]:
    top = run("max", None)
    names = {STAYS_ON: f"deadline,idle_watts={ladder(chip)[0].watts}"}
    for kind in options.deadlines:
        deadline = top.seconds * DEADLINES[kind]
        reports = {"max": top} | {name: run(names.get(name, name), deadline) for name in options.governors}
        runs = {name: figures(report, chip, deadline) for name, report in reports.items()}
        yield {"chip": chip.name, "kind": kind, "runs": runs}


def figures(report: lpel.Report, chip: Chip, deadline: float) -> Cell:
    work, report.deadline = report.cpu_seconds * report.slowdown, deadline
    return {
        "finish": report.seconds / deadline,
        "seconds": report.seconds,
        "work": work,
        "joules": report.joules,
        "joules_by_deadline": joules_by_deadline(report, chip),
        "best_joules": batch_floor_joules(work, chip, deadline) or np.nan,
        "best_joules_by_deadline": batch_floor_joules(work, chip, deadline, ladder(chip)[0].watts) or np.nan,
        "sampled": report.records_sampled / report.records_in,
    }


def table(rows: list[Cell], by: list[str], energy: str) -> str:
    groups: dict[tuple[Any, ...], list[Cell]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in by), []).append(row["runs"])
    return tabulate(
        [summary(dict(zip(by, key, strict=True)), runs, energy) for key, runs in groups.items()],
        "keys",
        "github",
        disable_numparse=True,
    )


def summary(labels: dict[str, Any], group: list[Cell], energy: str) -> dict[str, Any]:
    """Savings against top speed are means. `finish` is the latest, as a share of the deadline."""

    def saving(governor: str, figure: str) -> str:
        return f"{fmean(1 - runs[governor][figure] / runs['max'][energy] for runs in group):.1%}"

    line = labels | ({"published": f"{PUBLISHED[labels['job']]}%"} if "job" in labels else {})
    line["max"] = f"{fmean(runs['max'][energy] for runs in group):,.0f} J"
    ours = STAYS_ON if energy != "joules" and STAYS_ON in group[0] else "deadline"
    for governor in dict.fromkeys(["slots", "deadline", ours]):
        finishes = [runs[governor]["finish"] for runs in group]
        line[f"{governor} saves"] = saving(governor, energy)
        if energy == "joules":
            line[f"{governor}: finish (missed)"] = f"{max(finishes):.3f} ({sum(f > 1 for f in finishes)})"
    line["best plan saves"] = saving(ours, f"best_{energy}")
    above = [runs[ours][energy] / runs[ours][f"best_{energy}"] - 1 for runs in group]
    return line | {"above it (worst)": f"{fmean(above):.1%} ({max(above):.1%})"}


def read_rows(path: Path) -> list[Cell]:
    return list(map(json.loads, path.read_text().splitlines()))


def main() -> None:
    steps = {"measure": measure, "simulate": simulate, "live": live}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=[*steps, "table"])
    parser.add_argument("file", nargs="?", type=Path, help="what the step before has printed")
    parser.add_argument("--jobs", nargs="+", choices=DATA, default=list(DATA))
    parser.add_argument("--skews", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--orders", nargs="+", choices=ORDERS, default=list(ORDERS))
    parser.add_argument("--chips", nargs="+", default=["scc-island", "rk3588"])
    parser.add_argument("--deadlines", nargs="+", choices=DEADLINES, default=list(DEADLINES))
    parser.add_argument("--governors", nargs="+", default=["slots", "deadline", STAYS_ON])
    parser.add_argument("--seconds", type=float, help="live: run only `deadline`, with this deadline")
    parser.add_argument("--scale", type=float, default=1.0, help="of the inputs of live runs")
    parser.add_argument(
        "--by", nargs="+", default=["chip", "kind", "job", "skew", "order"], help="a table's rows"
    )
    options = parser.parse_args()
    if (options.file is None) == (options.step in ("simulate", "table")):
        parser.error("simulate and table take a file, and the other steps none")
    if options.step == "table":
        for energy, title in [("joules", "To the finish"), ("joules_by_deadline", "Over the whole deadline")]:
            print(f"{title}, modelled\n\n{table(read_rows(options.file), options.by, energy)}\n")
        return
    with tempfile.TemporaryDirectory() as folder:
        for row in steps[options.step](options, Path(folder)):
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
