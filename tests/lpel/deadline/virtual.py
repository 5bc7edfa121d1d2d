"""Jobs of made-up costs on one instance, in virtual time."""

from bisect import bisect_right
from collections import deque

import numpy as np

from governor import choose_policy
from hwmodel import load_chip
from lpel.deadline.sampling import plan_for_numbers
from lpel.pace import Pace
from lpel.runtime.local import LocalInstance
from lpel.simulation.replay import ReplayCore, Workload
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled

SHAPES = {
    "even": lambda x, rng: np.ones(len(x)),
    "costly last": lambda x, rng: np.where(x > rng.uniform(0.7, 0.95), rng.uniform(3, 10), 1),
    "costly first": lambda x, rng: np.where(x < rng.uniform(0.05, 0.3), rng.uniform(3, 10), 1),
    "rising": lambda x, rng: 0.2 + x**3,
    "zipf": lambda x, rng: 1 / (rng.permutation(16) + 1)[(x * 16).astype(int)],
}


def costs(shape, work, records=20_000, spread=0.1, seed=0):
    rng = np.random.default_rng(seed)
    drawn = SHAPES[shape](np.arange(records) / records, rng) * rng.lognormal(0, spread, records)
    return (drawn * work / drawn.sum()).tolist()


class Client:
    """Its records are all there from `start` on, or come at a `rate`."""

    def __init__(self, costs, *, start=0.0, rate=None, **options):
        self.costs, self.start, self.rate, self.options = costs, start, rate, options
        self.due = [start + (n / rate if rate else 0) for n in range(len(costs))]
        self.core = ReplayCore(Workload(self.due, {"work": costs}))
        self.sent = self.batches = 0
        self.credit = self.sampling = self.report = None
        self.printed, self.progress = [], []

    def submit(self, job, cores):
        pace = Pace.of_rate(self.rate) if self.rate else None
        submit = m.Submit(
            job, "job", Pickled(), [m.StageShape("work", successors=(1,))], pace=pace, **self.options
        )
        if submit.deadline:
            self.sampling = plan_for_numbers(
                submit, cores, len(self.costs), lambda at, count: range(at, at + count)
            )
        return submit

    @property
    def next_time(self):
        may_send = self.credit and self.batches < self.credit.batches and self.sent < len(self.costs)
        return self.due[self.sent] if may_send else np.inf

    def send(self, job, now):
        count, samples = min(bisect_right(self.due, now) - self.sent, self.credit.batch_size), []
        if self.sampling:
            count = self.sampling.batch_size(self.sent, count, len(self.costs))
            samples = self.sampling.announce()
        batch = m.Batch(
            job, count, range(self.sent, self.sent + count), [self.due[self.sent] if self.rate else now]
        )
        self.sent, self.batches = self.sent + count, self.batches + 1
        return [batch, *samples, *[m.End(job)] * (self.sent == len(self.costs))]

    def receive(self, message, now):
        match message:
            case m.Credit():
                self.credit = message
            case m.Deliver():
                return [m.Acknowledge(message.job)]
            case m.SampleReadings():
                return self.sampling.hear(message)
            case m.Printed(text=text) | m.Warned(text=text):
                self.printed.append((now, text))
            case m.Reported(report=report, is_final=True):
                self.report = report.open()
            case m.Reported(report=report):
                self.progress.append(report.open())
        return []


class Core:
    def __init__(self, clients):
        self.clients = clients
        self.load, self.drop = clients[0].core.load, clients[0].core.drop

    def fire(self, fire):
        return self.clients[fire.job].core.fire(fire)


def run(chip, *clients, governor=None, ask_at=(), stalls=()):
    """Their final reports. Each also gets one at every time in `ask_at`. Between the times
    of each of `stalls`, no client sends anything."""
    chip, now, outbox = load_chip(chip, cores=1 if chip == "host" else None), 0.0, deque()
    timed = [(client.start, client.submit(job, chip.cores)) for job, client in enumerate(clients)]
    timed += [(at, m.Ask(job, False)) for at in ask_at for job in range(len(clients))]
    timed = deque(sorted(timed, key=lambda entry: entry[0]))
    instance = LocalInstance(
        chip,
        choose_policy(governor, chip),
        1.0,
        [Core(clients)] * chip.cores,
        lambda message: outbox.extend(clients[message.job].receive(message, now)),
    )

    def ready_at(client):
        at = max(client.next_time, now)
        return next((end for start, end in stalls if start <= at < end), at)

    while not all(client.report for client in clients):
        job = min(range(len(clients)), key=lambda job: ready_at(clients[job]))
        now = max(now, min(ready_at(clients[job]), instance.next_time, timed[0][0] if timed else np.inf))
        assert now < 1e4, "a job is stuck"
        if timed and timed[0][0] <= now:
            outbox.append(timed.popleft()[1])
        elif ready_at(clients[job]) <= now:
            outbox.extend(clients[job].send(job, now))
        else:
            instance.advance(now)
        while outbox:
            instance.send(outbox.popleft(), now)
    return [client.report for client in clients]
