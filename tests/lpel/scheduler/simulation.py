"""The real scheduler and firings, with every choice of timing and every failure left to a seed."""

import itertools
import pickle

import msgspec

from lpel.client.submission import Submission
from lpel.io.source import Reader
from lpel.scheduler import Scheduler
from lpel.scheduler.at_hand import AtHand
from lpel.wire import messages as m
from lpel.wire.payloads import as_bytes, as_payload, unpack
from lpel.wire.saved_lanes import decode_lanes, encode_lanes
from lpel.worker.worker import Worker
from snet.engine.machine import Context
from snet.model.keys import groups_of_lane, overlap


class Crash(BaseException):
    """Raised by a box to kill its core."""


class Simulation:
    """One job. Messages keep their order within a mailbox, and in no other way."""

    def __init__(
        self, rng, net, records, *, death_rate=0.0, checkpoints=False, resumes=None, lanes=None, **options
    ):
        self.rng = rng
        self.death_rate = death_rate
        cores = rng.choice([1, 2, 3, 7])
        self.lanes = lanes or rng.choice([cores, cores, cores + 2])
        snapshot, pages = resumes or (None, {})
        self.snapshot, self.pages = snapshot and dealt_out(snapshot, self.lanes), dict(pages)
        self.records = records
        self.scheduler = Scheduler(cores)
        self.scheduler.at_hand = rng.choice([None, AtHand()])
        # Each look at a core's clock moves it on, so firings overrun at arbitrary points.
        self.clock = itertools.count(0, rng.choice([1e-6, 1e-3, 4e-3, 1.0])).__next__
        self.workers = {core: self.new_worker() for core in range(cores)}
        self.submission = Submission(net, records, None, options, travels=False)
        self.submit = self.submission.message(self.lanes)
        self.submit.resumes = self.snapshot
        program = self.submit.program.open()
        program.saves = self.submit.recovers = True
        program.lane_memory = rng.choice([1, 10**9])
        self.submit.checkpoint_seconds = rng.choice([0.001, 0.05]) if checkpoints else None
        self.mailboxes = {name: [] for name in ["source", "sink", *range(cores)]}
        self.outputs, self.dead_letters = [], []
        # Each snapshot that was delivered, with the pages so far and the number of outputs before it.
        self.checkpoints = []
        self.sent = self.batches = self.deaths = 0
        self.hit = []
        self.largest_delivery = 0
        self.report = self.error = None

    def new_worker(self):
        return Worker(lambda: Context(clock=self.clock))

    def run(self, cancel_after=None):
        self.carry_out(self.scheduler.step(self.submit, 0.0))
        self.job = self.scheduler.jobs[self.submit.job]
        self.job.admission.memory_limit = self.rng.choice([3000, 10**9])
        self.job.lanes.room = self.rng.choice([1, 8, 8192])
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
                    self.outputs += (records := unpack(payload))
                    self.largest_delivery = max(self.largest_delivery, len(records))
                case m.DeadLetters(payload=payload):
                    self.dead_letters += unpack(payload)
                case m.Checkpoint(snapshot=snapshot):
                    saved = pickle.loads(pickle.dumps(snapshot)), dict(self.pages)
                    self.checkpoints.append((saved, len(self.outputs)))
                case m.Pages(pages=pages):
                    self.pages = {name: page for name, page in (self.pages | pages).items() if len(page)}
                case m.Fetch(job, stage, lane, generation, names):
                    pages = {name: self.pages[name] for name in names}
                    self.mailboxes["sink"].append(m.Fetched(job, stage, lane, generation, pages))
                case m.Credit(batches=batches):
                    self.feed(batches)
                case m.Accounted(report=report, error=error):
                    self.report, self.error = report.open(), error and error.open()
            if isinstance(instruction, m.Deliver | m.DeadLetters | m.Checkpoint | m.Pages | m.Fetch):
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
                    states = [each.state for each in [result, *(result.following or ())] if each.state]
                    for each in [each for state in states for each in state.slices]:
                        each.first, each.last = msgspec.msgpack.decode(
                            msgspec.msgpack.encode([each.first, each.last])
                        )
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


def dealt_out(snapshot, lanes):
    """The snapshot for another number of lanes."""
    states = {}
    for stage, payloads in snapshot.states.items():
        saved = [each for payload in payloads.values() for each in decode_lanes(as_bytes(payload))]
        for lane in range(lanes):
            if inherited := [each for each in saved if overlap(each.groups, groups_of_lane(lane, lanes))]:
                states.setdefault(stage, {})[lane] = as_payload(encode_lanes(inherited))
    return msgspec.structs.replace(snapshot, states=states)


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
            resumes, written = rng.choice(run.checkpoints)
            outputs, records = outputs + run.outputs[:written], records[resumes[0].position :]
    raise AssertionError("the last run is not cancelled")


def assert_balanced(report):
    parts = ("finished", "in_flight", "dropped", "dead_lettered", "cancelled")
    counts = [getattr(report, f"records_{part}") for part in parts]
    assert report.records_in == sum(counts)
    assert min(counts) >= 0
