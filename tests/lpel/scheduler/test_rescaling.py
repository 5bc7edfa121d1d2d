"""Cores join a running job."""

import random

import pytest

import snet
from lpel.scheduler import rescaling
from lpel.scheduler.rescaling import split_factor
from lpel.wire import messages as m
from snet.model.keys import GROUPS, groups_of_lane
from tests.lpel.scheduler.simulation import Simulation
from tests.lpel.scheduler.test_any_schedule import SEEDS, case, with_ending
from tests.random_nets import random_records


class Growing(Simulation):
    """After each of these numbers of events, one to three more cores join."""

    def __init__(self, *arguments, joins=(), **options):
        super().__init__(*arguments, **options)
        self.joins, self.events, self.visited, self.fetchers = joins, 0, set(), set()

    def deliver(self, event, now):
        super().deliver(event, now)
        self.events += 1
        if self.events in self.joins:
            before = self.scheduler.cores
            self.scheduler.grow(before + self.rng.randint(1, 3))
            for core in range(before, self.scheduler.cores):
                self.mailboxes[core] = [m.CoreJoined(core)]

    def work(self, instruction):
        if isinstance(instruction, m.Fire) and instruction.visit:
            self.visited.add(instruction.core)
            if instruction.visit.pages:
                self.fetchers.add(instruction.core)
        super().work(instruction)


def growing(rng, net, records, **options):
    run = Growing(rng, net, records, joins=rng.sample(range(1, 60), 2), **options)
    # So that some of the input comes after the cores.
    run.submit.window = 2
    return run.run()


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_the_output_is_the_same_whenever_cores_join_or_die(seed):
    rng, net, records, expected = case(seed)
    net, expected = with_ending(rng, net, expected)

    run = growing(rng, net, records, death_rate=rng.choice([0, 0.01]), checkpoints=seed % 3 == 0)

    assert (run.error, run.outputs) == (None, expected)
    for saved, written in run.checkpoints[-1:]:
        rest = Simulation(rng, net, records[saved[0].position :], resumes=saved)
        assert expected[:written] + rest.run().outputs == expected


@pytest.mark.parametrize("seed", range(3))
def test_every_core_that_joins_takes_over_keys(seed):
    rng, *_ = case(seed)
    net = snet.stateful(lambda n, record: (n + 1, record | {"n": n}), "x", 0)
    records = random_records(rng, 400)

    run = growing(rng, net, records, lanes=1)

    assert run.visited == set(range(run.scheduler.cores))
    assert run.outputs == Simulation(rng, net, records).run().outputs


def test_only_the_cores_that_join_fetch_pages():
    rng = random.Random(0)
    net = snet.stateful(lambda n, record: (n + 1, record | {"n": n}), "id", 0)
    run = Growing(rng, net, [{"id": n % 200} for n in range(400)], joins=[300])
    run.submit.program.open().lane_memory, run.clock, before = 1, lambda: 0.0, run.scheduler.cores

    assert [record["n"] for record in run.run().outputs] == [0] * 200 + [1] * 200
    assert run.fetchers == set(range(before, run.scheduler.cores))


@pytest.mark.parametrize(
    ("lanes", "cores", "keyed_share", "factor"),
    [
        (3, 4, 0.2, 2),
        (3, 4, 1.0, 4),
        (3, 6, 1.0, 2),
        (2, 3, 1.0, 3),
        (100, 101, 1.0, 2),
        (GROUPS, 9999, 1.0, 1),
    ],
)
def test_lanes_are_split_only_as_finely_as_an_even_load_needs(lanes, cores, keyed_share, factor):
    assert split_factor(lanes, cores, keyed_share) == factor


@pytest.mark.parametrize(("lanes", "factor"), [(1, 2), (3, 4), (7, 3), (100, 2)])
def test_the_parts_of_a_lane_have_just_its_key_groups(lanes, factor):
    for lane in range(lanes):
        first, last = (groups_of_lane(lane * factor + n, lanes * factor) for n in (0, factor - 1))
        assert (first[0], last[1]) == groups_of_lane(lane, lanes)


@pytest.mark.parametrize(
    ("cores", "keyed_share", "lanes"), [(1000, 0.01, 64), (1000, 0.1, 128), (1000, 0.3, 384), (100, 0.9, 192)]
)
def test_a_large_cluster_gets_only_the_lanes_that_their_share_of_the_work_needs(cores, keyed_share, lanes):
    assert 64 * split_factor(64, cores, keyed_share, 64) == lanes


@pytest.mark.parametrize(("keyed_cpu", "lanes"), [(0.001, 2), (100.0, 7)])
def test_a_job_that_begins_with_few_lanes_gets_more_if_they_prove_to_be_busy(monkeypatch, keyed_cpu, lanes):
    class Timed(Simulation):
        def deliver(self, event, now):
            if isinstance(event, m.Result):
                event.cpu = keyed_cpu if event.state else 1.0
            super().deliver(event, now)

    monkeypatch.setattr(rescaling, "first_lanes", lambda combines: 2)
    monkeypatch.setattr(rescaling, "_REVIEW_SECONDS", 0.1)
    net = snet.stateful(lambda n, record: (n + 1, {"n": n}), "id", 0)
    run = Timed(random.Random(0), net, [{"id": n % 50} for n in range(400)], lanes=2)
    assert run.scheduler.cores == 7

    assert [record["n"] for record in run.run().outputs] == [n // 50 for n in range(400)]
    assert min(len(run.job.lanes.homes), 7) == lanes
