"""RankBoost on 200 MB of shared data beside tasks that carry copies, and memory as cores are added."""

from __future__ import annotations

import argparse
import contextlib
import os
import time
from functools import partial
from typing import Any

import numpy as np
import psutil
from tabulate import tabulate

import lpel
import snet
from benchmarks import tree
from examples.mapreduce.rankboost import best_threshold, made_up_documents, rankboost, searching

# A byte for each feature of a document, and eight for its weight.
FEATURES, DOCUMENTS = 92, 2_000_000


def carrying_weights(session: Any, levels: Any) -> Any:
    all_levels = snet.shared(levels)
    net = snet.box(
        lambda feature, weights: best_threshold(all_levels.value[feature], weights), drop=["weights"]
    )
    return lambda weights: session.submit(
        net, [{"feature": n, "weights": weights} for n in range(len(levels))]
    )


def carrying_all(session: Any, levels: Any) -> Any:
    net = snet.box(best_threshold, drop=["levels", "weights"])
    return lambda weights: session.submit(
        net, [{"feature": n, "levels": row, "weights": weights} for n, row in enumerate(levels)]
    )


def looping(session: Any, levels: Any) -> Any:
    return lambda weights: [{"feature": n} | best_threshold(row, weights) for n, row in enumerate(levels)]


WAYS = {
    "snet.shared": searching,
    "each task carries the weights": carrying_weights,
    "each task carries the weights and its feature": carrying_all,
    "a plain loop": looping,
}


def speeds(rounds: int) -> str:
    levels, is_relevant = made_up_documents(FEATURES, DOCUMENTS)
    seconds, rules = {}, {}
    with lpel.launch() as session:
        for name, way in WAYS.items():
            rankboost(way(session, levels[:4, :1000]), levels[:4, :1000], is_relevant[:1000], 1)
            began = time.perf_counter()
            rules[name] = rankboost(way(session, levels), levels, is_relevant, rounds)
            seconds[name] = time.perf_counter() - began
    if any(each != rules["snet.shared"] for each in rules.values()):
        raise SystemExit(f"the rules differ: {rules}")
    rows = [(name, taken, taken / seconds["snet.shared"]) for name, taken in seconds.items()]
    return tabulate(rows, [f"RankBoost, {rounds} rounds", "seconds", "× shared"], floatfmt=".2f")


def megabytes() -> float:
    """A page that several processes map counts once."""
    total = 0
    for process in tree.family():
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def read_all(read: Any, record: Any) -> Any:
    time.sleep(0.2)  # So that every core gets a record.
    return {"total": read().sum()}


def added_memory(chip: str, cores: int, is_shared: bool) -> float:
    """While a job is running whose every core has read all of the data."""
    data = np.ones(25_000_000)
    with lpel.launch(chip=chip, cores=cores if chip == "host" else None) as session:
        list(session.submit(snet.map(partial(read_all, partial(np.ones, 1))), [{}] * 2 * cores))
        before = megabytes()
        read = partial(getattr, snet.shared(data), "value") if is_shared else data.view
        job = session.submit(snet.map(partial(read_all, read)), [{}] * 1000, rate=8 * cores)
        for _ in zip(range(6 * cores), job, strict=False):
            pass
        return megabytes() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print(speeds(options.rounds), end="\n\n", flush=True)
    chips = [("host", 1), ("host", len(os.sched_getaffinity(0))), ("scc-island", 8)]
    rows = [(*chip, added_memory(*chip, True), added_memory(*chip, False)) for chip in chips]
    print(tabulate(rows, ["chip", "cores", "MB added by 200 MB, shared", "in a closure"], floatfmt=".0f"))


if __name__ == "__main__":
    main()
