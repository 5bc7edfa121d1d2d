"""The real scheduler and firings, with every choice of timing left to a seed."""

import itertools
import random

import pytest

from lpel.io.source import Reader
from lpel.scheduler import Scheduler
from lpel.submission import Submission
from lpel.wire import messages as m
from lpel.wire.parcels import unpack
from lpel.worker import Worker
from snet.machine import Context
from tests.random_nets import random_net, random_records


def run_in_random_order(rng, net, records, **options):
    cores = rng.choice([1, 2, 3, 7])
    scheduler = Scheduler(cores)
    # Each look at a core's clock moves it on, so firings overrun at arbitrary points.
    tick = rng.choice([1e-6, 1e-3, 4e-3, 1.0])
    clock = itertools.count(0, tick).__next__
    workers = [Worker(lambda: Context(clock=clock)) for _ in range(cores)]
    submission = Submission(net, records, None, options, travels=False)
    submit = submission.message(cores)
    # Messages keep their order within a mailbox, and in no other way.
    mailboxes = {name: [] for name in ["source", "sink", *range(cores)]}
    mailboxes["source"].append(submit)
    outputs, sent, batches = [], 0, 0
    memory_limit = rng.choice([3000, 10**9])
    for now in range(1_000_000):
        waiting = [mailbox for mailbox in mailboxes.values() if mailbox]
        assert waiting, "the job is stuck"
        instructions = scheduler.step(rng.choice(waiting).pop(0), float(now))
        if now == 0:
            scheduler.flows[submit.job].memory_limit = memory_limit
        if now < 300 or now % 50 == 0:
            scheduler.check_invariants()
        for instruction in instructions:
            match instruction:
                case m.Load(core=core):
                    mailboxes[core].append(workers[core].load(instruction))
                case m.Drop(core=core):
                    mailboxes[core].append(workers[core].drop(instruction))
                case m.Fire(core=core):
                    result, failed = workers[core].fire(instruction)
                    assert failed is None, failed.error.open()
                    mailboxes[core].append(result)
                case m.Deliver(parcel=parcel):
                    outputs += unpack(parcel)
                    mailboxes["sink"].append(m.Acknowledge(submit.job))
                case m.Credit():
                    while batches < instruction.batches and sent < len(records):
                        batch = records[sent : sent + rng.randint(1, 9)]
                        parcel = Reader(iter(())).pack(batch, submission.plan.graph.entry)
                        mailboxes["source"].append(m.Batch(submit.job, len(batch), parcel, [float(now)]))
                        sent, batches = sent + len(batch), batches + 1
                        if sent == len(records):
                            mailboxes["source"].append(m.End(submit.job))
                case m.Accounted(report=report):
                    return outputs, report.open()
    raise AssertionError("the job never ends")


@pytest.mark.parametrize("state", [False, True], ids=["stateless", "stateful"])
@pytest.mark.parametrize("seed", range(120))
def test_any_schedule_gives_the_output_of_a_plain_loop(seed, state):
    rng = random.Random(seed)
    net, oracle = random_net(seed, state)
    records = random_records(rng, 60)

    outputs, report = run_in_random_order(rng, net, records, fuse=seed % 2 == 0)

    assert outputs == oracle(records)
    assert (report.status, report.records_in, report.records_finished) == ("finished", 60, 60)
    assert report.records_out == len(outputs)


@pytest.mark.parametrize("seed", range(30))
def test_an_unordered_job_gives_the_same_records(seed):
    rng = random.Random(seed)
    net, oracle = random_net(seed, state=True)
    records = random_records(rng, 60)

    outputs, _ = run_in_random_order(rng, net, records, ordered=False)

    assert sorted(map(repr, outputs)) == sorted(map(repr, oracle(records)))
