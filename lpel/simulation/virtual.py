"""Runs jobs on a local instance in virtual time."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from math import inf
from operator import attrgetter

from governor import Policy
from hwmodel import Chip
from lpel.client.pacer import Owed, Pacer
from lpel.deadline.sampling import plan_for_numbers
from lpel.report import Report
from lpel.runtime.local import Core, LocalInstance
from lpel.scheduler import Scheduler
from lpel.wire import messages as m

# Every record of a simulation is in memory.
MAX_RECORDS = 2_000_000

_READY_AT = attrgetter("ready_at")


def run_virtually(
    chip: Chip,
    policy: Policy,
    cores: Sequence[Core],
    clients: Sequence[VirtualClient],
    until: float | None = None,
) -> list[Report]:
    """With `until`, the reports cover exactly that time: a job idles up to it, or is cut off there.

    Only the work that the end of the input sets off, such as a fold's output, comes on top.
    """
    by_job = {client.submit.job: client for client in clients}
    instance = LocalInstance(chip, policy, 1.0, cores, lambda message: by_job[message.job].receive(message))
    outbox: deque[m.Message] = deque()
    reported: dict[int, m.Reported] = {}
    for client in clients:
        client.begin(outbox, reported, ends_itself=until is None)
    now, end, client = 0.0, inf if until is None else until, clients[0]
    jobs, send = len(clients), instance.send
    while len(reported) < jobs:
        if outbox:
            send(outbox.popleft(), now)
            continue
        if jobs > 1:
            client = min(clients, key=_READY_AT)
        event, ready_at = instance.next_time, client.ready_at
        if event >= ready_at <= end and ready_at < inf:
            now = ready_at if ready_at > now else now
            client.send_next(now)
        elif event > end:
            for each in clients:
                each.stop(instance.conductor.scheduler, end)
            now, end = end, inf
        else:
            instance.advance(now := event)
    for final in reported.values():
        if final.error:
            raise final.error.open()
    return [reported[job].report.open() for job in by_job]


class VirtualClient:
    """Record k is due at `arrivals[k]`, as the job's pace says, or else at once.

    `pack(first, count)` makes a batch's payload, and `take` gets results and dead letters. A job that wants
    its costs is sent one record at a time, and `costs` then has each record's by its index.
    """

    def __init__(
        self,
        chip: Chip,
        submit: m.Submit,
        arrivals: Sequence[float],
        pack: Callable[[int, int], bytes],
        take: Callable[[m.ToClient], object] | None = None,
        pacer: Pacer | None = None,
        hints: Sequence[float] | None = None,
    ) -> None:
        self.submit = submit
        # When to call `send_next`.
        self.ready_at = inf
        self.costs: dict[int, float] = {}
        self._arrivals = arrivals
        self._pack = pack
        self._take = take
        self._pacer = pacer or Pacer(submit)
        self._hints = hints
        self._samples = plan_for_numbers(submit, chip.cores, len(arrivals), pack) if submit.deadline else None
        self._owed = Owed()
        self._has_more = True

    def begin(self, outbox: deque[m.Message], reported: dict[int, m.Reported], *, ends_itself: bool) -> None:
        """What it sends goes into `outbox`, and its final report into `reported`."""
        self._outbox, self._reported, self._ends_itself = outbox, reported, ends_itself
        outbox.append(self.submit)

    def send_next(self, now: float) -> None:
        pacer, first, total = self._pacer, self._pacer.offered, len(self._arrivals)
        count, due = pacer.cut(now, 1 if self.submit.wants_costs else total - first, now)
        if self._samples:
            count = self._samples.batch_size(first, count, total)
            pacer.offered = first + count
        if pacer.has_room:
            self._send_batch(first, count, due)
        elif dropped := pacer.overflow(list(range(first, first + count)), due):
            self._outbox.append(m.Shed(self.submit.job, len(dropped)))
        if self._samples:
            self._outbox += self._samples.announce()
        self.ready_at = pacer.ready_at
        if pacer.offered == total:
            self._has_more, self.ready_at = False, inf
            if self._ends_itself:
                self._send_kept()
                self._outbox.append(m.End(self.submit.job))

    def stop(self, scheduler: Scheduler, at: float) -> None:
        job = self.submit.job
        self._has_more, self.ready_at = False, inf
        if job in self._reported:
            return
        if scheduler.jobs[job].counts.finished == len(self._arrivals):
            self._outbox.append(m.End(job))
            return
        # Leaving records undone must not improve a latency, so each counts with the age that it has reached.
        due = bisect_right(self._arrivals, at) if self.submit.pace else 0
        scheduler.write_off(job, self._arrivals[self._pacer.offered : due], at)
        self._outbox.append(m.Cancel(job))

    def receive(self, message: m.ToClient) -> m.Message | None:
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
            if self._has_more:
                self.ready_at = self._pacer.ready_at
        elif type(message) is m.SampleReadings and self._samples:
            self._outbox += self._samples.hear(message)
        elif type(message) is m.Costs:
            self.costs[message.first] = sum(message.seconds.values())
        elif type(message) is m.Reported:
            self._reported[message.job] = message
        return None

    def _send_kept(self) -> None:
        kept, due = self._pacer.take_kept()
        if kept:
            self._send_batch(kept[0], len(kept), due)

    def _send_batch(self, first: int, count: int, due: list[float]) -> None:
        payload = self._pack(first, count)
        self._pacer.admit(len(payload))
        batch = m.Batch(self.submit.job, count, payload, due)
        if self._hints:
            batch.hint = sum(self._hints[first : first + count])
        self._outbox.append(batch)
