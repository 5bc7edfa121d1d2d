"""Runs one job on a local instance in virtual time."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from math import inf

from governor import Policy
from hwmodel import Chip
from lpel.client.pacer import Owed, Pacer
from lpel.deadline.sampling import plan_for_numbers
from lpel.report import Report
from lpel.runtime.local import Core, LocalInstance
from lpel.wire import messages as m

# Every record of a simulation is in memory.
MAX_RECORDS = 2_000_000


class VirtualRun:
    """Plays the client too. Record k is due at `arrivals[k]`, as the job's pace says, or else at once.

    `pack(first, count)` makes a batch's payload, and `take` gets results and dead letters. A job that wants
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
        take: Callable[[m.ToClient], object] | None = None,
        pacer: Pacer | None = None,
    ) -> None:
        self._instance = LocalInstance(chip, policy, 1.0, cores, self._receive)
        self._submit = submit
        self._arrivals = arrivals
        self._pack = pack
        self._take = take
        self._pacer = pacer or Pacer(submit, chip)
        self._samples = plan_for_numbers(submit, chip.cores, len(arrivals), pack) if submit.deadline else None
        self._outbox: deque[m.Message] = deque()
        self._owed = Owed()
        self._final: m.Reported | None = None
        self.costs: dict[int, float] = {}

    def run(self, until: float | None = None) -> Report:
        """With `until`, the report covers exactly that time: the job idles up to it, or is cut off there.

        Only the work that the end of the input sets off, such as a fold's output, comes on top.
        """
        instance, pacer, outbox, total = self._instance, self._pacer, self._outbox, len(self._arrivals)
        now, end = 0.0, inf if until is None else until
        instance.send(self._submit, now)
        is_open = True
        while self._final is None:
            if outbox:
                instance.send(outbox.popleft(), now)
            elif pacer.offered == total and is_open and until is None:
                is_open = False
                self._send_kept()
                outbox.append(m.End(self._submit.job))
            elif (event := instance.next_time) >= pacer.ready_at <= end and pacer.offered < total:
                now = pacer.ready_at if pacer.ready_at > now else now
                self._send_next(now, total)
            elif event > end:
                self._stop(pacer.offered, end)
                now, end = end, inf
            else:
                instance.advance(now := event)
        if self._final.error:
            raise self._final.error.open()
        report: Report = self._final.report.open()
        return report

    def _send_next(self, now: float, total: int) -> None:
        pacer, first = self._pacer, self._pacer.offered
        count, due = pacer.cut(now, 1 if self._submit.wants_costs else total - first, now)
        if self._samples:
            count = self._samples.batch_size(first, count, total)
            pacer.offered = first + count
            self._outbox += self._samples.announce()
        if pacer.has_room:
            payload = self._pack(first, count)
            pacer.admit(len(payload))
            self._instance.send(m.Batch(self._submit.job, count, payload, due), now)
        elif dropped := pacer.overflow(list(range(first, first + count)), due):
            self._outbox.append(m.Shed(self._submit.job, len(dropped)))

    def _send_kept(self) -> None:
        kept, due = self._pacer.take_kept()
        if kept:
            payload = self._pack(kept[0], len(kept))
            self._pacer.admit(len(payload))
            self._outbox.append(m.Batch(self._submit.job, len(kept), payload, due))

    def _stop(self, sent: int, at: float) -> None:
        scheduler, job = self._instance.conductor.scheduler, self._submit.job
        if scheduler.jobs[job].counts.finished == len(self._arrivals):
            self._instance.send(m.End(job), at)
            return
        # Leaving records undone must not improve a latency, so each counts with the age that it has reached.
        unsent = self._arrivals[sent : bisect_right(self._arrivals, at)] if self._submit.pace else []
        scheduler.write_off(job, unsent, at)
        self._instance.send(m.Cancel(job), at)

    def _receive(self, message: m.ToClient) -> m.Message | None:
        if type(message) is m.Deliver:
            if self._take:
                self._take(message)
            if count := self._owed.add(len(message.payload)):
                return m.Acknowledge(message.job, count)
        elif type(message) is m.DeadLetters:
            if self._take:
                self._take(message)
            return m.Acknowledge(message.job)
        elif type(message) is m.Credit:
            self._pacer.grant(message)
            if not self._pacer.blocks:
                self._send_kept()
        elif type(message) is m.SampleReadings and self._samples:
            self._outbox += self._samples.hear(message)
        elif type(message) is m.Costs:
            self.costs[message.first] = sum(message.seconds.values())
        elif type(message) is m.Reported:
            self._final = message
        return None
