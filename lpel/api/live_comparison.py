"""Runs one job in two ways by turns, and judges the difference."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from statistics import fmean
from typing import Any, Literal

import msgspec
from msgspec import Struct

from governor import choose_policy
from hwmodel import ChipError, load_chip
from hwmodel.linux.cpus import allowed_cpus
from hwmodel.linux.discovery import find_policies
from hwmodel.linux.sensors import require_sensors
from hwmodel.linux.tree import system_root
from lpel.api.discard import Discard
from lpel.api.launch import launch
from lpel.api.measured_runs import COSTS, Measured, Side, measure, show_table
from lpel.client.options import LaunchOptions, Options, job_settings
from lpel.energy.site import prepared
from lpel.errors import OptionError
from lpel.report import Report, show_seconds
from snet import Net, Record

_CONFIDENCE = 0.95
_FEWEST_ROUNDS = 3

Verdict = Literal["saves", "costs", "within noise"]
Way = tuple[Side, Options]


class Saving(Struct):
    # As shares of the stock side's figure: the mean, and half the width of its confidence interval.
    saving: float
    margin: float
    verdict: Verdict


class Trial(Struct, kw_only=True):
    format: Literal[1] = 1
    # None on a machine without sensors.
    energy: Literal["measured"] | None
    energy_source: str
    stock: Side
    ours: Side
    # By the name of a side's field. The next three repeat the first of them.
    savings: dict[str, Saving]
    saving: float
    margin: float
    verdict: Verdict
    # Each run has shown its own as they arose, so the text leaves them out.
    warnings: list[str]

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @property
    def method(self) -> str:
        energy = f"Energy is by {self.energy_source}." if self.energy else "No sensor measured energy."
        return f"Mean ± standard deviation of {len(self.ours.seconds)} runs each, for all processes. {energy}"

    @property
    def conclusions(self) -> list[str]:
        lines = []
        for name, each in self.savings.items():
            size = f"{abs(each.saving):.1%} ± {each.margin:.1%} at {_CONFIDENCE:.0%} confidence"
            conclusion = {
                "saves": f"{self.ours.name} saves {size}",
                "costs": f"{self.ours.name} costs more, by {size}",
                "within noise": f"no saving is shown: the difference, {size}, is within the noise",
            }
            lines.append(f"{COSTS[name].title}: {conclusion[each.verdict]}")
        return lines

    def __str__(self) -> str:
        return "\n".join([self.method, "", show_table([self.stock, self.ours]), "", *self.conclusions])


def without_and_with_target(options: Options) -> tuple[Way, Way]:
    settings = job_settings(_split(options)[1])
    assert settings.latency
    if not settings.pace:
        raise OptionError(
            "a file that is read at full speed leaves no slack for a target to spend. "
            "Give the --rate or the --trace at which its records would arrive."
        )
    targeted = Side(f"a target of {show_seconds(settings.latency)}")
    return (Side("no target"), {**options, "latency": None}), (targeted, options)


def under_both_governors(options: Options) -> tuple[Way, Way]:
    """`options` are for our side. The stock side gets those that apply to it."""
    root = system_root()
    require_sensors(root)
    # Whatever would fail our side should do so before the first run.
    with prepared(load_chip(options["chip"], cores=options["cores"]), control=True) as (chip, _):
        ours = choose_policy(options["governor"], chip).name
    stock = ", ".join(dict.fromkeys(policy.governor for policy in find_policies(root, allowed_cpus(root))))
    # A profile fixes the number of cores, even inline.
    cores = options["cores"] if options["chip"] == "host" else chip.cores
    return (
        (Side(f"stock ({stock})", stock), {**options, "chip": "host", "governor": None, "cores": cores}),
        (Side(ours, ours), {**options, "control": True}),
    )


def run_trial(
    net: Net,
    source: Callable[[], Iterable[Record]],
    ways: Callable[[], tuple[Way, Way]],
    rounds: int,
    tell: Callable[[Side, Measured[Report]], None],
) -> Trial:
    """`ways` gives the stock side and ours. `tell` hears of each run."""
    if rounds < _FEWEST_ROUNDS:
        raise OptionError(
            f"it takes {_FEWEST_ROUNDS} rounds or more to tell a saving from noise, not {rounds}"
        )
    (stock, _), (ours, own_options) = turns = list(ways())
    warnings: dict[str, None] = {}
    for _round in range(rounds):
        for side, options in turns:
            measured = _run(net, source(), options)
            report = measured.result
            if own_options.get("control") and report.energy != "measured":
                raise ChipError(f"a run could not be measured: {'; '.join(report.warnings)}")
            side.add_job(measured)
            warnings |= dict.fromkeys(f"{side.name}: {text}" for text in report.warnings)
            tell(side, measured)
        # A machine that is warming up must not favour the side that goes first.
        turns.reverse()
    return judge(stock, ours, report.energy_source, list(warnings))


def judge(stock: Side, ours: Side, energy_source: str, warnings: list[str]) -> Trial:
    savings = {
        name: _saving(stock.figures(name), ours.figures(name))
        for name in COSTS
        if any(stock.figures(name)) and ours.figures(name)
    }
    first = next(iter(savings.values()))
    return Trial(
        energy="measured" if "joules" in savings else None,
        energy_source=energy_source if "joules" in savings else "",
        stock=stock,
        ours=ours,
        savings=savings,
        saving=first.saving,
        margin=first.margin,
        verdict=first.verdict,
        warnings=warnings,
    )


def _saving(stock: list[float], ours: list[float]) -> Saving:
    """Student's interval for the difference within each round, in which slow drift cancels."""
    from scipy import stats

    savings = [(theirs - own) / fmean(stock) for theirs, own in zip(stock, ours, strict=True)]
    saving = fmean(savings)
    margin = float(stats.t.ppf((1 + _CONFIDENCE) / 2, len(savings) - 1) * stats.sem(savings))
    return Saving(
        saving, margin, "saves" if saving > margin else "costs" if saving < -margin else "within noise"
    )


def _run(net: Net, source: Iterable[Record], options: Options) -> Measured[Report]:
    launching, submitting = _split(options)
    with launch(**launching) as session:
        return measure(lambda: session.submit(net, source, Discard(), **submitting).wait())


def _split(options: Options) -> tuple[Any, Any]:
    """Those of an instance, and those of a job."""
    launching = {name: value for name, value in options.items() if name in LaunchOptions.__annotations__}
    return launching, {name: value for name, value in options.items() if name not in launching}
