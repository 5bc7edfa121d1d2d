"""The conductor of a cluster's machines, with stewards that answer on the test's clock."""

from dataclasses import dataclass

import pytest

from governor import Decision, Policy, choose_policy
from hwmodel import load_chip
from hwmodel.linux.chip import controlled_chip
from hwmodel.linux.control import controllable_policies
from hwmodel.linux.meter import Measurement
from lpel.cluster.seating import Seating
from lpel.conductor.nodes import ClusterConductor
from lpel.runtime.local import LocalInstance
from lpel.wire import messages as m
from lpel.wire.pickled import Pickled
from tests.lpel.cluster.test_parts import FixedCostCore, submit
from tests.lpel.energy.machines import arm, intel


@dataclass
class NodeAgent:
    watts: float | None
    is_silent: bool = False
    mhz: list | None = None
    since: float = 0.0


class Cluster(LocalInstance):
    def __init__(self, chip=None, governor=None):
        chip, self.heard = chip or load_chip(cluster_cpus=2), []
        policy = choose_policy(governor, chip)
        super().__init__(chip, policy, 1.0, [FixedCostCore()] * chip.cores, self.heard.append)
        self.conductor = ClusterConductor(chip, policy.period, 1.0)
        self._metering.keep_totals()
        self.now, self.stewards = 100.0, {}

    def join(self, name, watts, machine=None, seat=None):
        self.stewards[name] = NodeAgent(watts)
        controls = (tuple(seat.tiles), Pickled(seat.chip)) if seat else ()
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

    def _carry_out(self, order):
        if not isinstance(order, m.ToAgent):
            return super()._carry_out(order)
        steward = self.stewards[order.steward]
        if type(order) is m.Steer:
            steward.since, steward.mhz = self.now if steward.mhz is None else steward.since, order.mhz
        elif not steward.is_silent:
            assert steward.mhz is not None
            seconds, steward.since = self.now - steward.since, self.now
            measurement = Measurement({"package": steward.watts * seconds}) if steward.watts else None
            self._events.append(m.Reading(order.steward, order.round, m.Sensed(measurement, [])))
        return None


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
    assert {steward.mhz for steward in cluster.stewards.values()} == {None}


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
    samples = cluster._metering.samples()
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
    cluster.stewards["b"].is_silent = True
    cluster.work(2)
    cluster.stewards["b"].is_silent = False
    cluster.work(later)
    report = cluster.end()

    assert (report.energy, "b left, or did not answer" in report.warnings[0]) == (energy, True)
    assert energy == "modelled" or report.mean_watts == pytest.approx(110)


def test_a_steward_whose_loss_is_known_before_it_joins_is_not_waited_for():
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


def test_a_vacant_seat_fits_only_a_node_of_the_same_make(makes):
    (board, server), seating = makes, Seating()
    seating.take("a", board, may_add=True)
    seat = seating.take("b", server, may_add=True)
    assert (seat.tiles, seat.cores) == (range(2, 4), range(6, 8))
    assert [tile.cores for tile in seating.chip.tiles] == [range(4), range(4, 6), range(6, 7), range(7, 8)]

    seating.vacate("b")
    assert seating.take("c", board, may_add=False) is None
    assert seating.take("d", server, may_add=False) is seat


class ByCores(Policy):
    """Like most, it takes the chip to stay as it first saw it."""

    sees_jobs, chip = True, None

    def decide(self, observation):
        self.chip = self.chip or observation.chip
        assert self.chip.cores == len(observation.busy) >= observation.waiting_cores
        assert all(observation.busy[run.core] for job in observation.jobs for run in job.running)
        return Decision([{2: 1100, 6: 1200, 8: 0}[self.chip.cores]] * len(self.chip.tiles), "by cores")


def test_the_governor_plans_with_just_the_nodes_that_are_there(makes):
    (board, server), seating = makes, Seating()
    first = seating.take("a", board, may_add=True)
    cluster = Cluster(seating.chip, ByCores)
    cluster._cores *= 2
    cluster._throttles *= 2

    def frequencies():
        cluster.work(2)
        return [steward.mhz for steward in cluster.stewards.values()]

    cluster.join("a", 5, seat=first)
    cluster.start()
    assert frequencies() == [[1200, 2400]]

    second = seating.take("b", server, may_add=True)
    for instruction in cluster.conductor.grow(m.Grown(Pickled(seating.chip)), cluster.now):
        cluster._carry_out(instruction)
    assert frequencies() == [[1200, 2400]]
    cluster.join("b", 50, seat=second)
    for core in second.cores:
        cluster.tell(m.CoreJoined(core))
    assert frequencies() == [[600, 800], [800, 800]]

    for core in first.cores:
        cluster.tell(m.CoreLost(core))
    cluster.tell(m.AgentLost("a"))
    assert frequencies()[1] == [1100, 1100]
    assert cluster.end().status == "cancelled"
