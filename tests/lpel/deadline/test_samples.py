"""Samples run ahead of their turn, and whatever the timing, the output is that of a plain loop."""

import os
import random
from collections import Counter

import pytest

import snet
from lpel.io.source import Reader
from lpel.scheduler import sample_runner
from lpel.wire import messages as m
from tests.lpel.scheduler.simulation import Crash, Simulation, assert_balanced
from tests.lpel.scheduler.test_any_schedule import case, with_ending
from tests.random_nets import random_records

SEEDS = range(int(os.environ.get("LPEL_SEEDS", "400")) // 10)


class Sampling(Simulation):
    """Before any batch it may send a sample from anywhere further on. It stops after `stop_at` records."""

    def __init__(self, rng, net, records, *, stop_at=None, **options):
        super().__init__(rng, net, records, deadline=100, **options)
        self.samples = {s.first: s.count for s in self.snapshot.ahead} if self.snapshot else {}
        self.stop_at = len(records) if stop_at is None else stop_at

    def payload(self, first, count):
        return Reader(iter(())).pack(self.records[first : first + count], self.submission.plan.graph.entry)

    def feed(self, allowed):
        job, mailbox, total = self.submit.job, self.mailboxes["source"], len(self.records)
        while self.batches < allowed and self.sent < self.stop_at:
            first = self.rng.randrange(self.sent, total)
            count = min(self.rng.randint(1, 4), total - first)
            if all(first + count <= at or at + size <= first for at, size in self.samples.items()):
                self.samples[first] = count
                mailbox += [m.Sample(job, first, count, self.payload(first, count)), m.Surveyed(job, total)]
            until = min([total, *(at for at in self.samples if at > self.sent)])
            count = self.samples.get(self.sent) or min(self.rng.randint(1, 5), until - self.sent)
            mailbox.append(m.Batch(job, count, self.payload(self.sent, count), [0.0]))
            self.sent, self.batches = self.sent + count, self.batches + 1
            if self.sent >= self.stop_at:
                mailbox.append(m.End(job, is_early=self.sent < total))


def counting(seen):
    return snet.map(lambda record: seen.update([record["id"]]) or record)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_box_sees_a_record_twice(seed, monkeypatch):
    rng, net, records, expected = case(seed, seed % 4 > 0)
    net, expected = with_ending(rng, net, expected)
    monkeypatch.setattr(sample_runner, "MAX_KEPT_BYTES", rng.choice([500, 10**9]))
    seen, ordered = Counter(), seed % 7 > 0

    run = Sampling(rng, counting(seen) >> net, records, fuse=seed % 2 == 0, ordered=ordered).run()

    assert (
        run.outputs == expected if ordered else sorted(map(repr, run.outputs)) == sorted(map(repr, expected))
    )
    assert seen == Counter(range(60))
    assert (run.report.records_in, run.report.records_finished) == (60, 60)
    assert run.report.records_sampled


@pytest.mark.parametrize("seed", SEEDS)
def test_cores_may_die_while_samples_run_or_wait(seed, monkeypatch):
    rng, net, records, expected = case(seed, seed % 4 > 0)
    if seed % 4:
        net, expected = with_ending(rng, net, expected)
    monkeypatch.setattr(sample_runner, "MAX_KEPT_BYTES", rng.choice([500, 10**9]))

    run = Sampling(rng, net, records, death_rate=rng.choice([0.01, 0.1]), fuse=seed % 2 == 0).run()

    assert (run.error, run.outputs) == (None, expected)
    assert_balanced(run.report)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_stopped_job_keeps_its_samples_for_the_next_run(seed):
    rng, net, records, expected = case(seed)
    net, expected = with_ending(rng, net, expected)
    seen = Counter()
    net = counting(seen) >> net

    first = Sampling(rng, net, records, checkpoints=True, stop_at=rng.randint(5, 30)).run()
    (snapshot, pages), written = first.checkpoints[-1]
    for sampled in snapshot.ahead:
        sampled.first -= snapshot.position
    second = Sampling(
        rng, net, records[snapshot.position :], checkpoints=True, resumes=(snapshot, pages), lanes=first.lanes
    ).run()

    assert first.outputs[:written] + second.outputs == expected
    assert seen == Counter(range(60))


def test_most_of_what_a_sample_pays_for_its_totals_is_left_out_of_its_reading(monkeypatch):
    commit = sample_runner.SampleRunner.commit

    def with_costs(self, frame, result, pieces, at):
        origin, result.cpu, result.totalling = frame.origin, 1.0, 0.5
        origin.work[0] += result.cpu
        commit(self, frame, result, pieces, at)
        if reading := self.readings.get(origin.first):
            readings.append((reading.front, 0.7 * origin.work[0] / origin.count))

    monkeypatch.setattr(sample_runner.SampleRunner, "commit", with_costs)
    rng, readings = random.Random(0), []

    Sampling(rng, snet.fold("id", n=snet.count()), random_records(rng, 30)).run()

    assert any(front for front, _ in readings)
    assert all(front == pytest.approx(expected) for front, expected in readings)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_a_sampled_record_that_raises_or_kills_its_core_is_set_aside_once(seed):
    rng = random.Random(seed)
    raising, killing = rng.sample(range(10, 30), 2)

    def fragile(record):
        if record["id"] == killing:
            raise Crash
        return {"id": record["id"], "fine": 1 / (record["id"] - raising)}

    run = Sampling(rng, snet.map(fragile), random_records(rng, 30), errors=print).run()

    assert [record["id"] for record in run.outputs] == [n for n in range(30) if n not in (raising, killing)]
    assert [letter["record"]["id"] for letter in run.dead_letters] == sorted([raising, killing])
