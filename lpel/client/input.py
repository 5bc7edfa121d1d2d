"""Finds out what a job's timed steps must know of its source."""

from __future__ import annotations

import contextlib
import math
from itertools import accumulate
from typing import TYPE_CHECKING

from lpel.errors import InputError
from lpel.io.source import Source, UnknownLength
from snet.engine.codegen import Entry, Place
from snet.model.errors import Error
from snet.model.patterns import Record
from snet.planner.plan import Plan
from snet.state.partitions import Input

if TYPE_CHECKING:
    from snet.state.timed import Timed

_RECORDS_TO_FIND_A_TIME = 1000
_HEAD_RECORDS = 48


def describe_input(plan: Plan, source: Source, *, is_paced: bool) -> Input:
    if timed := _timed_steps(plan):
        source.use_time(next(iter(timed.values())).time_of)
    disorder: dict[int, int] = {}
    if is_paced and not source.live:
        disorder = _disorder(source, {n: step for n, step in timed.items() if step.has_default_lateness})
    has_watermark = 1 in timed and 1 not in disorder and (is_paced or not timed[1].has_default_lateness)
    starts = _starts(plan, source, timed[1]) if has_watermark and not source.live else ()
    return Input(source.names, source.live, is_paced, tuple(disorder.items()), starts)


def _starts(plan: Plan, source: Source, step: Timed) -> tuple[float, ...]:
    """For `Rules.starts`. Without them, the files still to come would hold the watermark back to the last.

    The steps before `step` may make the times, so they are run on each file's head, if nothing can show that.
    """
    from snet.engine.machine import Context
    from snet.planner.purity import is_pure

    earlier = (node.step for n, node in enumerate(plan.graph.nodes) if n and not plan.stage_of.get(n))
    if not is_pure(step.time, *earlier):
        return ()
    machine, starts = plan.machine(0, Context(rejected=[])), []
    try:
        for head in source.heads(_HEAD_RECORDS):
            stack: list[Entry] = [(plan.graph.entry, (), iter(head or ()))]
            out, places = list[Record](), list[Place]()
            machine.run(stack, out, places)
            times = []
            for record, (node, _) in zip(out, places, strict=False):
                with contextlib.suppress(Exception):
                    times += [step.time_of(record)] if plan.stage_of.get(node) == 1 else []
            starts.append(min(times, default=math.inf if head is None else -math.inf))
    except (Error, InputError):  # The job itself will report what is wrong.
        return ()
    return tuple(accumulate(reversed(starts), min))[::-1]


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
