"""Keyed state in the real runtime, inline and on cores."""

import csv
import itertools
import math
import os
import runpy
import threading
from pathlib import Path

import duckdb
import pytest

import lpel
import snet
from tests.snet.state import oracle
from tests.snet.state.driver import readings, whole
from tests.snet.state.oracle import STATISTICS

EXAMPLE = Path(__file__).parents[3] / "examples" / "daily_temperature.py"


@pytest.fixture(params=["inline", "cores"])
def instance(request):
    if request.param == "cores":
        yield request.getfixturevalue("session")
    else:
        with lpel.launch(inline=True, cores=2) as inline:
            yield inline


def run(instance, net, source, **options):
    job = instance.submit(net, source, **options)
    return list(job), job.report()


@pytest.mark.parametrize("seed", range(3))
def test_folds_and_windows_equal_sql(instance, seed):
    records = readings(seed, count=1000, disorder=15)
    sliding = snet.window(
        snet.sliding(12, 4), "k", time="t", lateness=5, late="count", max_jump=math.inf, **STATISTICS
    )
    sessions = snet.window(snet.session(8), "k", time="t", lateness=15, **STATISTICS)

    assert run(instance, snet.fold("k", **STATISTICS), records)[0] == oracle.fold(records)
    assert run(instance, sessions, records)[0] == oracle.sessions(records, 8)
    windows, report = run(instance, sliding, records)
    assert windows == oracle.fixed_windows(records, 12, 4, 0, 5)
    assert report.records_late == len(oracle.late_for_fixed_windows(records, 12, 4, 0, 5)) > 0


@pytest.mark.parametrize(("seed", "how"), [(0, "inner"), (1, "left"), (2, "outer")])
def test_joins_of_merged_sources_equal_sql(instance, seed, how):
    records = readings(seed, count=3000)
    sides = {name: [record for record in records if record["source"] == name] for name in "ab"}
    pairs, report = run(
        instance, snet.join("a", "b", key="k", time="t", within=6, how=how), lpel.merge(**sides)
    )
    assert oracle.numbers_of_pairs(pairs) == oracle.pairs(records, 6, 6, how)
    assert report.records_late == 0


def test_a_paced_replay_gives_the_same_windows_in_the_same_order(instance):
    records = readings(7, disorder=20)
    net = snet.window(10, "k", time="t", idle=0, late="emit", ns=snet.collect("n"))
    assert run(instance, net, records, rate=1000)[0] == whole(net, records)


def test_windows_feed_windows_and_each_replica_has_its_own(instance):
    records = readings(8, count=1000)
    tens = snet.window(10, "source", time="t", n=snet.count()).split("k")
    hundreds = snet.window(100, time="start", records=snet.sum("n"))
    expected = [
        (w["start"], w["records"]) for w in oracle.fixed_windows([r | {"k": ""} for r in records], 100, 100)
    ]
    assert [(w["start"], w["records"]) for w in run(instance, tens >> hundreds, records)[0]] == expected


def test_a_key_keeps_its_order_and_its_core_while_keys_use_all_cores(session):
    def follow(previous, record):
        return record["n"], record | {"previous": previous, "process": os.getpid()}

    records = [{"k": n % 100, "n": n} for n in range(20_000)]
    outputs, report = run(session, snet.stateful(follow, "k"), records)

    assert [output["previous"] for output in outputs] == [None] * 100 + list(range(19_900))
    assert len({(output["k"], output["process"]) for output in outputs}) == 100
    assert len({output["process"] for output in outputs}) == report.cores


@pytest.mark.parametrize("time", ["t", snet.ARRIVAL])
def test_a_window_on_a_live_source_that_falls_silent_closes(instance, time):
    closed, timed_out = threading.Event(), []

    def source():
        yield {"t": 0.05}
        timed_out.append(not closed.wait(20))

    counts = []
    for window in instance.submit(snet.window("100ms", time=time, idle="100ms", n=snet.count()), source()):
        counts.append(window["n"])
        closed.set()
    assert (counts, timed_out) == ([1], [False])


def test_state_past_the_limit_names_its_node(instance):
    net = snet.fold("n", count=snet.count(), name="hoarder")
    with pytest.raises(snet.StateLimit, match="fold 'hoarder'"):
        run(instance, net, ({"n": n} for n in itertools.count()), state_limit="1MB")


def test_closed_windows_stay_under_a_limit_that_all_windows_would_pass(instance):
    records = [{"t": n, "load": f"{n:4000}"} for n in range(10_000)]
    net = snet.window(10, "load", time="t", lateness=0, n=snet.count())
    # A whole batch may be in the state before its windows close.
    assert len(run(instance, net, records, state_limit="20MB")[0]) == len(records)


def test_an_error_names_the_step_and_the_record(instance):
    with pytest.raises(snet.BoxError, match=r"(?s)fold 'total' needs a number.*record: \{'v': '2'\}"):
        run(instance, snet.fold(total=snet.sum("v")), [{"v": 1}, {"v": "2"}])


def test_the_daily_temperatures_equal_sql(instance):
    example = runpy.run_path(str(EXAMPLE))
    with example["READINGS"].open(newline="") as file:
        days, _ = run(instance, example["net"], list(csv.DictReader(file)))

    sql = """SELECT strftime(timestamp, '%Y-%m-%d 00:00:00') AS day, count(*), min(value), max(value),
             avg(value) FROM read_csv(?) GROUP BY day ORDER BY day"""
    expected = duckdb.execute(sql, [str(example["READINGS"])]).fetchall()
    assert [
        (d["start"], d["readings"], d["low"], d["high"], pytest.approx(d["mean"])) for d in days
    ] == expected
