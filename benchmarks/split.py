"""`target` on a box that takes groups: with its own split of the target, and with the best fixed one.

    python -m benchmarks.split

Part of a latency target goes to forming groups, and the rest to running them slowly. The runs are in virtual
time, and all energy is modelled.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tabulate import tabulate

import lpel
from benchmarks.groups import Case, Load, made_up
from governor import Decision, Observation, Target

SHARES = (0.2, 0.35, 0.5, 0.65, 0.8)
CASES = [
    ("scc-island", Case(0.100, 0.002, 64, 200, 0.5)),
    ("scc-island", Case(0.020, 0.020, 32, 120, 1.0)),
    ("scc-island", Case(0.300, 0.010, 64, 40, 2.0, is_uneven=True)),
    ("rk3588", Case(0.050, 0.001, 64, 100, 1.0)),
    ("rk3588", Case(0.005, 0.020, 16, 100, 0.5, is_uneven=True)),
    ("rk3588", Case(0.100, 0.010, 32, 100, 0.6)),
]


class FixedSplit(Target):
    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def decide(self, observation: Observation) -> Decision:
        decision = super().decide(observation)
        placements = {job: replace(each, group_share=self.share) for job, each in decision.placements.items()}
        return replace(decision, placements=placements)


def best_fixed(chip: str, case: Case, load: Load) -> tuple[float, dict[float, lpel.Report]]:
    """The share that meets the target on the least energy, or else comes nearest, and the run at each."""
    runs = {share: case.run(*load, governed=(chip, FixedSplit(share))) for share in SHARES}
    return min(runs, key=lambda share: (max(runs[share].latency_p99, case.target), runs[share].joules)), runs


def rows() -> Iterator[list[object]]:
    for chip, case in CASES:
        for is_bursty in (False, True):
            load = made_up(is_bursty=is_bursty, records=6000)
            ours, (share, runs) = case.run(*load, governed=(chip, Target())), best_fixed(chip, case, load)
            above = [
                f"{ours.joules / runs[each].joules - 1:+.1%} ({runs[each].latency_p99 / case.target:.2f})"
                for each in (share, 0.5)
            ]
            yield [
                chip,
                case,
                "bursty" if is_bursty else "steady",
                f"{ours.latency_p99 / case.target:.2f}",
                share,
                *above,
            ]


if __name__ == "__main__":
    heads = [
        "chip",
        "box and load",
        "arrivals",
        "p99 ÷ target",
        "best share",
        "above it (its p99)",
        "above a half",
    ]
    print(tabulate(rows(), heads, "github"))
