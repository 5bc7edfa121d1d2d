"""Finds out what a job's timed steps must know of its source."""

from __future__ import annotations

import contextlib
import math
from typing import TYPE_CHECKING

from lpel.errors import InputError
from lpel.io.source import Source, UnknownLength
from snet.planner.plan import Plan
from snet.state.partitions import Input

if TYPE_CHECKING:
    from snet.state.timed import Timed

_RECORDS_TO_FIND_A_TIME = 1000


def describe_input(plan: Plan, source: Source, *, is_paced: bool) -> Input:
    if timed := _timed_steps(plan):
        source.use_time(next(iter(timed.values())).time_of)
    disorder: dict[int, int] = {}
    if is_paced and not source.live:
        disorder = _disorder(source, {n: step for n, step in timed.items() if step.has_default_lateness})
    return Input(source.names, source.live, is_paced, tuple(disorder.items()))


def _timed_steps(plan: Plan) -> dict[int, Timed]:
    if not (operators := {n: stage.operator for n, stage in enumerate(plan.stages) if stage.operator}):
        return {}
    from snet.state.timed import Timed

    return {n: step for n, step in operators.items() if isinstance(step, Timed) and step.time}


def _disorder(source: Source, steps: dict[int, Timed]) -> dict[int, int]:
    """For each step that finds its times in the source's own records: how far one lags those before it."""
    highs: dict[int, float] = dict.fromkeys(steps, -math.inf)
    lags: dict[int, int] = {}
    with contextlib.suppress(UnknownLength, InputError):  # The job itself will report what is wrong.
        for count, record in enumerate(source if steps and source.extent().repeats else ()):
            for stage, step in steps.items():
                with contextlib.suppress(Exception):
                    time = step.time_of(record)
                    highs[stage] = max(highs[stage], time)
                    lags[stage] = max(lags.get(stage, 0), int(highs[stage]) - time)
            if not lags and count >= _RECORDS_TO_FIND_A_TIME:
                break
        return lags
    return {}
