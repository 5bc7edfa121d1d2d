"""What a stream program means: boxes, combinators, state, and the S-Net language."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from snet.boxes import box
    from snet.lang.load import load
    from snet.model.errors import BoxError, Error, MissingLabel, ProgramError, StateLimit, StorageError
    from snet.model.net import Net
    from snet.model.patterns import Record
    from snet.model.shared_data import Shared, shared
    from snet.state.aggregates import Aggregate, aggregate, collect, count, max, mean, min, sum
    from snet.state.asof import asof
    from snet.state.cell import sync
    from snet.state.dedupe import dedupe
    from snet.state.fold import fold
    from snet.state.join import join
    from snet.state.process import Timer, Timers, process
    from snet.state.ranking import first, last, top
    from snet.state.shapes import counted, session, sliding, tumbling
    from snet.state.silence import silence
    from snet.state.stateful import stateful
    from snet.state.statistics import distinct, quantile, std
    from snet.state.times import ARRIVAL
    from snet.state.window import window
    from snet.steps.explode import explode
    from snet.steps.finals import finals
    from snet.steps.functions import branch, flat_map, map, tee, where
    from snet.steps.lookup import lookup
    from snet.steps.select import select
    from snet.steps.to import to
else:

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names.split():
                globals()[name] = found = getattr(import_module(f"snet.{module}"), name)
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


# Each name is imported when it is first used, so that a program loads only the steps that it has.
_NAMES = {
    "boxes": "box",
    "lang.load": "load",
    "model.errors": "BoxError Error MissingLabel ProgramError StateLimit StorageError",
    "model.net": "Net",
    "model.patterns": "Record",
    "model.shared_data": "Shared shared",
    "state.aggregates": "Aggregate aggregate collect count max mean min sum",
    "state.asof": "asof",
    "state.cell": "sync",
    "state.dedupe": "dedupe",
    "state.fold": "fold",
    "state.join": "join",
    "state.process": "Timer Timers process",
    "state.ranking": "first last top",
    "state.shapes": "counted session sliding tumbling",
    "state.silence": "silence",
    "state.stateful": "stateful",
    "state.statistics": "distinct quantile std",
    "state.times": "ARRIVAL",
    "state.window": "window",
    "steps.explode": "explode",
    "steps.finals": "finals",
    "steps.functions": "branch flat_map map tee where",
    "steps.lookup": "lookup",
    "steps.select": "select",
    "steps.to": "to",
}

__all__ = [
    "ARRIVAL",
    "Aggregate",
    "BoxError",
    "Error",
    "MissingLabel",
    "Net",
    "ProgramError",
    "Record",
    "Shared",
    "StateLimit",
    "StorageError",
    "Timer",
    "Timers",
    "aggregate",
    "asof",
    "box",
    "branch",
    "collect",
    "count",
    "counted",
    "dedupe",
    "distinct",
    "explode",
    "finals",
    "first",
    "flat_map",
    "fold",
    "join",
    "last",
    "load",
    "lookup",
    "map",
    "max",
    "mean",
    "min",
    "process",
    "quantile",
    "select",
    "session",
    "shared",
    "silence",
    "sliding",
    "stateful",
    "std",
    "sum",
    "sync",
    "tee",
    "to",
    "top",
    "tumbling",
    "where",
    "window",
]
