"""Whatever the timing and whichever cores die, the output is that of a plain loop.

`make seeds` runs these with 10,000 seeds.
"""

import os
import random
from collections import Counter

import pytest

import snet
from tests.lpel.scheduler.simulation import Crash, Simulation, assert_balanced, run_with_restarts
from tests.random_nets import random_net, random_records

SEEDS = range(int(os.environ.get("LPEL_SEEDS", "240")))

# Steps that keep state in other ways than cells do, to end a random net with.
ENDINGS = [
    snet.map(dict),
    snet.fold(lambda r: r["x"] % 7, n=snet.count(), total=snet.sum("x")),
    snet.stateful(lambda total, r: (total + r["x"], r | {"sum": total}), lambda r: r["x"] % 3, 0),
    snet.stateful(lambda n, r: (n + 1, r | {"n": n}), "x", 0, ttl=9, time="id"),
    snet.window(snet.sliding(10, 5), lambda r: r["x"] % 3, time="id", late="emit", top=snet.max("x")),
    snet.window(snet.session(3), lambda r: r["x"] % 4, time="id", n=snet.count()),
    snet.window(snet.counted(3, 2), lambda r: r["x"] % 4, n=snet.sum("x")),
    snet.map(lambda r: r | {"source": "ab"[r["x"] % 2], "k": r["x"] % 3})
    >> snet.join("a", "b", key="k", time="id", within=4, how="outer"),
]


def case(seed, state=True):
    rng = random.Random(seed)
    net, oracle = random_net(seed, state)
    records = random_records(rng, 60)
    return rng, net, records, oracle(records)


def with_ending(rng, net, expected):
    """The ending's own tests hold it to an oracle; here its undisturbed run is the measure."""
    ending = rng.choice(ENDINGS)
    return net >> ending, Simulation(rng, ending, expected).run().outputs


@pytest.mark.parametrize("seed", [*SEEDS[0::5], *SEEDS[1::5], *SEEDS[2::5]])
def test_cores_may_finish_in_any_order_and_die_at_any_time(seed):
    state = seed % 5 > 0
    rng, net, records, expected = case(seed, state)
    if state:
        net, expected = with_ending(rng, net, expected)
    ordered = seed % 7 > 0

    run = Simulation(
        rng, net, records, death_rate=rng.choice([0, 0.01, 0.1]), fuse=seed % 2 == 0, ordered=ordered
    ).run()

    assert run.error is None
    assert (
        run.outputs == expected if ordered else sorted(map(repr, run.outputs)) == sorted(map(repr, expected))
    )
    report = run.report
    assert (report.status, report.records_in, report.records_finished) == ("finished", 60, 60)
    assert report.records_out == len(expected)


@pytest.mark.parametrize("seed", SEEDS[3::5])
def test_a_job_resumes_from_any_checkpoint_on_any_number_of_cores(seed):
    rng, net, records, expected = case(seed)
    net, expected = with_ending(rng, net, expected)

    assert run_with_restarts(rng, net, records, death_rate=0.01) == expected


@pytest.mark.parametrize("seed", SEEDS[4::5])
def test_records_that_raise_or_kill_their_core_are_set_aside_and_no_others(seed):
    rng = random.Random(seed)
    net, oracle = random_net(seed, state=seed % 2)
    records = random_records(rng, 40)
    raising, *killing = rng.sample(range(40), 3)

    def fragile(record):
        if record["id"] in killing:
            raise Crash
        return record | {"fine": 1 / (record["id"] - raising) != 0}

    run = Simulation(rng, snet.map(fragile) >> net, records, errors=print).run()

    bad = sorted([raising, *killing])
    assert run.outputs == oracle([record | {"fine": True} for record in records if record["id"] not in bad])
    assert sorted(letter["record"]["id"] for letter in run.dead_letters) == bad
    assert (run.report.records_finished, run.report.records_dead_lettered) == (37, 3)
    assert_balanced(run.report)


