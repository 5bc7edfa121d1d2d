"""Simulates a real net: its boxes run, and a virtual clock charges what they are said to cost."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable

from governor import Policy
from hwmodel import Chip
from lpel.io.sink import SinkLike
from lpel.io.source import Reader
from lpel.local.virtual import VirtualRun
from lpel.options import JobOptions
from lpel.report import Report
from lpel.submission import Submission
from lpel.wire import messages as m
from lpel.wire.sealed import Sealed
from lpel.worker import Worker
from snet import Net, Record
from snet.machine import Context
from snet.net import Step

# CPU seconds at the chip's top speed that a step takes for a record.
Cost = Callable[[Step, Record], float]


def rehearse(
    net: Net,
    source: Iterable[Record],
    sink: SinkLike | None,
    options: JobOptions,
    *,
    cost: Cost,
    chip: Chip,
    policy: Policy,
    until: float | None = None,
) -> Report:
    """The source must be finite. It is read whole before time starts."""
    submission = Submission(net, source, sink, options, travels=False)
    submit = submission.message(chip.cores)
    submit.program = Sealed(dataclasses.replace(submit.program.open(), live=False, epoch=0.0))
    reader, entry, output = Reader(iter(())), submission.plan.graph.entry, submission.sink
    records = [dict(record) for record in submission.source]
    arrivals = [submit.pace.due(index) if submit.pace else 0.0 for index in range(len(records))]
    cores = [_ChargedWorker(cost) for _ in range(chip.cores)]

    def pack(first: int, count: int) -> bytes:
        return reader.pack(records[first : first + count], entry)

    if output is None:
        return VirtualRun(chip, policy, cores, submit, arrivals, pack).run(until)
    output.open()
    try:
        report = VirtualRun(chip, policy, cores, submit, arrivals, pack, output.take).run(until)
    except BaseException:
        output.abort()
        raise
    output.close()
    return report


class _ChargedWorker(Worker):
    def __init__(self, cost: Cost) -> None:
        super().__init__(lambda: Context(clock=lambda: self._charged, charge=self._charge))
        self._cost = cost
        self._charged = 0.0

    def fire(self, fire: m.Fire) -> tuple[m.Result, m.Failed | None]:
        before = self._charged
        result, failed = super().fire(fire)
        result.cpu = self._charged - before
        return result, failed

    def _charge(self, step: Step, record: Record) -> None:
        self._charged += self._cost(step, record)
