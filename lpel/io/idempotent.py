"""Lets a user's sink work with checkpoints although it cannot take anything back."""

from __future__ import annotations

from lpel.errors import OutputError
from lpel.io.sink import FunctionSink, Sink, SinkLike, as_sink
from snet import Record


class _IdempotentFunction(FunctionSink):
    idempotent = True

    def __call__(self, record: Record) -> object:
        return self.function(record)


def idempotent(sink: SinkLike) -> Sink:
    """Say that writing a record again does no harm, as with an upsert, so that `sink` works with checkpoints.

    A job that resumes writes again what came after its last checkpoint, in the same order. Use it as a
    decorator on a function of one record, or call it on a function or an `lpel.Sink`. In a subclass of
    `lpel.Sink`, set ``idempotent = True``. If such a sink holds records back, its `flush` must write them.
    """
    if isinstance(sink, type):
        raise OutputError(f"lpel.idempotent takes no class. Set idempotent = True inside {sink.__name__}.")
    if isinstance(made := as_sink(sink), FunctionSink):
        return _IdempotentFunction(made.function)
    if type(made).__module__.startswith("lpel."):
        raise OutputError("lpel.idempotent is for your own sinks. Those of lpel.write know how to resume.")
    made.idempotent = True
    return made
