"""Runs one job under the machine's own governor and under ours by turns, and judges the difference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Literal

import msgspec
from msgspec import Struct
from tabulate import tabulate

from governor import choose_policy
from hwmodel import ChipError, load_chip
from hwmodel.linux.cpus import allowed_cpus
from hwmodel.linux.discovery import find_policies
from hwmodel.linux.sensors import require_sensors
from hwmodel.linux.tree import system_root
from lpel.client.options import Options
from lpel.energy.site import prepared
from lpel.errors import OptionError
from lpel.report import Report, show_amount, show_seconds

_CONFIDENCE = 0.95
_FEWEST_ROUNDS = 3

Verdict = Literal["saves", "costs", "within noise"]


class Side(Struct):
    """One figure for each round."""

    governor: str
    joules: list[float]
    latency_p99: list[float]
    seconds: list[float]


class Trial(Struct, kw_only=True):
    format: Literal[1] = 1
    energy: Literal["measured"] = "measured"
    energy_source: str
    stock: Side
    ours: Side
    # As shares of the stock governor's energy: the mean, and half the width of its confidence interval.
    saving: float
    margin: float
    verdict: Verdict
    # Each run has shown its own as they arose, so the text leaves them out.
    warnings: list[str]

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    def __str__(self) -> str:
        headers = ["governor", "measured energy", "p99", "time"]
        rows = [
            [
                name,
                _spread(side.joules, lambda joules: f"{show_amount(joules)} J"),
                _spread(side.latency_p99, show_seconds),
                _spread(side.seconds, show_seconds),
            ]
            for name, side in (
                (f"stock ({self.stock.governor})", self.stock),
                (self.ours.governor, self.ours),
            )
        ]
        size = f"{abs(self.saving):.1%} ± {self.margin:.1%} at {_CONFIDENCE:.0%} confidence"
        conclusion = {
            "saves": f"{self.ours.governor} saves {size}",
            "costs": f"{self.ours.governor} costs more, by {size}",
            "within noise": f"no saving is shown: the difference, {size}, is within the noise",
        }
        lines = [
            f"mean ± standard deviation of {len(self.ours.joules)} runs each, by {self.energy_source}",
            "",
            tabulate(rows, headers, colalign=["left", "right", "right", "right"], disable_numparse=True),
            "",
            conclusion[self.verdict],
        ]
        return "\n".join(lines)


def run_trial(run: Callable[[Options], Report], options: Options, rounds: int) -> Trial:
    """`run` runs the job once. `options` are for our side; the stock side gets those that apply to it."""
    if rounds < _FEWEST_ROUNDS:
        raise OptionError(
            f"it takes {_FEWEST_ROUNDS} rounds or more to tell a saving from noise, not {rounds}"
        )
    root = system_root()
    require_sensors(root)
    # Whatever would fail our side should do so before the first run.
    with prepared(load_chip(options["chip"], cores=options["cores"]), control=True) as (chip, _):
        choose_policy(options["governor"], chip)
    governors = dict.fromkeys(policy.governor for policy in find_policies(root, allowed_cpus(root)))
    # A profile fixes the number of cores, even inline.
    cores = options["cores"] if options["chip"] == "host" else chip.cores
    stock: list[Report] = []
    ours: list[Report] = []
    sides: list[tuple[list[Report], Options]] = [
        (stock, {**options, "chip": "host", "governor": None, "cores": cores}),
        (ours, {**options, "control": True}),
    ]
    for _round in range(rounds):
        for reports, side in sides:
            reports.append(report := run(side))
            if report.energy != "measured":
                raise ChipError(f"a run could not be measured: {'; '.join(report.warnings)}")
        # A machine that is warming up must not favour the side that goes first.
        sides.reverse()
    return judge(", ".join(governors), stock, ours)


def judge(stock_governor: str, stock: Sequence[Report], ours: Sequence[Report]) -> Trial:
    """Student's interval for the difference within each round, in which slow drift cancels."""
    from scipy import stats

    base = fmean(report.joules for report in stock)
    savings = [(theirs.joules - own.joules) / base for theirs, own in zip(stock, ours, strict=True)]
    saving = fmean(savings)
    margin = float(stats.t.ppf((1 + _CONFIDENCE) / 2, len(savings) - 1) * stats.sem(savings))
    sides = (("stock", stock), (ours[0].governor, ours))
    warnings = [f"{name}: {text}" for name, runs in sides for report in runs for text in report.warnings]
    return Trial(
        energy_source=ours[0].energy_source,
        stock=_side(stock_governor, stock),
        ours=_side(ours[0].governor, ours),
        saving=saving,
        margin=margin,
        verdict="saves" if saving > margin else "costs" if saving < -margin else "within noise",
        warnings=list(dict.fromkeys(warnings)),
    )


def _side(governor: str, reports: Sequence[Report]) -> Side:
    return Side(
        governor,
        [report.joules for report in reports],
        [report.latency_p99 for report in reports],
        [report.seconds for report in reports],
    )


def _spread(values: list[float], show: Callable[[float], str]) -> str:
    return f"{show(fmean(values))} ± {show(stdev(values))}"
