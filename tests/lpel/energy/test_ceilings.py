"""A processor that does not deliver the frequency that it is asked for."""

import pytest

from governor import Decision, Policy
from hwmodel.linux import steering
from hwmodel.linux.chip import controlled_chip
from hwmodel.linux.control import controllable_policies
from hwmodel.linux.remote import Reading
from lpel.conductor.conductor import Conductor
from lpel.energy.governing import Governing
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled
from tests.lpel.energy.machines import intel


class Flat(Policy):
    period = 0.25

    def decide(self, observation):
        return Decision(observation.chip.frequencies[-1], f"{observation.chip.frequencies[-1]:.0f}")


class Laptop:
    """One core under a policy that wants top speed, on a virtual clock."""

    def __init__(self, root):
        intel(root, range(1))
        self.chip = controlled_chip(controllable_policies(root, None))
        self.conductor, self.governing = Conductor(self.chip, Flat.period, 1.0), Governing(Flat())
        self.at, self.asked, self.believed = 0.0, None, None
        self.send(m.AgentJoined("agent", "", "", "no sensors", (0,)))
        self.send(m.Submit(1, "job", Pickled(), [m.StageShape("a", successors=(1,))]))

    def send(self, event):
        for message in self.conductor.step(event, self.at):
            if isinstance(message, m.Steer) and message.mhz:
                self.asked = message.mhz[0]
            elif isinstance(message, m.Observed):
                decided = self.governing.handle(message)
                self.believed = int(decided.reason)
                self.send(decided)

    def run(self, mhz, *, busy=1.0, readings=8):
        for _ in range(readings):
            self.at += 0.25
            self.conductor.scheduler.cpu[0] += 0.25 * busy
            clocks = [Reading(0, round(self.asked * 1000), round(mhz * 1000))]
            self.send(m.Reading("agent", 0, m.Sensed(None, [], clocks)))
            self.send(m.Wake())


def test_the_governor_plans_with_what_is_delivered_and_notices_when_that_rises_again(root):
    laptop = Laptop(root)
    top, lower = laptop.chip.frequencies[-1], laptop.chip.frequencies[4]
    laptop.run(lower)
    assert (laptop.believed, laptop.asked) == (round(lower), top)
    assert laptop.conductor.scheduler.real_speeds == (1.0,)
    laptop.run(top, readings=1)
    assert (laptop.believed, laptop.asked) == (top, top)


@pytest.mark.parametrize("dip", [{"busy": 0.1}, {"readings": 4}], ids=["idle", "brief"])
def test_a_low_reading_alone_is_no_ceiling(root, dip):
    laptop = Laptop(root)
    top = laptop.chip.frequencies[-1]
    for _ in range(3):
        laptop.run(1000, **dip)
        assert laptop.believed == top
        laptop.run(top, readings=1)


def test_a_clock_is_read_once_it_has_settled(root, monkeypatch):
    machine = intel(root, range(2))
    (root / "run/lpel").mkdir(parents=True)
    machine.put(machine.cpufreq / "policy1", scaling_cur_freq=2_100_000)
    policies = controllable_policies(root, None)
    held, top = steering.Steering(root, policies, pytest.fail), policies[1].speeds[-1]
    held.set([top, top])
    monkeypatch.setattr(steering, "_SETTLING_SECONDS", 1e6)
    assert held.readings() == []
    monkeypatch.setattr(steering, "_SETTLING_SECONDS", -1)
    assert held.readings() == [(1, top, 2_100_000)]
