"""Fits the `ema` governor to one job, as the paper proposes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, Unpack

import msgspec
from scipy.optimize import direct

from governor import Decision, Ema, Observation
from governor.fit import fit_alpha
from lpel.errors import OptionError
from lpel.report import Report
from lpel.simulation.comparison import common_span
from lpel.simulation.results import Comparison
from lpel.simulation.scenario import SimulationOptions, make_scenario
from snet import Net, Record

DEFAULT_RUNS = 40
_FEWEST_PERIODS = 20


@dataclass(frozen=True, repr=False)
class Tuning:
    """`governor` goes wherever a governor's name does. `comparison` has the reports "ema" and "tuned"."""

    governor: str
    parameters: dict[str, float]
    comparison: Comparison

    def to_json(self) -> str:
        comparison = msgspec.Raw(self.comparison.to_json())
        figures = {
            "format": 1,
            "governor": self.governor,
            "parameters": self.parameters,
            "comparison": comparison,
        }
        return msgspec.json.encode(figures).decode()

    def __str__(self) -> str:
        return f"{self.comparison}\n\n--governor {self.governor}"

    __repr__ = __str__


def tune(
    net: Net | None = None,
    source: Iterable[Record] | None = None,
    *,
    runs: int = DEFAULT_RUNS,
    **options: Unpack[SimulationOptions],
) -> Tuning:
    """The least energy found in about `runs` simulations, with p99 under `latency` or its untuned value.

    It fits the governor `ema`, and takes the options of `simulate` except for `deadline`.
    """
    if not (isinstance(runs, int) and runs >= 1):
        raise OptionError(f"runs must be a whole number of 1 or more, not {runs!r}")
    if options.get("deadline") is not None:
        raise OptionError(
            "tune fits ema to a stream. A job with a deadline has its own governor, which needs no tuning."
        )
    scenario = make_scenario(net, source, None, options)
    seconds, sampler = common_span(scenario), _Sampler()
    untuned = scenario.run(sampler, seconds)
    if len(sampler.overload) < _FEWEST_PERIODS:
        raise OptionError(
            f"tuning needs a job of {_FEWEST_PERIODS * sampler.period:g} s or more to learn from"
        )
    limit = scenario.latency or untuned.latency_p99
    alphas = {"overload_alpha": fit_alpha(sampler.overload), "waiting_alpha": fit_alpha(sampler.waiting)}
    most_joules = scenario.run("max", seconds).joules

    def cost(report: Report) -> float:
        # Any run that is in time beats every one that is not, and among those the less late is better.
        return report.joules / most_joules if report.latency_p99 <= limit else 1 + report.latency_p99 / limit

    best: tuple[Report, dict[str, float]] = (untuned, {})

    def attempt(point: Sequence[float]) -> float:
        nonlocal best
        # Thresholds for waiting cores matter most near zero, so they are searched by their square root.
        thresholds = {
            "overload_threshold": point[0],
            "waiting_threshold": point[1] ** 2 * scenario.chip.cores,
        }
        parameters = {name: float(f"{value:.3g}") for name, value in (alphas | thresholds).items()}
        report = scenario.run(Ema(**parameters), seconds)
        best = min(best, (report, parameters), key=lambda tried: cost(tried[0]))
        return cost(report)

    # DIRECT needs no gradient and no seed, and a simulation's energy is a staircase in the thresholds.
    direct(attempt, [(0, 0.6), (0, 1)], maxfun=runs)
    tuned, parameters = best
    notes = list(scenario.notes)
    if not parameters:
        notes.append("nothing that was tried does better than the defaults")
    if tuned.latency_p99 > limit:
        notes.append("nothing that was tried meets the target; the governor 'target' may")
    governor = ",".join([Ema.name, *(f"{name}={value:g}" for name, value in parameters.items())])
    reports = {Ema.name: untuned, "tuned": tuned}
    return Tuning(governor, parameters, Comparison(reports, seconds, scenario.latency, None, None, notes))


class _Sampler(Ema):
    """Keeps what the predictors are fed."""

    def __init__(self) -> None:
        super().__init__()
        self.overload: list[float] = []
        self.waiting: list[float] = []

    def __deepcopy__(self, memo: Any) -> Self:
        # An instance works on a copy of its policy, which would keep the samples to itself.
        return self

    def decide(self, observation: Observation) -> Decision:
        self.overload.append(observation.overload)
        self.waiting.append(observation.waiting_cores)
        return super().decide(observation)
