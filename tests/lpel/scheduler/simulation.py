"""The real scheduler and firings, with every choice of timing and every failure left to a seed."""

import itertools
import pickle

from lpel.client.submission import Submission
from lpel.io.source import Reader
from lpel.scheduler import Scheduler
from lpel.wire import messages as m
from lpel.wire.payloads import unpack
from lpel.worker.worker import Worker
from snet.engine.machine import Context


class Crash(BaseException):
    """Raised by a box to kill its core."""


class Simulation:
    """One job. Messages keep their order within a mailbox, and in no other way."""

    def __init__(self, rng, net, records, *, death_rate=0.0, checkpoints=False, resumes=None, **options):
        self.rng = rng
        self.death_rate = death_rate
        cores = rng.choice([1, 2, 3, 7])
        self.lanes, self.snapshot = resumes or (cores, None)
        self.records = records
        self.scheduler = Scheduler(cores)
        # Each look at a core's clock moves it on, so firings overrun at arbitrary points.
        self.clock = itertools.count(0, rng.choice([1e-6, 1e-3, 4e-3, 1.0])).__next__
        self.workers = {core: self.new_worker() for core in range(cores)}
        self.submission = Submission(net, records, None, options, travels=False)
        self.submit = self.submission.message(self.lanes)
        self.submit.resumes = self.snapshot
        self.submit.checkpoint_seconds = rng.choice([0.001, 0.05]) if checkpoints else None
        self.mailboxes = {name: [] for name in ["source", "sink", *range(cores)]}
        self.outputs, self.dead_letters = [], []
        # Each snapshot that was delivered, with the number of outputs before it.
        self.checkpoints = []
        self.sent = self.batches = self.deaths = 0
        self.hit = []
        self.report = self.error = None

    def new_worker(self):
        return Worker(lambda: Context(clock=self.clock))

    def run(self, cancel_after=None):
        self.carry_out(self.scheduler.step(self.submit, 0.0))
        self.scheduler.jobs[self.submit.job].admission.memory_limit = self.rng.choice([3000, 10**9])
        if not self.records:
            self.mailboxes["source"].append(m.End(self.submit.job))
        # Long ticks make snapshots frequent.
        tick = self.rng.choice([0.001, 0.05])
        for step in range(1_000_000):
            if self.report:
                return self
            if step == cancel_after:
                self.mailboxes["sink"].insert(0, m.Cancel(self.submit.job))
            if self.workers and self.deaths < 6 and self.rng.random() < self.death_rate:
                self.kill_at_random()
            waiting = [mailbox for mailbox in self.mailboxes.values() if mailbox]
            assert waiting, "the job is stuck"
            self.deliver(self.rng.choice(waiting).pop(0), step * tick)
            if step < 300 or step % 50 == 0:
                self.scheduler.check_invariants()
        raise AssertionError("the job never ends")

    def deliver(self, event, now):
        if isinstance(event, m.CoreJoined):
            self.workers[event.core] = self.new_worker()
        self.carry_out(self.scheduler.step(event, now))

    def kill_at_random(self):
        core = self.rng.choice(list(self.workers))
        # A record that is hit again and again would rightly be taken for the cause.
        running = self.scheduler.running.get(core)
        number = running[1].origin.number if running else None
        if number is None or self.hit.count(number) < 1:
            self.hit.append(number)
            self.deaths += 1
            self.kill(core, unsent=self.rng.randint(0, 2))

    def kill(self, core, unsent=0):
        """Its last answers may be lost, or come late and twice, after it has been given up."""
        del self.workers[core]
        mailbox = self.mailboxes[core]
        kept = max(len(mailbox) - unsent, 0)
        late = [message for message in mailbox[kept:] if isinstance(message, m.Result)]
        mailbox[kept:] = [m.CoreLost(core), *late * self.rng.randint(0, 2), m.CoreJoined(core)]

    def carry_out(self, instructions):
        for instruction in instructions:
            if isinstance(instruction, m.ToCore):
                if instruction.core in self.workers:
                    self.work(instruction)
                continue
            match instruction:
                case m.Deliver(payload=payload):
                    self.outputs += unpack(payload)
                case m.DeadLetters(payload=payload):
                    self.dead_letters += unpack(payload)
                case m.Checkpoint(snapshot=snapshot):
                    self.checkpoints.append((pickle.loads(pickle.dumps(snapshot)), len(self.outputs)))
                case m.Credit(batches=batches):
                    self.feed(batches)
                case m.Accounted(report=report, error=error):
                    self.report, self.error = report.open(), error and error.open()
            if isinstance(instruction, m.Deliver | m.DeadLetters | m.Checkpoint):
                self.mailboxes["sink"].append(m.Acknowledge(self.submit.job))

    def work(self, instruction):
        worker, mailbox = self.workers[instruction.core], self.mailboxes[instruction.core]
        match instruction:
            case m.Load():
                mailbox.append(worker.load(instruction))
            case m.Drop():
                mailbox.append(worker.drop(instruction))
            case m.Fire():
                result, failed = worker.fire(instruction)
                if failed and "Crash" in str(failed.error.open()):
                    self.kill(instruction.core)
                else:
                    mailbox += filter(None, [failed, result])

    def feed(self, allowed):
        job, mailbox = self.submit.job, self.mailboxes["source"]
        while self.batches < allowed and self.sent < len(self.records):
            batch = self.records[self.sent : self.sent + self.rng.randint(1, 9)]
            payload = Reader(iter(())).pack(batch, self.submission.plan.graph.entry)
            mailbox.append(m.Batch(job, len(batch), payload, [0.0]))
            self.sent, self.batches = self.sent + len(batch), self.batches + 1
            if self.sent == len(self.records):
                mailbox.append(m.End(job))


def run_with_restarts(rng, net, records, **options):
    """Cancel the job a few times, and resume from one of its checkpoints, as after a crash of everything."""
    outputs, resumes = [], None
    for cancel_after in [rng.randrange(200), rng.randrange(200), None]:
        run = Simulation(rng, net, records, checkpoints=True, resumes=resumes, **options).run(cancel_after)
        assert run.error is None
        assert_balanced(run.report)
        if run.report.status == "finished":
            return outputs + run.outputs
        if run.checkpoints:
            snapshot, written = rng.choice(run.checkpoints)
            outputs, records, resumes = (
                outputs + run.outputs[:written],
                records[snapshot.position :],
                (run.lanes, snapshot),
            )
    raise AssertionError("the last run is not cancelled")


def assert_balanced(report):
    parts = ("finished", "in_flight", "dropped", "dead_lettered", "cancelled")
    counts = [getattr(report, f"records_{part}") for part in parts]
    assert report.records_in == sum(counts)
    assert min(counts) >= 0
