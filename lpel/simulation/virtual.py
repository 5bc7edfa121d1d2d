"""Runs one job on a local instance in virtual time."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from math import inf

from governor import Policy
from hwmodel import Chip
from lpel.deadline.sampling_plan import SamplingPlan
from lpel.deadline.survey import Survey, survey
from lpel.io.source import Glance
from lpel.pace import due_samples
from lpel.report import Report
from lpel.runtime.local import Core, LocalInstance
from lpel.wire import messages as m

# Every record of a simulation is in memory.
MAX_RECORDS = 2_000_000


class VirtualRun:
    """Plays the client too. Record k is due at `arrivals[k]`; with no pace, when there is room for it.

    `pack(first, count)` makes a batch's payload, and `take` gets each payload of output. A job that wants
    its costs is sent one record at a time, and `costs` then has each record's by its index.
    """

    def __init__(
        self,
        chip: Chip,
        policy: Policy,
        cores: Sequence[Core],
        submit: m.Submit,
        arrivals: Sequence[float],
        pack: Callable[[int, int], bytes],
        take: Callable[[bytes], None] | None = None,
    ) -> None:
        self._instance = LocalInstance(chip, policy, 1.0, cores, self._receive)
        self._submit = submit
        self._arrivals = arrivals
        self._pack = pack
        self._take = take
        self._credit = m.Credit(submit.job, 0, 0, 1, 0.0)
        self._itinerary = SamplingPlan(submit, chip.cores) if submit.deadline else None
        if self._itinerary:
            self._itinerary.note_survey(survey_numbers(len(arrivals), pack))
        self._samples: deque[m.Message] = deque()
        self._owed = 0
        self._final: m.Reported | None = None
        self.costs: dict[int, float] = {}

    def run(self, until: float | None = None) -> Report:
        """With `until`, the report covers exactly that time: the job idles up to it, or is cut off there.

        Only the work that the end of the input sets off, such as a fold's output, comes on top.
        """
        instance, job, arrivals, pack = self._instance, self._submit.job, self._arrivals, self._pack
        is_paced, total = self._submit.pace is not None, len(arrivals)
        sent = batches = size = 0
        now, end = 0.0, inf if until is None else until
        instance.send(self._submit, now)
        is_open = True
        while self._final is None:
            while self._samples:
                instance.send(self._samples.popleft(), now)
            credit, event = self._credit, instance.next_time
            if sent == total:
                if is_open and until is None:
                    is_open = False
                    instance.send(m.End(job), now)
                    continue
            elif batches < credit.batches and size < credit.bytes and end >= arrivals[sent] <= event:
                due = arrivals[sent]
                now = due if due > now else now
                count = (
                    1
                    if credit.batch_size == 1 or self._submit.wants_costs
                    else min(bisect_right(arrivals, now) - sent, credit.batch_size)
                )
                if self._itinerary:
                    count = self._itinerary.batch_size(sent, count, total)
                    self._samples += self._itinerary.announce()
                dues = (
                    [now]
                    if not is_paced
                    else [due]
                    if count == 1
                    else due_samples(arrivals.__getitem__, sent, count)
                )
                payload = pack(sent, count)
                sent, batches, size = sent + count, batches + 1, size + len(payload)
                instance.send(m.Batch(job, count, payload, dues), now)
                continue
            if event > end:
                self._stop(sent, end)
                end = inf
                continue
            now = event
            instance.advance(now)
        if self._final.error:
            raise self._final.error.open()
        report: Report = self._final.report.open()
        return report

    def _stop(self, sent: int, at: float) -> None:
        flow = self._instance.conductor.scheduler.flows[self._submit.job]
        if flow.finished == len(self._arrivals):
            self._instance.send(m.End(flow.job), at)
            return
        # Leaving records undone must not improve a latency, so each counts with the age that it has reached.
        unsent = self._arrivals[sent : bisect_right(self._arrivals, at)] if self._submit.pace else []
        for due in unsent:
            flow.latencies.add(at - due, 1)
        for origin in dict.fromkeys(frame.origin for frame in flow.frames):
            for due in origin.due:
                flow.latencies.add(at - due, origin.count / len(origin.due))
        flow.records_in += len(unsent)
        self._instance.send(m.Cancel(flow.job), at)

    def _receive(self, message: m.ToClient) -> m.Message | None:
        if type(message) is m.Deliver:
            if self._take:
                self._take(message.payload)
            self._owed += 1
            if self._owed == m.OWED_DELIVERIES or len(message.payload) > m.OWED_BYTES // m.OWED_DELIVERIES:
                owed, self._owed = self._owed, 0
                return m.Acknowledge(message.job, owed)
        elif type(message) is m.Credit:
            self._credit = message
        elif type(message) is m.SampleReadings and self._itinerary:
            self._samples += self._itinerary.hear(message)
        elif type(message) is m.Costs:
            self.costs[message.first] = sum(message.seconds.values())
        elif type(message) is m.Reported:
            self._final = message
        return None


def survey_numbers(total: int, pack: Callable[[int, int], bytes]) -> Survey:
    """Of records that are known by their numbers."""
    position = 0

    def glance(wanted: int) -> Glance:
        nonlocal position
        seen = range(position, min(position + wanted, total))
        position = seen.stop
        return Glance(len(seen), lambda count: list(seen[-count:]))

    return survey(glance, lambda numbers: pack(numbers[0], len(numbers)), total)
