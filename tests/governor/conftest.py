import pytest

from governor import Observation
from hwmodel import load_chip


class Bench:
    """Shows a policy one made-up period after another, and follows its decisions."""

    def __init__(self, policy, chip="scc", mhz=400):
        self.policy = policy
        self.setting = load_chip(chip).setting(mhz)
        self.at = 0.0

    def show(self, *, offered=100.0, finished=100.0, waiting_cores=0.0, backlog=0, seconds=None, **more):
        seconds = seconds or self.policy.period
        self.at += seconds
        seen = Observation(self.at, seconds, self.setting, offered, finished, waiting_cores, backlog, **more)
        decision = self.policy.decide(seen)
        if decision.mhz is not None:
            self.setting = self.setting.chip.setting(decision.mhz, top_voltage=decision.top_voltage)
        return decision

    @property
    def mhz(self):
        return [round(mhz) for mhz in self.setting.mhz]


@pytest.fixture
def bench():
    return Bench
