"""The conductor of a cluster's machines, with agents that answer on the test's clock."""

from dataclasses import dataclass

import pytest

from governor import Decision, Policy, choose_policy
from hwmodel import load_chip
from hwmodel.linux.chip import controlled_chip
from hwmodel.linux.control import controllable_policies
from hwmodel.linux.meter import Measurement
from hwmodel.throttle import Throttle
from lpel.conductor.clients import Peer
from lpel.runtime.local import LocalInstance
from lpel.runtime.placement import Offer, Placement
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled
from tests.lpel.conductor.test_conductor import FixedCostCore, submit
from tests.lpel.energy.machines import arm, intel


@dataclass
class FakeAgent:
    watts: float | None
    is_silent: bool = False
    mhz: list | None = None
    since: float = 0.0


class Cluster(LocalInstance):
    def __init__(self, chip=None, governor=None):
        chip, self.heard = chip or load_chip(cluster_cpus=2), []
        policy = choose_policy(governor, chip)
        super().__init__(chip, policy, 1.0, [FixedCostCore()] * chip.cores, self.heard.append)
        self.metering.keep_totals()
        self.now, self.agents = 100.0, {}

    def join(self, name, watts, machine=None, slot=None):
        self.agents[name] = FakeAgent(watts)
        self.router.join(Peer(m.Hello(name), self._obey), self.now)
        controls = (slot.tiles, Pickled(slot.make)) if slot else ()
        self.tell(m.AgentJoined(name, name, machine or name, None if watts else "it has none", *controls))

    def tell(self, message):
        self.send(message, self.now)

    def wait(self, seconds):
        until = self.now + seconds
        while self.next_time <= until:
            self.now = self.next_time
            self.advance(self.now)
        self.now = until

    def start(self, job=1):
        self.tell(submit(job))

    def work(self, seconds):
        """A record of job 1 takes a second."""
        for _ in range(seconds):
            self.tell(m.Batch(1, 1, b"", [self.now]))
            self.wait(1)
            self.tell(m.Acknowledge(1))

    def end(self, job=1):
        self.tell(m.Cancel(job))
        self.wait(10)
        return [one.report.open() for one in self.heard if type(one) is m.Reported][-1]

    def _obey(self, order):
        agent = self.agents[order.agent]
        if type(order) is m.Steer:
            agent.since, agent.mhz = self.now if agent.mhz is None else agent.since, order.mhz
        elif not agent.is_silent:
            assert agent.mhz is not None
            seconds, agent.since = self.now - agent.since, self.now
            measurement = Measurement({"package": agent.watts * seconds}) if agent.watts else None
            self._events.append(m.Reading(order.agent, order.round, m.Sensed(measurement, [])))


def cluster_of(**watts):
    cluster = Cluster()
    for name, one in watts.items():
        cluster.join(name, one)
    cluster.wait(7)
    cluster.start()
    return cluster


def test_machines_are_added_up_over_just_the_time_of_each_job():
    cluster = cluster_of(a=10, b=100)
    cluster.work(3)
    cluster.start(2)
    cluster.wait(0.01)
    short = cluster.end(2)
    report = cluster.end()

    assert short.sensor_joules == pytest.approx({"a/package": 0.1, "b/package": 1})
    assert [row["watts"] for row in short.timeline] == pytest.approx([110])
    assert (report.energy, report.joules, report.warnings) == ("measured", pytest.approx(110 * 13.01), [])
    assert {round(row["watts"]) for row in report.timeline} == {110}
    assert {agent.mhz for agent in cluster.agents.values()} == {None}


def test_nodes_of_one_machine_count_once_and_stand_in_for_each_other():
    cluster = cluster_of(a=10)
    cluster.work(1)
    cluster.wait(0.2)
    cluster.join("twin", 10, machine="a")
    cluster.join("blind", None, machine="a")
    cluster.work(1)
    cluster.wait(0.1)
    cluster.tell(m.AgentLost("a"))
    cluster.work(1)
    report = cluster.end()

    assert (report.sensor_joules, report.warnings) == (pytest.approx({"a/package": 33}), [])


def test_a_machine_counts_from_when_it_joins_until_it_leaves():
    cluster = cluster_of(a=10)
    cluster.work(5)
    cluster.join("b", 100)
    cluster.work(10)
    cluster.wait(0.25)
    cluster.tell(m.AgentLost("b"))
    cluster.work(5)
    report = cluster.end()

    assert report.sensor_joules == pytest.approx({"a/package": 202.5, "b/package": 1025}, rel=0.01)
    assert "is filled in at mean power: b left, or did not answer" in report.warnings[0]


