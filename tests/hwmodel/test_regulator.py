import random

import pytest

from hwmodel import load_chip
from hwmodel.regulator import Regulator

ISLAND, SCC = load_chip("scc-island"), load_chip("scc")


def state(regulator):
    return max(regulator.setting.mhz), max(regulator.setting.volts)


def test_voltage_rises_before_frequency():
    regulator = Regulator(ISLAND.setting(400))
    regulator.request(ISLAND.top, 1.0)
    assert (state(regulator), regulator.next_change) == ((400, 1.1), 1.010)
    regulator.advance(1.010)
    assert (state(regulator), regulator.next_change) == ((800, 1.1), None)


def test_voltage_falls_after_frequency():
    regulator = Regulator(ISLAND.top)
    regulator.request(ISLAND.setting(400), 0.0)
    assert state(regulator) == (400, 1.1)
    regulator.advance(0.010)
    assert state(regulator) == (400, 0.8)


def test_a_frequency_that_needs_no_new_voltage_applies_at_once():
    regulator = Regulator(ISLAND.setting(100))
    regulator.request(ISLAND.setting(200), 0.0)
    assert (state(regulator), regulator.next_change) == ((200, 0.7), None)


def test_one_regulator_serves_the_islands_in_turn():
    regulator = Regulator(SCC.setting(400))
    regulator.request(SCC.top, 0.0)
    fast_tiles = []
    while (at := regulator.next_change) is not None:
        regulator.advance(at)
        fast_tiles.append((round(at, 6), regulator.setting.mhz.count(800)))
    assert fast_tiles == [(n / 100, 4 * n) for n in range(1, 7)]


@pytest.mark.parametrize("name", ["scc", "rk3588"])
@pytest.mark.parametrize("seed", range(5))
def test_no_tile_ever_outruns_a_voltage_that_has_settled(name, seed):
    chip, draw = load_chip(name), random.Random(seed)
    regulator, now, ramp = Regulator(chip.top), 0.0, chip.voltage_change_seconds
    history = [(-1.0, chip.top)]
    for _ in range(200):
        asked_at = now + draw.expovariate(1 / ramp / 2)
        while (now := regulator.next_change) is not None and now < asked_at:
            regulator.advance(now)
            history.append((now, regulator.setting))
        now = asked_at
        wanted = chip.setting([draw.choice(chip.frequencies) * draw.random() for _ in chip.tiles])
        regulator.request(wanted, now)
        history.append((now, regulator.setting))
    for index, (at, setting) in enumerate(history):
        # A voltage counts only once it has been applied for a whole ramp.
        oldest = next((n for n in range(index, -1, -1) if history[n][0] <= at - ramp * 0.999), 0)
        for tile, mhz in zip(chip.tiles, setting.mhz, strict=True):
            volts = min(earlier.volts[tile.island] for _, earlier in history[oldest : index + 1])
            assert mhz <= tile.kind.fastest_at(volts)
    regulator.advance(now + 1)
    assert regulator.setting == wanted
