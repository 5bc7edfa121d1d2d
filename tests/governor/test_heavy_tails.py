"""Loads on which a stock governor or one fixed frequency is hard to beat."""

import numpy as np
import pytest

import lpel
import snet
from governor.costs import Costs
from governor.gears import gears_of
from governor.jobs import Finished, Running
from governor.pacing import Pacing
from governor.rate import Rate
from governor.spread import Spread
from hwmodel import load_chip


def trace_of(work, rate, seed=0):
    times = np.random.default_rng(seed).exponential(1 / rate, len(work)).cumsum().tolist()
    return lpel.Trace(times, [1] * len(work), times[-1], list(work))


def rare(share, factor, records=2000):
    return np.where(np.random.default_rng(1).random(records) < share, factor, 1.0)


LOG_NORMAL = np.random.default_rng(1).lognormal(0, 1, 1500).clip(max=25)
LOADS = {
    "0.5% cost 30 times as much": (rare(0.005, 30), 100, "scc-island", 0.03, 1),
    "3% cost 20 times as much": (rare(0.03, 20), 90, "scc-island", 0.04, 1),
    "log-normal on unequal cores": (LOG_NORMAL, 70, "rk3588", 0.025, 0.5),
    "too long for a little core": (np.ones(800), 60, "rk3588", 0.02, 0.05),
}


@pytest.mark.parametrize("load", LOADS)
def test_it_is_in_time_on_less_energy_than_any_other_that_is(load):
    work, rate, chip, service, latency = LOADS[load]
    job = {"trace": trace_of(work, rate), "chip": chip, "service": service, "latency": latency}
    target, *others = lpel.compare(governors=["target", "ondemand"], **job).rows()
    assert target["meets_target"]
    assert all(target["joules"] < other["joules"] for other in others if other["meets_target"])


@pytest.mark.parametrize("spread", [None, 0.2], ids=["exact", "rough"])
def test_hints_let_cheap_records_run_slowly(spread):
    work = rare(0.01, 25) * np.random.default_rng(2).uniform(0.5, 1, 2000)
    job = {"trace": trace_of(work, 60), "chip": "scc-island", "service": 0.03, "latency": 1.4}
    hinted, blind = lpel.simulate(cost="work", spread=spread, **job), lpel.simulate(**job)
    assert hinted.latency_p99 <= 1.4
    assert hinted.joules < blind.joules


def test_hints_that_say_nothing_are_left_aside():
    draw, costs = np.random.default_rng(0), Costs(8, 10)
    batches = [Finished(1, cost, cost, hint) for cost, hint in draw.uniform(1, 2, (500, 2))]
    costs.learn(batches)
    assert (costs.errors, costs.expected(2, 99)) == (None, 2 * costs.mean)


def test_a_cost_for_each_record_is_told_from_one_for_each_unit_of_hint():
    costs = Costs(8, 1)
    costs.learn([Finished(1, 0.01 + n * 1e-4, 0.01 + n * 1e-4, n) for n in range(1, 99)])
    assert costs.expected(2, 1000) == pytest.approx(0.12)


def test_a_shift_of_costs_keeps_what_is_known_of_their_tail():
    costs = Costs(8, 1000)
    for cost in [*rare(0.02, 10, 1000), *[3.0] * 64]:
        costs.learn([Finished(1, cost, cost)])
    assert costs.depths.largest == pytest.approx(30, rel=0.05)


def test_a_far_costlier_kind_of_batch_is_allowed_for_before_the_first_has_finished():
    costs = Costs(8, 1)
    costs.learn([Finished(1, 0.01, 0.01)] * 100)
    costs.notice([Running(0, 0.2, 1, 0.1, 0.1)])
    assert costs.depths.largest > 0.5
    costs.learn([Finished(1, 0.12, 0.12)])
    costs.notice([])
    assert costs.depths.largest == 0.12


@pytest.mark.parametrize("draw", [np.random.Generator.lognormal, np.random.Generator.exponential])
def test_costs_beyond_all_so_far_are_expected_about_as_often_as_they_come(draw):
    random, expected = np.random.default_rng(0), []
    rarest = np.quantile(draw(random, size=500_000), 0.9999)
    for _ in range(20):
        expected.append(Spread(sorted(draw(random, size=2000).tolist()), 1000).late_share(rarest, 0))
    assert 0.5e-4 < np.mean(expected) < 3e-4


def test_rare_costs_are_hurried_only_if_they_would_hold_others_up():
    gears, spread = gears_of(load_chip("scc"), 0), Spread(sorted(rare(0.003, 30) / 100), 1)
    assert Pacing(gears, spread, 0.05, 0).mhz(0.02, 0.4, 0.01) < 300
    assert Pacing(gears, spread, 0.05, 100).mhz(0.02, 0.4, 0.01) == 800


def test_little_cores_get_no_work_that_might_hold_up_a_run_of_results():
    job = {"trace": trace_of(rare(0.01, 20, 1500), 130), "chip": "rk3588", "service": 0.02, "latency": 0.6}
    in_order, unordered = (lpel.simulate(ordered=ordered, **job) for ordered in (True, False))
    assert in_order.latency_p99 <= 0.6
    assert in_order.island_joules[0] < 0.8 * unordered.island_joules[0]


def test_the_rate_is_calm_under_a_steady_load_and_follows_a_burst_within_a_target():
    draw, rate = np.random.default_rng(0), Rate(1.0)
    steady = [rate.learn(draw.poisson(2), 0.1) for _ in range(600)][100:]
    assert np.std(steady) < 0.15 * 20
    assert [rate.learn(draw.poisson(20), 0.1) for _ in range(10)][-1] > 140


@pytest.mark.parametrize("cost", ["text", lambda record: len(record["text"])], ids=["label", "function"])
def test_a_live_job_records_its_hints_and_warns_of_records_without_one(cost, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "abc"}\n{"text": "a"}\n{}\n')
    source, recording = lpel.read(tmp_path / "in.jsonl"), tmp_path / "job.csv"
    report = lpel.run(snet.map(dict), source, cost=cost, rate=20, record=recording, inline=True)
    assert report.records_out == 3
    assert sum(lpel.read_trace(recording).work) == pytest.approx(3 + 1 + 2)
    assert "gave no hint" in report.warnings[-1]
    assert lpel.simulate(trace=recording, cost="work", latency=1).records_out == 3
