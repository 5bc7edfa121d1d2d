from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import linprog

from hwmodel import load_chip
from hwmodel.hull import ladder
from hwmodel.power import draw
from lpel.simulation.attainable import attainable_floor
from lpel.simulation.floor import Load, fluid_floor

ISLAND = load_chip("scc-island")


def floor_joules(arrivals, costs, chip, latency, late_share=0.01, ordered=True, floor=fluid_floor):
    return floor([Load.of(arrivals, costs, latency, ordered)], chip, late_share)


def least_joules(arrivals, dues, costs, chip, end):
    """By linear programming: each record's work and the chip's mix of rungs, in each interval."""
    times = np.unique([0, end, *arrivals, *dues])
    rungs, spans = ladder(chip), len(times) - 1
    speeds, watts = [rung.speed for rung in rungs], [rung.watts for rung in rungs]
    each_span, records = np.eye(spans), len(costs)
    allowed = ((times[:-1] >= np.c_[arrivals]) & (times[1:] <= np.c_[dues])).ravel()
    solved = linprog(
        [*watts * spans, *[0] * allowed.size],
        A_ub=np.hstack([-np.kron(each_span, speeds), np.tile(each_span, records)]),
        b_ub=np.zeros(spans),
        A_eq=np.block(
            [
                [np.kron(each_span, np.ones(len(rungs))), np.zeros((spans, allowed.size))],
                [np.zeros((records, spans * len(rungs))), np.kron(np.eye(records), np.ones(spans))],
            ]
        ),
        b_eq=[*np.diff(times), *costs],
        bounds=[(0, None)] * (spans * len(rungs)) + [(0, None if free else 0) for free in allowed],
    )
    return solved.fun if solved.success else np.inf


def random_job(seed, records):
    random = np.random.default_rng(seed)
    return np.sort(random.integers(0, 16, records)) / 4, random.uniform(0.1, 1.3, records)


@pytest.mark.parametrize("chip", ["scc-island", "rk3588"])
@pytest.mark.parametrize("seed", range(12))
def test_with_no_record_late_the_floor_is_the_optimum(chip, seed):
    arrivals, costs = random_job(seed, 12)
    optimum = least_joules(arrivals, arrivals + 1, costs, load_chip(chip), arrivals[-1] + 1)
    assert floor_joules(arrivals, costs, load_chip(chip), 1, late_share=0) == pytest.approx(optimum)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_no_choice_of_late_records_gets_under_the_floor(seed, ordered):
    arrivals, costs = random_job(seed, 8)
    end, optima = arrivals[-1] + 0.5, []
    for late in combinations(range(8), 2):
        dues = np.array([end if n in late else arrivals[n] + 0.5 for n in range(8)])
        if ordered:
            dues = np.minimum.accumulate(dues[::-1])[::-1]
        optima.append(least_joules(arrivals, dues, costs, ISLAND, end))
    floor = floor_joules(arrivals, costs, ISLAND, 0.5, late_share=0.25, ordered=ordered)
    assert 0.85 * min(optima) < floor <= min(optima) + 1e-6


def test_a_speed_between_two_points_is_priced_as_their_mix():
    slow, fast = (draw(ISLAND.setting(mhz)).full for mhz in (267, 400))
    halfway = 8 * (1 / 3 + 1 / 2) / 2
    assert floor_joules([0], [halfway * 10], ISLAND, 10) == pytest.approx(10 * (slow + fast) / 2)


def test_there_is_no_floor_for_more_work_than_the_chip_can_do():
    assert floor_joules([0, 0], [5, 5], ISLAND, 1) is None


def least_on_single_cores(arrivals, dues, costs, chip, end):
    """By linear programming, for equal cores: each record's seconds at each frequency, in each interval."""
    times = np.unique([0, end, *arrivals, *dues])
    settings, resting = [chip.setting(mhz) for mhz in chip.frequencies], ladder(chip)[0].watts
    speeds = [setting.speeds[0] for setting in settings]
    watts = [(draw(setting).full - resting) / chip.cores for setting in settings]
    spans, records, points = len(times) - 1, len(costs), np.ones(len(speeds))
    allowed = (times[:-1] >= np.c_[arrivals]) & (times[1:] <= np.c_[dues])
    solved = linprog(
        watts * spans * records,
        A_ub=np.vstack(
            [np.kron(np.eye(records * spans), points), np.tile(np.kron(np.eye(spans), points), records)]
        ),
        b_ub=[*(allowed * np.diff(times)).ravel(), *chip.cores * np.diff(times)],
        A_eq=np.kron(np.eye(records), np.tile(speeds, spans)),
        b_eq=costs,
    )
    return solved.fun + resting * end


@pytest.mark.parametrize("seed", range(6))
def test_the_attainable_floor_is_close_under_the_best_schedule_on_single_cores(seed):
    arrivals, costs = random_job(seed, 12)
    optimum = least_on_single_cores(arrivals, arrivals + 1.4, costs, ISLAND, arrivals[-1] + 1.4)
    floor = floor_joules(arrivals, costs, ISLAND, 1.4, late_share=0, floor=attainable_floor)
    assert max(0.9 * optimum, floor_joules(arrivals, costs, ISLAND, 1.4)) < floor <= optimum + 1e-6


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_no_choice_of_late_records_gets_under_the_attainable_floor(seed, ordered):
    arrivals, costs = random_job(seed, 6)
    end, optima = arrivals[-1] + 1.4, []
    for late in combinations(range(6), 3):
        dues = np.array([end if n in late else arrivals[n] + 1.4 for n in range(6)])
        if ordered:
            dues = np.minimum.accumulate(dues[::-1])[::-1]
        optima.append(least_on_single_cores(arrivals, dues, costs, ISLAND, end))
    floor = floor_joules(arrivals, costs, ISLAND, 1.4, 0.5, ordered, attainable_floor)
    assert 0.8 * min(optima) < floor <= min(optima) + 1e-6


def test_the_floor_of_two_jobs_is_close_under_their_optimum():
    (early, first), (late, second) = random_job(0, 8), random_job(1, 8)
    end = max(early[-1] + 1, late[-1] + 2)
    optimum = least_joules([*early, *late], [*early + 1, *late + 2], [*first, *second], ISLAND, end)
    floor = fluid_floor([Load.of(early, first, 1, True), Load.of(late, second, 2, True)], ISLAND)
    assert 0.95 * optimum < floor <= optimum + 1e-6
