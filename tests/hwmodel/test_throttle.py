import pytest

from hwmodel import load_chip
from hwmodel.throttle import Throttle, host_slowdown


def test_work_is_stretched_but_sleep_is_not():
    throttle = Throttle(0.25)
    throttle.hold(10.0, cpu_seconds=1.0, slept_seconds=2.0)
    assert throttle.until == 16.0


def test_a_change_of_speed_applies_to_the_work_that_is_left():
    throttle = Throttle(0.5)
    throttle.hold(0.0, 1.0)
    throttle.change(1.0, 0.125)
    assert throttle.until == 5.0
    throttle.change(6.0, 1.0)
    assert throttle.until == 5.0


@pytest.mark.parametrize(("overslept", "paid_back"), [(0.005, 0.005), (3.0, 0.02), (-0.1, 0)])
def test_oversleep_is_taken_off_the_next_hold_up_to_a_limit(overslept, paid_back):
    throttle = Throttle(1.0)
    throttle.hold(0.0, 1.0)
    throttle.release(1.0 + overslept)
    throttle.hold(10.0, 1.0)
    assert throttle.wake == pytest.approx(11.0 - paid_back)


@pytest.mark.parametrize(
    ("chip", "cpus", "slowdown"), [("scc", 2, 48), ("scc-island", 64, 1), ("host", 1, 1)]
)
def test_an_emulated_chip_is_fitted_into_half_the_host(chip, cpus, slowdown):
    assert host_slowdown(load_chip(chip), cpus) == slowdown