@pytest.mark.parametrize("seed", range(30))
def test_a_record_that_kills_its_core_halfway_costs_its_neighbours_nothing(seed):
    def several(record):
        for n in range(6):
            if (record["id"], n) == (11, 4):
                raise Crash
            yield {"id": record["id"], "n": n}

    rng = random.Random(seed)
    run = Simulation(rng, snet.flat_map(several), random_records(rng, 20), errors=print).run()

    pairs = [(record["id"], record["n"]) for record in run.outputs]
    assert [pair for pair in pairs if pair[0] != 11] == [
        (id, n) for id in range(20) if id != 11 for n in range(6)
    ]
    assert len(set(pairs)) == len(pairs)
    assert [letter["record"]["id"] for letter in run.dead_letters] == [11]


@pytest.mark.parametrize("seed", SEEDS[::10])
def test_a_record_that_kills_a_core_inside_a_stateful_step_is_set_aside(seed):
    rng = random.Random(seed)
    killing = rng.sample(range(40), 2)

    def count(n, record):
        if record["id"] in killing:
            raise Crash
        return n + 1, record | {"n": n}

    timing = rng.choice([{}, {"ttl": 7, "time": "id"}, {"ttl": 7, "time": "id", "lateness": 0}])
    net, records = snet.stateful(count, lambda r: r["x"] % 3, 0, **timing), random_records(rng, 40)
    expected = Simulation(rng, net, [record for record in records if record["id"] not in killing]).run()

    run = Simulation(rng, net, records, errors=print).run()

    assert (run.error, run.outputs) == (None, expected.outputs)
    assert sorted(letter["record"]["id"] for letter in run.dead_letters) == sorted(killing)


def spray(n, record):
    return n + 1, ({"id": record["id"], "n": n, "copy": copy} for copy in range(record["x"] % 25))


SPRAYING = [
    snet.stateful(spray, lambda r: r["x"] % 5, 0),
    snet.branch(lambda r: r["x"] % 4, snet.stateful(spray, lambda r: r["x"] % 5, 0)),
    snet.map(lambda r: r | {"source": "ab"[r["id"] % 2], "k": r["x"] % 3})
    >> snet.join("a", "b", key="k", time="id", within=100),
    snet.flat_map(lambda r: ({"k": (r["id"], n)} for n in range(8))) >> snet.fold("k", n=snet.count()),
    snet.window(snet.sliding(40, 4), "x", time="id", n=snet.count()),
]


@pytest.mark.parametrize("seed", SEEDS[::5])
def test_many_outputs_leave_in_slices_and_in_the_order_of_one_core(seed):
    rng = random.Random(seed)
    numbering = snet.stateful(lambda n, r: (n + 1, r | {"i": n}), None, 0)
    net = rng.choice(SPRAYING) >> rng.choice([snet.map(dict), numbering])
    records = random_records(rng, 40)
    expected = Simulation(rng, net, records, lanes=1).run().outputs

    run = Simulation(rng, net, records, death_rate=rng.choice([0, 0.01]), ordered=seed % 7 > 0).run()

    assert run.error is None
    assert (
        run.outputs == expected if seed % 7 else sorted(map(repr, run.outputs)) == sorted(map(repr, expected))
    )


@pytest.mark.parametrize("seed", SEEDS[::20])
def test_a_lost_core_makes_no_step_before_or_after_state_run_again_for_finished_work(seed):
    rng, calls = random.Random(seed), Counter()

    def seen(where):
        return snet.map(lambda record: calls.update([(where, record["id"])]) or record)

    net = seen("before") >> snet.stateful(lambda n, r: (n + 1, r), lambda r: r["x"] % 9, 0) >> seen("after")
    run = Simulation(rng, net, random_records(rng, 200), death_rate=0.02).run()

    # Only the firing that a core was in the middle of, which has at most one batch.
    assert sum(calls.values()) - 400 <= 9 * run.deaths
    assert len(run.outputs) == 200


@pytest.mark.parametrize("seed", SEEDS[::40])
def test_a_fold_after_an_unfused_loop_loses_nothing_with_a_core(seed):
    rng = random.Random(seed)
    body = snet.map(dict) >> snet.map(lambda r: r | {"x": r["x"] - 9})
    net = body.star(lambda r: r["x"] < 0) >> snet.fold("x", n=snet.count())
    records = random_records(rng, 40)

    run = Simulation(rng, net, records, death_rate=0.02, fuse=False).run()

    counts = Counter(record["x"] % 9 - 9 for record in records)
    assert run.outputs == [{"x": x, "n": n} for x, n in counts.items()]
