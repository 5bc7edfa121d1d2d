import pytest

from governor import Ondemand, Schedutil

IDLE = [0.0] * 8


def first_core(share):
    return [share, *IDLE[1:]]


@pytest.mark.parametrize(("load", "mhz"), [(0, 100), (0.3, 320), (0.5, 400), (0.6, 533), (0.96, 800)])
def test_ondemand_takes_the_frequency_nearest_to_the_load(bench, load, mhz):
    run = bench(Ondemand(), "scc-island")
    run.show(busy=first_core(load))
    assert run.mhz == [mhz, 100, 100, 100]


def test_ondemand_jumps_to_the_top_over_its_threshold_and_the_busiest_core_counts(bench):
    run = bench(Ondemand(up_threshold=0.5), "rk3588")
    run.show(busy=[0.1, 0.51, 0, 0, 0.5, 0.1, 0, 0])
    assert run.mhz == [1800, 1800, 1200]


@pytest.mark.parametrize(
    ("share_of_top", "mhz"), [(0.05, 100), (0.3, 320), (0.39, 400), (0.41, 533), (0.6, 800)]
)
def test_schedutil_settles_a_quarter_above_the_utilisation(bench, share_of_top, mhz):
    run = bench(Schedutil(), "scc-island", 800)
    for _ in range(100):
        run.show(busy=first_core(min(share_of_top / run.setting.speeds[0], 1)))
    assert run.mhz == [mhz, 100, 100, 100]


def test_schedutils_average_halves_in_32_periods(bench):
    run = bench(Schedutil(), "scc-island", 800)
    run.show(busy=first_core(1), seconds=0.032768)
    assert run.mhz[0] == 533  # 1.25 × 0.5 × 800, rounded up.
    run.show(busy=IDLE, seconds=0.032768)
    assert run.mhz[0] == 267


def test_schedutil_remembers_a_tasks_demand_across_a_sleep(bench):
    run = bench(Schedutil(), "scc-island", 800)
    run.show(busy=first_core(1), seconds=1)
    for _ in range(60):
        decision = run.show(busy=IDLE)
    assert (run.mhz[0], decision.rests) == (100, True)
    run.show(busy=first_core(0.1))
    assert run.mhz[0] == 800
