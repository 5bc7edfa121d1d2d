"""An emulated chip on real processes."""

import time

import pytest

import governor
import lpel
import snet

PROFILE = """
format = 1
name = "pair"
[kinds.core]
dynamic_watts = 1.0
points = [{ mhz = 250, volts = 0.5 }, { mhz = 1000, volts = 1.0 }]
[[islands]]
kind = "core"
tiles = [0, 1]
"""


@pytest.fixture
def chip(tmp_path):
    (tmp_path / "pair.toml").write_text(PROFILE)
    return tmp_path / "pair.toml"


def spin(record):
    until = time.thread_time() + 0.004
    while time.thread_time() < until:
        pass
    return record


@pytest.mark.parametrize(
    "where", [{"engine": "processes"}, {}, {"inline": True}], ids=["processes", "ray", "inline"]
)
def test_a_users_policy_slows_the_cores_and_the_meter_sees_it(ray_session, chip, where):
    class Slow(governor.Policy):
        period = 0.02

        def decide(self, observation):
            return governor.Decision(250, "no hurry")

    report = lpel.run(snet.map(spin), [{}] * 100, chip=chip, governor=Slow(), **where)

    assert (report.governor, list(report.decisions)) == ("Slow", ["no hurry"])
    # Two cores at 250 MHz and 0.5 V draw 2 × 0.25 × 0.5² W.
    assert report.timeline[-1]["watts"] == pytest.approx(0.125)
    assert report.joules == pytest.approx(sum(report.island_joules))
    assert report.seconds > report.cpu_seconds * report.slowdown * (1000 / report.mean_mhz) / 2 * 0.9


def test_a_policy_that_raises_fails_the_job_and_is_named(engine, chip):
    class Broken(governor.Policy):
        def decide(self, observation):
            return observation.nonsense

    with pytest.raises(governor.GovernorError, match="'Broken' raised AttributeError"):
        lpel.run(snet.map(spin), [{}] * 1000, chip=chip, governor=Broken, engine=engine)
