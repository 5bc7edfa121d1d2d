import itertools
import json

import numpy as np
import pytest

import lpel
import snet
from governor import GOVERNORS, Fixed
from governor.choice import FOR_DEADLINES
from hwmodel import load_chip
from lpel.energy.timeline import MAX_ROWS, Timeline
from lpel.simulation.scenario import make_scenario
from lpel.simulation.workload import abridge

STEADY = lpel.Trace([0], [100], 10)
ISLAND = {"chip": "scc-island"}


@snet.box
def double(n):
    return {"twice": 2 * n}


@snet.box
def parity(n):
    return {"odd": n % 2}


def numbers(count):
    return ({"n": n} for n in range(count))


def test_time_and_energy_follow_from_the_model():
    report = lpel.simulate(trace=STEADY, service=0.2, governor=Fixed(400))
    assert (report.records_out, report.energy, report.cpu_seconds) == (100, "modelled", pytest.approx(20))
    assert (report.seconds, report.latency_p99) == pytest.approx((10.3, 0.4))
    # The chip starts at top speed, and lowers its six voltages in turn after the first period.
    assert report.joules == pytest.approx(85.8 * 0.1 + 37.67 * 10.2, rel=0.003)


def test_a_simulation_repeats_exactly_and_the_seed_changes_it(traces):
    options = {"trace": traces / "bursts.csv", "service": 0.2, "spread": 0.25, "peak_load": 0.7, "latency": 2}
    first, again, other = (lpel.simulate(seed=seed, **options) for seed in (1, 1, 2))
    assert first == again
    assert first.joules != other.joules


def scenario(**options):
    return make_scenario(None, None, None, options)


def test_work_is_relative_and_spread_replaces_it():
    trace = lpel.Trace([0, 1], [1, 1], 2, work=[10, 30])
    assert scenario(trace=trace, service="200ms").jobs[0].totals == pytest.approx([0.1, 0.3])
    assert scenario(trace=trace, service=0.2, spread=0).jobs[0].totals == pytest.approx([0.2, 0.2])
    drawn = scenario(trace=lpel.Trace([0], [20_000], 100), service=0.2, spread=0.25).jobs[0].totals
    assert (np.mean(drawn), np.std(drawn)) == pytest.approx((0.2, 0.05), rel=0.02)


def test_stages_share_the_cost():
    report = lpel.simulate(trace=STEADY, service=0.3, stages=3)
    assert [stage.cpu_seconds for stage in report.stages] == pytest.approx([10] * 3)


@pytest.mark.parametrize("chip", ["scc", "rk3588"])
def test_a_peak_load_sets_the_busiest_two_seconds(traces, chip):
    job = scenario(trace=traces / "web_counts.csv", service=0.05, spread=0.25, peak_load=0.7, chip=chip)
    times, costs = np.array(job.jobs[0].arrivals), np.array(job.jobs[0].totals)
    busiest = max(costs[(times >= start) & (times < start + 2)].sum() for start in times)
    assert busiest / 2 / sum(load_chip(chip).top.speeds) == pytest.approx(0.7, rel=0.01)


def test_a_huge_trace_is_abridged_at_its_true_rates():
    huge = lpel.Trace([1800.0 * n for n in range(10_000)], [9000, 27_000] * 5000, 18e6)
    short, [note] = abridge(huge)
    assert 50_000 <= short.records < 50_300
    assert [count / short.times[1] for count in short.counts[:2]] == pytest.approx([5, 15])
    assert "180,000,000 records" in note
    assert "first 334 of its 10,000 rows" in note
    assert abridge(STEADY) == (STEADY, [])


def test_a_net_really_runs_and_is_charged_by_box():
    results = []

    class Keep(lpel.Sink):
        def write(self, records):
            results.extend(records)

    service = {"double": "30ms", "parity": 0.01}
    report = lpel.simulate(double >> parity, numbers(50), Keep(), rate=10, service=service, governor="max")
    assert results == [{"n": n, "twice": 2 * n, "odd": n % 2} for n in range(50)]
    assert (report.cpu_seconds, report.latency_p99) == pytest.approx((2, 0.04))


def test_a_net_and_its_trace_give_the_same_comparison():
    options = {"latency": 1.25, "governors": ["target"], **ISLAND}
    # Sums of quarters are exact, so rounding cannot tip a decision in one run alone.
    of_net = lpel.compare(double, numbers(100), trace=STEADY, service=lambda box, record: 0.25, **options)
    of_trace = lpel.compare(trace=STEADY, service=0.25, **options)
    assert of_net.floor_joules == pytest.approx(of_trace.floor_joules)
    assert of_net.reports["target"].joules == pytest.approx(of_trace.reports["target"].joules, rel=0.01)


