import random
from itertools import pairwise

import numpy as np
import pytest

from hwmodel import load_chip
from hwmodel.hull import ladder
from hwmodel.meter import Meter
from hwmodel.power import draw


def test_the_meter_keeps_each_islands_energy_apart():
    chip = load_chip("scc")
    meter = Meter(chip)
    meter.add(6.0, chip.setting([800 if tile.island == 2 else 100 for tile in chip.tiles]), [0.0] * 48)
    assert meter.joules == pytest.approx([23.9, 23.9, 85.8, 23.9, 23.9, 23.9], abs=0.05)


def test_a_core_that_idles_cheaply_is_charged_for_the_time_it_works():
    chip = load_chip("rk3588")
    idle, busy = Meter(chip), Meter(chip)
    idle.add(10.0, chip.top, [0.0] * 8)
    busy.add(10.0, chip.top, [0.0] * 7 + [2.0])
    assert np.subtract(busy.joules, idle.joules) == pytest.approx([0, 0, 2 * 0.9984 * 0.98])


def test_the_sccs_hull_leaves_out_320_mhz():
    used = {mhz for rung in ladder(load_chip("scc")) for mhz in rung.setting.mhz}
    assert used == set(load_chip("scc").frequencies) - {320}


@pytest.mark.parametrize("name", ["scc", "scc-island", "rk3588"])
def test_no_setting_and_no_load_is_under_the_hull(name):
    chip, chance = load_chip(name), random.Random(0)
    rungs = ladder(chip)
    assert all(a.price <= b.price and a.speed < b.speed for a, b in pairwise(rungs))
    assert (rungs[-1].speed, rungs[-1].watts) == pytest.approx((sum(chip.top.speeds), draw(chip.top).full))
    for _ in range(500):
        choices = chance.sample(chip.frequencies, 2)
        setting = chip.setting([chance.choice(choices) for _ in chip.tiles])
        busy = [chance.random() < 0.9 for _ in range(chip.cores)]
        watts = sum(draw(setting).idle) + np.dot(draw(setting).working, busy)
        least = np.interp(np.dot(setting.speeds, busy), [r.speed for r in rungs], [r.watts for r in rungs])
        assert watts >= least - 1e-6