def test_a_moment_with_a_node_that_has_no_sensors_makes_the_whole_report_modelled():
    cluster = cluster_of(a=10)
    cluster.work(100)
    cluster.join("virtual", None)
    cluster.work(1)
    cluster.tell(m.AgentLost("virtual"))
    report = cluster.end()

    assert (report.energy, report.sensor_joules) == ("modelled", {})
    assert report.warnings == ["energy is modelled, because on virtual, it has none"]
    samples = cluster.metering.samples()
    assert samples["sensor_energy_joules_total", "a/package", "measured"] == pytest.approx(1010)
    assert samples["energy_joules_total", "measured"] == pytest.approx(1000)
    assert samples["energy_joules_total", "modelled"] == pytest.approx(5.5)


def test_a_cluster_without_any_sensors_is_modelled_without_complaint():
    cluster = cluster_of(a=None, b=None)
    cluster.work(2)
    report = cluster.end()

    assert (report.energy, report.warnings) == ("modelled", [])
    assert all("measured watts" not in row for row in report.timeline)


@pytest.mark.parametrize(("later", "energy"), [(0, "modelled"), (100, "measured")])
def test_a_silent_node_delays_a_report_but_is_neither_free_nor_counted_twice(later, energy):
    cluster = cluster_of(a=10, b=100)
    cluster.work(2)
    cluster.agents["b"].is_silent = True
    cluster.work(2)
    cluster.agents["b"].is_silent = False
    cluster.work(later)
    report = cluster.end()

    assert (report.energy, "b left, or did not answer" in report.warnings[0]) == (energy, True)
    assert energy == "modelled" or report.mean_watts == pytest.approx(110)


def test_an_agent_whose_loss_is_known_before_it_joins_is_not_waited_for():
    cluster = cluster_of(a=10)
    cluster.tell(m.AgentLost("late"))
    cluster.join("late", None)
    cluster.work(1)

    assert cluster.end().energy == "measured"


@pytest.fixture
def makes(tmp_path):
    """A board with six cores in two islands, and a machine with two in two."""
    machines = arm(tmp_path / "arm"), intel(tmp_path / "intel", range(2))
    return [controlled_chip(controllable_policies(machine.root, None)) for machine in machines]


def test_a_vacant_slot_fits_only_a_node_of_the_same_make(makes):
    (board, server), placement = (Offer(make.cores, make) for make in makes), Placement()
    [slot] = placement.fill({"a": board, "b": server}, grows=True)["b"]
    assert (slot.tiles, slot.cores) == ((2, 3), [6, 7])
    assert [tile.cores for tile in placement.chip.tiles] == [range(4), range(4, 6), range(6, 7), range(7, 8)]

    placement.vacate("b")
    assert placement.fill({"c": board}) == {}
    assert placement.fill({"d": server, "e": server}) == {"d": [slot]}
    placement.vacate("d")
    assert placement.fill({"f": server}, grows=True) == {"f": [slot]}
    assert placement.chip.cores == 8


class ByCores(Policy):
    """Like most, it takes the chip to stay as it first saw it."""

    sees_jobs, chip = True, None

    def decide(self, observation):
        self.chip = self.chip or observation.chip
        assert self.chip.cores == len(observation.busy) >= observation.waiting_cores
        assert all(observation.busy[run.core] for job in observation.jobs for run in job.running)
        return Decision([{2: 1100, 6: 1200, 8: 0}[self.chip.cores]] * len(self.chip.tiles), "by cores")


def test_the_governor_plans_with_just_the_nodes_that_are_there(makes):
    (board, server), placement = (Offer(make.cores, make) for make in makes), Placement()
    [first] = placement.fill({"a": board}, grows=True)["a"]
    cluster = Cluster(placement.chip, ByCores)
    cluster._cores *= 2
    cluster._throttles += [Throttle(1.0), Throttle(1.0)]

    def frequencies():
        cluster.work(2)
        return [agent.mhz for agent in cluster.agents.values()]

    cluster.join("a", 5, slot=first)
    cluster.start()
    assert frequencies() == [[1200, 2400]]

    [second] = placement.fill({"b": server}, grows=True)["b"]
    cluster.tell(m.Grown(Pickled(placement.chip)))
    assert frequencies() == [[1200, 2400]]
    cluster.join("b", 50, slot=second)
    for core in second.cores:
        cluster.router.join(Peer(m.Hello("core", core), cluster.tell_core), cluster.now)
    assert frequencies() == [[600, 800], [800, 800]]

    for core in first.cores:
        cluster.tell(m.CoreLost(core))
    cluster.tell(m.AgentLost("a"))
    assert frequencies()[1] == [1100, 1100]
    assert cluster.end().status == "cancelled"