def test_a_fold_still_gives_its_results_in_a_comparison():
    net = parity >> snet.fold("odd", n=snet.count())
    comparison = lpel.compare(net, numbers(40), rate=20, service={"parity": 0.1}, governors=["ema"], **ISLAND)
    assert (comparison.reports["ema"].status, comparison.reports["ema"].records_out) == ("finished", 2)


def test_a_comparison_covers_one_span_and_nothing_in_time_is_under_the_floor(traces):
    comparison = lpel.compare(
        trace=traces / "web_counts.csv", speedup=20, service=0.015, latency=0.3, **ISLAND
    )
    assert list(comparison.reports) == [
        *(g for g in GOVERNORS if g not in FOR_DEADLINES),
        comparison.best_fixed,
    ]
    assert {report.seconds for report in comparison.reports.values()} == {comparison.seconds}
    assert all(row["above_floor"] > 0 for row in comparison.rows() if row["meets_target"])
    assert json.loads(comparison.to_json())["rows"] == comparison.rows()
    assert "modelled energy" in str(comparison)


def test_the_best_fixed_frequency_is_the_slowest_in_time():
    options = {"trace": STEADY, "service": 0.2, "governors": ["max"]}
    assert lpel.compare(latency=0.55, **options).best_fixed == "fixed 320 MHz"
    hopeless = lpel.compare(latency=0.1, **options)
    assert hopeless.best_fixed is None
    assert "no fixed frequency" in str(hopeless)


def test_records_that_are_left_undone_count_as_backlog_and_as_late():
    # Of 100 a second, 20 are done, so at the end the oldest that is left has waited about 8.8 s.
    trace = lpel.Trace([0], [1000], 10)
    [row] = lpel.compare(trace=trace, service=0.4, latency=1, governors=["max"], **ISLAND).rows()
    assert (row["backlog"], row["meets_target"]) == (pytest.approx(784, abs=8), False)
    assert row["latency_p99"] == pytest.approx(8.7, abs=0.15)


def test_a_full_timeline_still_adds_up_to_the_energy():
    timeline = Timeline()
    for n in range(5 * MAX_ROWS):
        timeline.add({"t": n, "watts": 10 if n % 2 else 100}, 9 if n % 2 else 1)
    rows = timeline.rows(0)
    assert MAX_ROWS / 2 <= len(rows) <= MAX_ROWS
    assert [row["watts"] for row in rows] == pytest.approx([19] * len(rows))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"service": None}, "Give service"),
        ({"service": -1}, "service must be a positive duration"),
        ({"service": {"a": 1}}, "one duration"),
        ({"latency": "soon"}, "latency must be"),
        ({"speedup": 0}, "speedup must be a positive"),
        ({"speedup": 2, "peak_load": 0.5}, "give one"),
        ({"speedup": 1e-9}, "would last"),
        ({"service": 1e9}, "would last"),
        ({"peak_load": 70}, "a share of the chip"),
        ({"peak_load": 0.7}, "all the records together"),
        ({"peak_load": 0.001}, "at one instant"),
        ({"spread": 25}, "spread is a share"),
        ({"spread": 0.2, "seed": -1}, "seed"),
        ({"stages": 0}, "stages must be"),
        ({"rate": 5}, "rate is for a net"),
        ({"trace": None}, "needs a trace"),
        ({"trace": lpel.Trace([0], [1], 1, work=[0])}, "mean cost in the trace is 0"),
        (
            {"net": double, "source": [{"n": 1}], "service": {"triple": 1}},
            "'triple', but the net has only double",
        ),
        ({"net": double, "source": [{"n": 1}], "stages": 2}, "for a trace alone"),
    ],
)
def test_options_that_make_no_sense_are_explained(options, cause):
    with pytest.raises(lpel.OptionError, match=cause):
        lpel.simulate(**{"trace": STEADY, "service": 0.2} | options)


def test_an_endless_source_is_refused(monkeypatch):
    monkeypatch.setattr("lpel.simulation.rehearsal.MAX_RECORDS", 1000)
    with pytest.raises(lpel.InputError, match="a source that ends"):
        lpel.simulate(double, itertools.repeat({"n": 1}), service=0.1)


def test_a_box_that_raises_fails_the_simulation():
    with pytest.raises(snet.BoxError, match="double"):
        lpel.simulate(double, [{"n": None}], service=0.1)
