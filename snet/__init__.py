"""What a stream program means: boxes, combinators, state, and the S-Net language."""

from typing import TYPE_CHECKING

from snet.boxes import box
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

if TYPE_CHECKING:
    from snet.lang.load import load
else:

    def __getattr__(name):
        # The parser takes longer to import than all the rest.
        if name == "load":
            from snet.lang.load import load

            return load
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
