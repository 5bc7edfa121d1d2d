"""Whatever the cuts and lanes, operators agree with SQL, and with one batch on one lane down to the order."""

import math
import random

import pytest

import snet
from tests.snet.state import oracle
from tests.snet.state.driver import readings, shuffled_run, whole
from tests.snet.state.oracle import STATISTICS

seeds = pytest.mark.parametrize("seed", range(25))


def late_and_rest(outputs):
    return [o["n"] for o in outputs if "late" in o], [o for o in outputs if "late" not in o]


@seeds
def test_folds_equal_sql(seed):
    records = readings(seed)
    assert shuffled_run(snet.fold("k", **STATISTICS), records, seed) == (oracle.fold(records), 0)


@seeds
def test_tumbling_and_sliding_windows_and_their_late_records_equal_sql(seed):
    rng = random.Random(seed)
    size = rng.randint(2, 30)
    every, origin, lateness = rng.choice([size, rng.randint(1, size)]), rng.randint(-9, 9), rng.choice([0, 5])
    records = readings(seed, disorder=rng.choice([0, 5, 40]))
    shape = snet.sliding(size, every, origin=origin)
    net = snet.window(shape, "k", time="t", lateness=lateness, late="emit", max_jump=math.inf, **STATISTICS)

    outputs, counted = shuffled_run(net, records, seed)

    late, windows = late_and_rest(outputs)
    assert windows == oracle.fixed_windows(records, size, every, origin, lateness)
    assert late == oracle.late_for_fixed_windows(records, size, every, origin, lateness)
    assert counted == len(late)


@seeds
def test_sessions_equal_sql_on_the_records_that_are_not_late(seed):
    rng = random.Random(seed)
    gap, disorder, lateness = rng.randint(1, 20), rng.choice([0, 10, 40]), rng.choice([0, 10, 40])
    records = readings(seed, disorder=disorder)
    net = snet.window(snet.session(gap), "k", time="t", lateness=lateness, late="emit", **STATISTICS)

    late, windows = late_and_rest(shuffled_run(net, records, seed)[0])

    assert windows == oracle.sessions([record for record in records if record["n"] not in late], gap)
    assert not late or disorder > lateness


@seeds
def test_windows_by_count_equal_sql(seed):
    rng = random.Random(seed)
    size = rng.randint(1, 12)
    every = rng.choice([size, rng.randint(1, size)])
    records = readings(seed)
    outputs, _ = shuffled_run(snet.window(snet.counted(size, every), "k", **STATISTICS), records, seed)
    assert outputs == oracle.counted_windows(records, size, every)


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
@pytest.mark.parametrize("seed", range(12))
def test_joins_equal_sql_on_the_records_that_are_not_late(seed, how):
    rng = random.Random(f"{seed}{how}")
    within = rng.choice([0, 3, 20]), rng.choice([1, 3, 20])
    disorder, lateness = rng.choice([0, 10, 40]), rng.choice([0, 10, 40])
    records = readings(seed, disorder=disorder)
    net = snet.join("a", "b", key="k", time="t", within=within, how=how, lateness=lateness, late="emit")

    late, pairs = late_and_rest(shuffled_run(net, records, seed)[0])

    in_time = [record for record in records if record["n"] not in late]
    assert oracle.numbers_of_pairs(pairs) == oracle.pairs(in_time, *within, how)
    assert not late or disorder > lateness


def number_them(state, record):
    return state + 1, {"n": record["n"], "nth": state}


@seeds
def test_a_time_to_live_restarts_state_where_sql_starts_a_session(seed):
    records = readings(seed)
    outputs, _ = shuffled_run(snet.stateful(number_them, "k", 0, ttl=7, time="t"), records, seed)
    restarts = [records[output["n"]] for output in outputs if output["nth"] == 0]
    expected = oracle.sessions(records, 7)
    assert sorted((r["k"], r["t"]) for r in restarts) == sorted((s["k"], s["start"]) for s in expected)


NETS = {
    "fold": snet.fold("k", ns=snet.collect("n")),
    "tumbling": snet.window(10, "k", time="t", late="emit", ns=snet.collect("n")),
    "sliding": snet.window(
        snet.sliding(10, 3), "k", time="t", lateness=4, late="count", ns=snet.collect("n")
    ),
    "panes": snet.window(snet.sliding(10, 3), "k", time="t", late="emit", ns=snet.sum("n")),
    "sorted panes": snet.window(snet.sliding(10, 3), "k", time="t", ns=snet.sum("n")),
    "sorted session": snet.window(snet.session(6), "k", time="t", ns=snet.sum("n")),
    "sorted join": snet.join("a", "b", key="k", time="t", within=5, how="outer"),
    "session": snet.window(snet.session(6), "k", time="t", late="emit", ns=snet.collect("n")),
    "counted": snet.window(snet.counted(4, 3), "k", ns=snet.collect("n")),
    "join": snet.join("a", "b", key="k", time="t", within=5, how="outer", late="emit"),
    "stateful": snet.stateful(number_them, "k", 0),
    "ttl": snet.stateful(number_them, "k", 0, ttl=9, time="t"),
}


@pytest.mark.parametrize("name", NETS)
@pytest.mark.parametrize("seed", range(12))
def test_order_is_that_of_one_core_with_wild_times_replicas_and_other_branches(seed, name):
    rng = random.Random(seed)
    records = readings(seed, disorder=20)
    for record in records:
        if rng.random() < 0.02:
            record["t"] += rng.choice([-1, 1]) * 10**6
        if seed % 2:
            record["replica"] = rng.randrange(3)
        if rng.random() < 0.1:
            record["bypass"] = True
    sources = ("a", "b") if seed % 3 else ()

    outputs, _ = shuffled_run(NETS[name], records, seed, sources=sources)

    assert outputs == whole(NETS[name], records, sources=sources)
    assert any("bypass" not in output for output in outputs)
