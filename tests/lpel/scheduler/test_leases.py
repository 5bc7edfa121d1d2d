"""The real tenant, scheduler and workers, with the order of their messages left to a seed."""

import os
import random
from collections import Counter
from types import SimpleNamespace

import pytest

import snet
from hwmodel import load_chip
from lpel.client.lease import Tenant
from lpel.client.submission import Submission
from lpel.conductor.conductor import Conductor
from lpel.io.source import Reader
from lpel.scheduler import Scheduler
from lpel.wire import messages as m
from lpel.wire.payloads import unpack
from lpel.wire.pickled import Pickled
from lpel.worker.leased import LeasedWorker, answer_to

SEEDS = int(os.environ.get("LPEL_SEEDS", "25"))
RECORDS = 150


def is_bad(n):
    return n % 37 == 36


def expected(records):
    return [{"n": n} for n in range(records) if not is_bad(n) for _ in range(n % 3)]


class World:
    """Each of its queues keeps its own order. Mostly a record is finished before the next one comes."""

    def __init__(self, rng, monkeypatch, *, death_rate):
        for module in ("lpel.client.lease", "lpel.worker.leased"):
            monkeypatch.setattr(f"{module}.time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr("lpel.client.lease._PATIENCE_SECONDS", 0.0)
        self.rng, self.death_rate = rng, death_rate
        self.calls, self.seen = Counter(), Counter()

        def step(n):
            self.calls[n] += 1
            if is_bad(n):
                raise ValueError
            yield from [{"n": n}] * (n % 3)

        self.submission = Submission(
            snet.box(step, instances=rng.choice([None, 1, 2])),
            iter(()),
            None,
            {"errors": print},
            travels=False,
        )
        self.submit = self.submission.message(2)
        self.submit.checkpoint_seconds = rng.choice([None, 0.2])
        self.now = 0.0
        self.scheduler = Scheduler(2)
        self.scheduler.is_governed = False
        self.workers = {core: LeasedWorker() for core in range(2)}
        self.queues = {name: [] for name in ["client", "link", "results", "leased", 0, 1, (0,), (1,)]}
        self.tenant = Tenant(self.submit.job, SimpleNamespace(is_remote=False, send=self.send))
        self.outputs, self.report, self.sent, self.batches, self.credit = [], None, 0, 0, 0

    def send(self, message):
        self.queues["leased" if type(message) is m.Fire else "client"].append(message)

    def run(self):
        self.send(self.submit)
        while not self.report:
            self.now += self.rng.expovariate(1000 if self.rng.random() < 0.998 else 1)
            if self.now >= self.scheduler.next_alarm:
                self.schedule(m.Wake())
            waiting = [name for name, queue in self.queues.items() if queue]
            if (not waiting or self.rng.random() < 0.01) and self.batches < self.credit:
                self.feed()
            elif self.rng.random() < 0.003:
                self.tenant.give_back()
            elif self.rng.random() < self.death_rate and self.seen[m.CoreLost] < 3:
                self.kill(self.rng.choice(list(self.workers)))
            else:
                assert waiting, "the job is stuck"
                self.handle(name := self.rng.choice(waiting), self.queues[name].pop(0))
        for worker in self.workers.values():
            worker.close()
        return self

    def feed(self):
        if self.sent == RECORDS:
            self.tenant.close()
            self.send(m.End(self.submit.job))
            self.credit = -1000
            return
        payload = Reader(iter(())).pack([{"n": self.sent}], self.submission.plan.graph.entry)
        self.sent += 1
        if not self.tenant.carry(batch := m.Batch(self.submit.job, 1, payload, [self.now])):
            self.batches += 1
            self.send(batch)

    def kill(self, core):
        if m.CoreLost not in map(type, self.queues[core,]):
            self.workers[core].close()
            self.workers[core] = LeasedWorker()
            self.queues[core].clear()
            self.queues["leased"] = [fire for fire in self.queues["leased"] if fire.core != core]
            self.queues[core,] += [m.CoreLost(core)]

    def handle(self, queue, message):
        self.seen[type(message)] += 1
        if queue == "leased":
            result, _ = self.workers[message.core].fire(message)
            result.cpu = result.slept = 0.0
            self.queues["results"].append(answer_to(message, result))
        elif queue in (0, 1):
            self.work(message)
        elif queue == "link":
            self.hear(message)
        elif queue == "results":
            self.take(message)
        else:
            self.schedule(message)
            if type(message) is m.CoreLost:
                self.queues[message.core].clear()
                self.schedule(m.CoreJoined(message.core))

    def schedule(self, event):
        for instruction in self.scheduler.step(event, self.now):
            self.queues[instruction.core if isinstance(instruction, m.ToCore) else "link"].append(instruction)
        self.scheduler.check_invariants()

    def work(self, message):
        worker, replies = self.workers[message.core], self.queues[message.core,]
        if m.CoreLost in map(type, replies):
            return
        if type(message) is m.Fire:
            self.seen["taken over"] += bool(message.number)
            replies.append(result := worker.fire(message)[0])
            result.cpu = result.slept = 0.0
        else:
            replies.append(worker.load(message) if type(message) is m.Load else worker.drop(message))

    def hear(self, message):
        match message:
            case m.Credit() if self.credit >= 0:
                self.credit = message.batches
            case m.Recall():
                self.tenant.give_back()
            case m.Lease():
                self.tenant.hear(message)
        self.queues["results"].append(message)

    def take(self, message):
        match message:
            case m.Lease():
                self.tenant.accept(message)
            case m.Answer() if (delivery := self.tenant.take(message)) and delivery.count:
                self.outputs += unpack(delivery.payload)
            case m.Deliver() | m.DeadLetters():
                self.outputs += unpack(message.payload) if type(message) is m.Deliver else []
                self.send(m.Acknowledge(message.job))
            case m.Checkpoint(snapshot=snapshot):
                assert self.outputs == expected(snapshot.position)
                self.send(m.Acknowledge(message.job))
            case m.Accounted():
                assert message.error is None
                self.report = message.report.open()


@pytest.mark.parametrize("death_rate", [0.0, 0.003])
def test_a_lease_changes_neither_the_output_nor_the_books(death_rate, monkeypatch):
    bad, seen = list(filter(is_bad, range(RECORDS))), Counter()
    for seed in range(SEEDS):
        world = World(random.Random(seed), monkeypatch, death_rate=death_rate).run()
        report, seen = world.report, seen + world.seen

        assert world.outputs == expected(RECORDS)
        assert (report.records_in, report.records_out) == (RECORDS, len(world.outputs))
        assert (report.records_finished, report.dead_letters) == (RECORDS - len(bad), len(bad))
        assert death_rate or set(world.calls.values()) == {1}

    assert all(seen[each] for each in (m.Answer, m.Recall, m.Checkpoint, "taken over"))


def submit(job, **options):
    return m.Submit(job, "test", Pickled(), [m.StageShape("s", successors=(1,))], **options)


def only(kind, instructions):
    return [each for each in instructions if isinstance(each, kind)]


def lease_from(machine, *, cpu=0.0001, gap=0.01, job=1):
    """The lease that a job has after a dozen batches, if any, and the time."""
    for at in [gap * n for n in range(1, 13)]:
        [fire] = only(m.Fire, machine.step(m.Batch(job, 1, b"in", [at], wants_lease=True), at))
        out = machine.step(m.Result(fire.core, [m.Piece(1, 1, [b"out"])], cpu), at + cpu)
        machine.step(m.Acknowledge(job), at + cpu)
        if leases := only(m.Lease, out):
            return leases[0], at + cpu
    return None, at


def leased(at):
    answer = m.Answer(1, 1, at + 0.001, m.Result(0, [m.Piece(1, 1, [b""])], 0.0001))
    return m.LeasedBatch(m.Batch(1, 1, b"", [at], wants_lease=True), 1, at, answer)


def scheduler_with(*submits, is_governed=False):
    scheduler = Scheduler(2)
    scheduler.is_governed = is_governed
    for each in submits:
        scheduler.step(each, 0.0)
    return scheduler


def test_only_a_light_job_that_is_alone_gets_a_lease():
    assert lease_from(scheduler_with(submit(1)))[0]
    assert not lease_from(scheduler_with(submit(1)), cpu=0.008)[0]
    assert not lease_from(scheduler_with(submit(1)), gap=2.0)[0]
    assert not lease_from(scheduler_with(submit(1), submit(2)))[0]
    assert not lease_from(scheduler_with(submit(1), is_governed=True))[0]


def test_a_new_job_has_the_lease_recalled_and_uses_other_cores_meanwhile():
    lease, at = lease_from(scheduler := scheduler_with(submit(1)))

    assert only(m.Recall, scheduler.step(submit(2), at)) == [m.Recall(1)]
    fires = [fire for _ in range(2) for fire in only(m.Fire, scheduler.step(m.Batch(2, 1, b"", [at]), at))]
    assert [fire.core for fire in fires] == [1 - lease.core]
    [fire] = only(m.Fire, scheduler.step(m.Returned(1, [leased(at)]), at + 0.01))
    assert (fire.job, fire.core) == (2, lease.core)


def test_a_lease_whose_source_falls_silent_is_recalled_and_not_renewed():
    lease, at = lease_from(scheduler := scheduler_with(submit(1)))

    assert scheduler.next_alarm > lease.until
    assert scheduler.step(m.Wake(), late := scheduler.next_alarm) == [m.Recall(1)]
    assert not only(m.Lease, scheduler.step(m.Returned(1, [leased(at + 0.01)]), late))
    assert scheduler.jobs[1].counts.finished == lease.position + 1


def test_a_job_ends_only_after_what_its_leased_core_has_printed():
    lease, at = lease_from(scheduler := scheduler_with(submit(1)))
    scheduler.step(m.Returned(1, [leased(at)]), at + 0.01)

    assert not only(m.Accounted, scheduler.step(m.End(1), at + 0.01))
    assert only(m.Accounted, scheduler.step(m.Dropped(core=lease.core, job=1), at + 0.02))


def test_a_job_does_not_wait_for_the_gpu_reading_of_a_leased_core_that_is_lost():
    lease, at = lease_from(scheduler := scheduler_with(submit(1)))
    (batch := leased(at)).answer.result.gpu_joules = {"gpu": 1.0}
    for event in (m.CoreLost(lease.core), m.Returned(1, [batch])):
        scheduler.step(event, at + 0.01)

    assert only(m.Accounted, scheduler.step(m.End(1), at + 0.02))


def test_a_scrape_waits_for_what_was_done_under_a_lease():
    conductor = Conductor(load_chip("host", cores=2), 0.5, 1.0)
    conductor.step(m.Expose(b""), 0.0)
    conductor.step(submit(1), 0.0)
    _, at = lease_from(conductor)

    assert conductor.step(m.Scrape(), at) == [m.Recall(1)]
    assert only(m.Counted, conductor.step(m.Returned(1, [leased(at + 0.01)]), at + 0.02))
