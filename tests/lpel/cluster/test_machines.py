"""A real Ray cluster whose nodes each have an imitated machine."""

import os
import subprocess
import sys

import pytest

import lpel
import snet
from tests.lpel.api.conftest import serving
from tests.lpel.cluster.nodes import three_nodes
from tests.lpel.energy.machines import Machine, give_up_privilege, intel
from tests.lpel.metrics.scraper import Reading

pytestmark = pytest.mark.timeout(400)

CPUS = sorted(os.sched_getaffinity(0))
SLOWEST = {("powersave", "800000", "800000")}


@pytest.fixture(scope="module")
def nodes(registry, tmp_path_factory):
    with three_nodes(tmp_path_factory.mktemp("roots"), preexec_fn=give_up_privilege) as started:
        yield started


@pytest.fixture
def machines(nodes, in_memory):
    """By node. Each has one CPU, which the real machine has too."""
    built = {node: intel(in_memory / node[:8], [CPUS[n % len(CPUS)]]) for n, node in enumerate(nodes.ids)}
    for node, machine in built.items():
        nodes.put_on(node, machine.root)
    return built


def refusal(nodes):
    words = [
        sys.executable,
        "-m",
        "lpel",
        "serve",
        "--control",
        "--metrics-port=0",
        "--address",
        nodes.address,
    ]
    done = subprocess.run(words, env=nodes.environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    return done.stderr


def test_control_needs_a_machine_for_each_node(nodes, machines):
    nodes.put_on(nodes.ids[2], machines[nodes.ids[1]].root)

    assert "are nodes of one machine" in refusal(nodes)


def test_if_one_node_lacks_permission_nothing_starts_and_nothing_changes(nodes, machines):
    closed = nodes.ids[-1]
    next(machines[closed].cpufreq.glob("*/scaling_max_freq")).chmod(0o444)
    before = [machine.files() for machine in machines.values()]

    said = refusal(nodes)

    assert f"({closed[:8]}): cannot control this machine: cannot write" in said
    assert "deploy/90-lpel.rules" in said
    assert [machine.files() for machine in machines.values()] == before


def test_each_machine_is_measured_once_until_a_node_without_sensors_joins(
    nodes, machines, registry, kernel, endless, eventually, in_memory
):
    first, second, twin = nodes.ids
    nodes.put_on(twin, machines[second].root)
    real = [kernel(machines[first]), kernel(machines[second])]

    def used():
        return sum(machine.joules() for machine in real)

    with (
        serving(registry, "--address", nodes.address, environment=nodes.environment) as server,
        lpel.connect() as client,
    ):
        before = used()
        job = endless(client)
        eventually(lambda: job.report().records_in and job.report().sensor_joules, 120)
        begun = used()
        eventually(lambda: used() > begun + 20, 120)
        surely = used() - begun
        report, reading = job.report(), Reading(server)
        assert (report.energy, report.warnings) == ("measured", [])
        assert surely - 0.001 <= report.joules <= used() - before
        assert len(report.sensor_joules) == 2
        assert first[:8] in report.energy_source
        assert reading.sum("energy_joules_total", energy="measured") >= report.joules - 0.001
        assert reading.labels("sensor_energy_joules_total", "sensor") == report.sensor_joules.keys()

        virtual = nodes.add(1, Machine(in_memory / "virtual").root)
        eventually(lambda: job.report().energy == "modelled", 120)
        job.stop()
        [warning] = job.wait().warnings
        assert f"({virtual[:8]}), this machine shows no RAPL package" in warning
        assert Reading(server).sum("energy_joules_total", energy="modelled") > 0


def test_one_governor_drives_nodes_that_come_and_go_and_every_setting_comes_back(
    nodes, machines, registry, endless, eventually, in_memory
):
    def are_slowest(*which):
        return all(set(machine.settings().values()) == SLOWEST for machine in which)

    def is_as_found(machine):
        return not machine.record.exists() and set(machine.settings().values()) == {found}

    [found] = machines[nodes.ids[0]].settings().values()
    cores = len(machines)
    options = ("--control", "--address", nodes.address)
    with serving(registry, *options, environment=nodes.environment) as server, lpel.connect() as client:
        assert all(map(is_as_found, machines.values()))
        job = endless(client, latency="30s")
        eventually(lambda: are_slowest(*machines.values()), 120)

        gone = machines.pop(nodes.ids[-1])
        nodes.kill(nodes.ids[-1])
        eventually(lambda: is_as_found(gone) and job.report().cores_lost, 120)

        larger = intel(in_memory / "larger", [CPUS[-1], CPUS[-1] + 1])
        machines[nodes.add(2, larger.root)] = larger
        eventually(lambda: are_slowest(*machines.values()) and Reading(server).sum("cores") == cores + 1, 120)
        assert (client.chip.cores, len(client.chip.islands)) == (cores + 2, cores + 2)

        pins = {}
        where = snet.map(
            lambda _: {sys.modules["ray"].get_runtime_context().get_node_id(): os.sched_getaffinity(0)}
        )
        while not pins.keys() >= set(nodes.ids[:2]):
            for record in client.submit(where, [{}] * 50):
                pins |= record
        assert all(pins[node] == set(machines[node].cpus) for node in nodes.ids[:2])

        assert job.status() == "running"
        assert all(machine.record.exists() for machine in machines.values())
        server.kill()
        eventually(lambda: all(map(is_as_found, machines.values())), 120)
        with pytest.raises(lpel.InstanceError):
            job.wait()
