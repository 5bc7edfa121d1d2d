"""Simulates a real net: its boxes run, and a virtual clock charges what they are said to cost."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from governor import Max, Policy
from hwmodel import Chip
from lpel.client.options import JobOptions
from lpel.client.outputs import Outputs
from lpel.client.submission import Submission
from lpel.errors import InputError
from lpel.io.given import as_source
from lpel.io.routing import Sinks
from lpel.io.source import Extent, Reader, Source
from lpel.pace import Pace
from lpel.report import Report
from lpel.simulation.virtual import MAX_RECORDS, VirtualClient, run_virtually
from lpel.wire import messages as m
from lpel.wire.shared_buffer import Payload
from lpel.worker.worker import Worker
from snet import Net, Record
from snet.engine.machine import Context
from snet.model.net import Step

# CPU seconds at the chip's top speed that a step takes for a record.
Cost = Callable[[Step, Record], float]


class Rehearsal:
    """The source must be finite. It is read whole, once, before time starts."""

    def __init__(
        self, net: Net, source: Iterable[Record], sink: Sinks | None, options: JobOptions, cost: Cost
    ) -> None:
        recorded = _Recorded(as_source(source))
        self._submission = Submission(net, recorded, sink, options, travels=False)
        self._cost = cost
        self._records = recorded.records
        hints = self._submission.hints
        self._hints = list(map(hints.of_record, self._records)) if hints else None
        self._pace = pace = self._submission.settings.pace
        self.arrivals = [pace.due(index) if pace else 0.0 for index in range(len(self._records))]

    def play_faster(self, factor: float) -> None:
        self.arrivals = [time / factor for time in self.arrivals]

    def run(self, chip: Chip, policy: Policy, until: float | None = None) -> Report:
        submit, outputs = self._submit(chip), self._submission.outputs
        submit.pace = self._pace and Pace.of_arrivals(self.arrivals)
        outputs.open()
        try:
            report = self._run(chip, policy, self._client(chip, submit, self.arrivals, outputs), until)
            outputs.close()
        finally:
            outputs.abandon()
        return report

    def costs(self, chip: Chip) -> list[float]:
        """What each record costs in all, found by running the net once more with one record to a batch."""
        submit = self._submit(chip)
        submit.pace, submit.deadline, submit.wants_costs = None, None, True
        client = self._client(chip, submit, [0.0] * len(self._records))
        self._run(chip, Max(), client)
        return [cost for _, cost in sorted(client.costs.items())]

    def _submit(self, chip: Chip) -> m.Submit:
        submit = self._submission.message(chip.cores)
        submit.epoch = 0.0
        return submit

    def _run(self, chip: Chip, policy: Policy, client: VirtualClient, until: float | None = None) -> Report:
        cores = [_ChargedWorker(self._cost) for _ in range(chip.cores)]
        return run_virtually(chip, policy, cores, [client], until)[0]

    def _client(
        self, chip: Chip, submit: m.Submit, arrivals: list[float], outputs: Outputs | None = None
    ) -> VirtualClient:
        reader, entry = Reader(iter(())), self._submission.plan.graph.entry

        def pack(first: int, count: int) -> Payload:
            return reader.pack(self._records[first : first + count], entry)

        pacer = self._submission.pacer(submit)
        take = outputs.take if outputs else None
        return VirtualClient(chip, submit, arrivals, pack, take, pacer, self._hints)


class _Recorded(Source):
    live = False

    def __init__(self, source: Source) -> None:
        self.names = source.names
        self.records: list[Record] = []
        with contextlib.closing(Reader(iter(source))) as reader:
            reader.draw([None] * (MAX_RECORDS + 1), self.records)
        if not 0 < len(self.records) <= MAX_RECORDS:
            raise InputError(f"a simulation needs a source that ends, with 1 to {MAX_RECORDS:,} records")

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)

    def extent(self) -> Extent:
        return Extent(len(self.records), repeats=True)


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
