"""A job as its cores get it."""

from __future__ import annotations

import inspect
import math
import os
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, field

from lpel.errors import PicklingError
from lpel.wire.logs import LogSettings
from lpel.wire.messages import StageShape
from lpel.wire.payloads import why_unpicklable
from lpel.wire.pickled import Pickled
from snet import Net, Record
from snet.model.net import Step
from snet.model.shared_data import Values, current_values
from snet.planner.plan import Plan
from snet.state.partitions import Input

if TYPE_CHECKING:
    from lpel.wire.modules.importer import Modules

Encoder = Callable[[list[Record]], bytes]

_SMALL_TOTALS = ("count", "sum", "mean", "min", "max", "std")


def module_paths() -> list[str]:
    return [os.path.abspath(path) for path in sys.path]


class Program(Struct):
    # Pickled apart, because a core must know where the user's modules are before it can open this.
    net: Pickled
    lanes: int
    fuse: bool = True
    # Turns output into the sink's bytes, so that the client has only to write them.
    encoder: Encoder | None = None
    # Whether the net uses `snet.to`, so that its results are counted by sink.
    names_sinks: bool = False
    # As in `Submit`.
    keeps_output: bool = False
    # Gives the little that the client hears of output that is kept.
    summariser: Callable[[Any], bytes] | None = None
    input: Input = field(default_factory=Input)
    # Whether a record that fails goes to a dead-letter sink.
    sets_aside: bool = False
    # Whether state is ever saved, and how often for checkpoints.
    saves: bool = True
    checkpoint_seconds: float | None = None
    # Bytes of memory for each lane: beyond which state goes to disk, and at which the job fails.
    lane_memory: float = math.inf
    lane_memory_limit: float = math.inf
    run: str = field(default_factory=lambda: os.urandom(32).hex())
    directory: str = field(default_factory=os.getcwd)
    module_paths: list[str] = field(default_factory=module_paths)
    # For cores that may not see the user's files, or that have run other versions of them.
    modules: Modules | None = None
    shared: Values = field(default_factory=current_values)
    # How often its random generators have gone to cores before, in the state that they have now.
    times_sent: int = 0
    logs: LogSettings = field(default_factory=LogSettings.here)

    @property
    def trims(self) -> bool:
        """Whether records may lose the labels that no later step needs, with no way to get them back.

        A dead letter has the whole record, and a checkpoint may be resumed by a program that needs more.
        """
        return not self.sets_aside and self.checkpoint_seconds is None


def stage_shapes(plan: Plan) -> list[StageShape]:
    return [
        StageShape(
            plan.name(index),
            stage.operator is not None,
            tuple(sorted(plan.successors(index))),
            not stage.nodes,
            getattr(stage.operator, "rules", None),
            allotment=stage.allotment,
            takes_turns=getattr(stage.operator, "most_lanes", 0),
            holds_back=_held_back(stage.operator),
        )
        for index, stage in enumerate(plan.stages)
    ]


def _held_back(operator: object) -> Literal["totals", "values"] | None:
    rules, aggregates = getattr(operator, "rules", None), getattr(operator, "aggregates", None)
    if rules and rules.lateness is not None:
        return None
    if aggregates is None:
        return "values" if getattr(operator, "holds_results", False) else None
    return "totals" if all(each.kind in _SMALL_TOTALS for each in aggregates.named.values()) else "values"


def pickled_net(net: Net) -> Pickled:
    try:
        return Pickled(data=Pickled(net).pickled())
    except Exception as error:
        step = next((step for step in steps_of(net) if why_unpicklable(step)), None)
        raise PicklingError(
            f"{step.title if step else 'the program'} cannot be sent to the cores, because {_capture(step)} "
            f"cannot be pickled ({error}). Make such things in the __init__ of a class box, which runs on "
            "each core."
        ) from None


def steps_of(net: Net) -> Iterator[Step]:
    if isinstance(net, Step):
        yield net
    for part in net.parts:
        yield from steps_of(part)


def _capture(step: Step | None) -> str:
    for function in filter(inspect.isfunction, vars(step).values() if step else ()):
        captured = inspect.getclosurevars(function)
        for name, value in {**captured.globals, **captured.nonlocals}.items():
            if why_unpicklable(value):
                return f"{name!r}, which it uses,"
    return "something that it uses"
