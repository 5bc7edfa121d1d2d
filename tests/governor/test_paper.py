import pytest

import lpel
from governor import Ema, Paper, PaperDfs

AT_ONCE = {"overload_alpha": 1, "waiting_alpha": 1}


@pytest.mark.parametrize(
    ("finished", "waiting", "mhz"),
    [(100, 3.1, 320), (10, 3.1, 320), (79, 3.0, 533), (80, 3.0, 400), (100, 0, 400), (150, 0, 400)],
)
def test_the_papers_table(bench, finished, waiting, mhz):
    run = bench(Paper(**AT_ONCE))
    run.show(finished=finished, waiting_cores=waiting)
    assert run.mhz == [mhz] * 24


def test_the_predictors_start_at_zero_and_are_smoothed(bench):
    run = bench(Paper(overload_alpha=0.5, waiting_alpha=0.25))
    signals = [run.show(finished=60, waiting_cores=4).signals for _ in range(2)]
    assert [s["overload"] for s in signals] == pytest.approx([0.2, 0.3])
    assert [s["waiting"] for s in signals] == pytest.approx([1, 1.75])


def test_overload_is_zero_when_nothing_arrives(bench):
    assert bench(Paper()).show(offered=0, finished=5).signals["overload"] == 0


def test_one_change_shows_before_the_next_is_made(bench):
    run = bench(Paper(**AT_ONCE, period=1))
    changes = [run.show(waiting_cores=40, longest_service=2).mhz is not None for _ in range(7)]
    assert changes == [True, False, False, True, False, False, True]


@pytest.mark.parametrize(("policy", "volts"), [(Paper, 0.7), (PaperDfs, 1.1)])
def test_only_dvfs_lowers_the_voltage(bench, policy, volts):
    run = bench(policy())
    for _ in range(100):
        run.show(waiting_cores=48)
    assert (set(run.mhz), set(run.setting.volts)) == ({100}, {volts})


def test_a_chip_whose_clusters_have_reached_their_slowest_holds(bench):
    assert bench(Paper(**AT_ONCE), "rk3588", 0).show(waiting_cores=8).mhz is None


def test_ema_scales_the_waiting_threshold_to_the_cores(bench):
    assert bench(Ema(), "scc-island").show().signals["waiting_threshold"] == 0.5


def test_ema_slows_down_for_a_slow_sink_and_goes_flat_out_for_a_waiting_source(bench):
    assert bench(Ema()).show(finished=0, backlog=1000, sink_waiting=True).mhz == 320
    assert bench(Ema()).show(source_waiting=True).mhz == 800


def test_ema_recovers_from_a_steady_overload_of_a_tenth_and_paper_never_does():
    # A lull takes both down to 100 MHz, where the chip does 300 records a second. Then 333 arrive.
    trace = lpel.Trace([0, 20], [20, 20_000], 80)
    reports = lpel.compare(trace=trace, service=0.02, governors=["paper", "ema"]).reports
    paper, ema = ([row for row in reports[name].timeline if row["t"] > 30] for name in ("paper", "ema"))
    assert {round(row["mhz"]) for row in paper} == {100}
    assert reports["paper"].records_cancelled > 1900
    assert max(row["backlog"] for row in ema) < 150
    assert reports["ema"].latency_p99 < 0.5
