import pytest

import lpel
from governor import Fixed
from hwmodel import ChipError, load_chip
from hwmodel.hull import ladder

PROFILE = """
format = 1
name = "leaky"
[kinds.core]
dynamic_watts = 1
leakage_watts = 4
idle_share = 0
points = [{ mhz = 250, volts = 1 }, { mhz = 1000, volts = 1 }]
sleep = [%s]
[[islands]]
kind = "core"
tiles = [0]
"""
STATES = """
{ after_seconds = 0.1, wake_seconds = 0.05, watts = 0 },
{ after_seconds = 0, wake_seconds = 0.01, watts = 1 },
"""


@pytest.fixture
def chip(tmp_path):
    def load(states=STATES):
        (tmp_path / "leaky.toml").write_text(PROFILE % states)
        return load_chip(tmp_path / "leaky.toml")

    return load


def test_a_core_sinks_into_deeper_states_and_takes_longer_to_leave_them(chip):
    # The second record finds the core in the light state, after 0.04 s there.
    trace = lpel.Trace([0, 0.19, 1], [1, 1, 1], 1)
    report = lpel.simulate(trace=trace, service=0.1, chip=chip(), governor=Fixed(1000))
    working, dozing = 0.15 + 0.11 + 0.15, 0.04 + 0.1
    assert (report.seconds, report.latency_max) == pytest.approx((1.15, 0.15))
    assert report.joules == pytest.approx(5 * working + 1 * dozing)


def test_where_racing_to_sleep_is_cheaper_the_governor_races(chip):
    assert [rung.setting.mhz for rung in ladder(chip())[1:]] == [(1000,)]
    job = {"trace": lpel.Trace([0], [40], 40), "service": 0.1, "latency": 2}
    slow, target = lpel.compare(chip=chip(), governors=[Fixed(250), "target"], **job).rows()[:2]
    assert 0 < target["above_floor"] < 0.8 < slow["above_floor"]


def test_a_sleep_state_must_save_power(chip):
    with pytest.raises(ChipError, match="draws 5 W a core in a sleep state, but only 4 W before it"):
        chip("{after_seconds = 0, wake_seconds = 0, watts = 5}")
