import json

import pytest

import lpel
import snet
from hwmodel import load_chip
from hwmodel.linux.meter import MachineMeter, Measurement
from hwmodel.linux.sensors import find_sensors
from lpel.energy.measuring import Tally
from lpel.energy.metering import Metering
from lpel.wire.messages import Sensed, Spent
from lpel.wire.pickled import Pickled
from tests.lpel.energy.machines import RANGE, Machine, amd, arm, intel, replace
from tests.lpel.metrics.scraper import Reading

TOP = RANGE / 1e6


class Bench:
    """One counter, read when the test says so and on the test's clock."""

    def __init__(self, root, joules, wraps_at=RANGE):
        self.counter = Machine(root).zone("intel-rapl:0", "package-0", joules, wraps_at)
        self.now = 0.0
        self.meter = MachineMeter(find_sensors(root).sensors, lambda: self.now)
        self.meter.start()
        self.meter.stop()

    def after(self, seconds, joules):
        self.now += seconds
        replace(self.counter, "" if joules is None else round(joules * 1e6))
        taken = self.meter.take()
        return pytest.approx(taken.joules["package-0"], abs=1e-3), taken.fault


def test_the_first_reading_is_no_spike(root):
    assert Bench(root, 200_000).after(1, 200_030) == (30, None)


def test_a_counter_that_wraps_loses_nothing(root):
    assert Bench(root, TOP - 10).after(1, 20) == (30, None)


def test_a_wrap_without_a_range_is_bridged_and_owned_up_to(root):
    bench = Bench(root, 65_000, wraps_at=None)
    assert bench.after(10, 65_500) == (500, None)
    assert bench.after(1, 14) == (50, "package-0 wrapped, and does not give its range")
    assert bench.after(1, 54) == (40, None)


def test_a_gap_in_which_the_counter_could_wrap_twice_is_not_trusted(root):
    assert "could have wrapped twice" in Bench(root, 100).after(3600, 200)[1]


def test_a_counter_is_followed_through_many_wraps_while_nobody_asks(root, eventually, monkeypatch):
    bench = Bench(root, 0, wraps_at=100_000_000)
    seen = []
    sensor = type(find_sensors(root).sensors[0])
    monkeypatch.setattr(sensor, "read", lambda self, read=sensor.read: seen.append(read(self)) or seen[-1])
    bench.meter.start()
    for step in range(1, 7):
        replace(bench.counter, step * 60 % 100 * 1_000_000)
        eventually(lambda step=step: seen[-1] == step * 60 % 100)
    bench.meter.stop()
    assert bench.meter.take().joules == {"package-0": 360}


def test_a_counter_that_is_reset_is_no_spike(root):
    assert Bench(root, 5000).after(1, 3) == (0, "package-0 jumped, or was reset")


def test_a_counter_that_fails_is_neither_zero_watts_nor_a_spike_afterwards(root):
    bench = Bench(root, 1000)
    assert bench.after(1, 1030) == (30, None)
    for reading in (None, 1090):
        joules, fault = bench.after(1, reading)
        assert joules == 30
        assert "could not be read" in fault
    assert bench.after(1, 1100) == (10, None)


def test_a_counter_that_stops_is_noticed(root):
    assert Bench(root, 1000).after(5, 1000)[1] == "package-0 stood still"


@pytest.mark.parametrize(("blind", "energy"), [(0.1, "measured"), (2.0, "modelled")])
def test_only_a_short_gap_may_be_bridged(blind, energy):
    report = lpel.run(snet.map(dict), [{}], inline=True)
    report.seconds, tally = 10.0, Tally()
    tally.add(Measurement({"package-0": 300.0}, blind, "package-0 stood still"))
    tally.correct(report)
    assert (report.energy, report.joules == 300) == (energy, energy == "measured")
    assert "package-0 stood still" in report.warnings[-1]


def short_job(**options):
    return lpel.run(snet.map(dict), [{}] * 35, rate=50, inline=True, **options)


@pytest.mark.parametrize(
    ("build", "source"),
    [(intel, "package-0"), (amd, "package-0-die-0 + package-1-die-0"), (arm, "ina226/hwmon1/power1")],
)
def test_a_job_is_measured_and_the_machine_left_alone(root, kernel, endless, eventually, build, source):
    machine = kernel(build(root))
    before = machine.settings()

    def is_true(report):
        watts = float((root / "watts").read_text()) * len(report.sensor_joules)
        return report.seconds > 0.6 and report.mean_watts == pytest.approx(watts, rel=0.05)

    with lpel.launch(inline=True) as session:
        job = endless(session)
        # The kernel may be late with a count, which matters less the longer the job runs.
        eventually(lambda: is_true(job.report()))
        job.stop()
        report = job.wait()
    assert (report.energy, report.energy_source, report.warnings) == ("measured", source, [])
    assert report.joules == pytest.approx(sum(report.sensor_joules.values()))
    assert report.job_joules + report.other_jobs_joules + report.idle_joules == pytest.approx(report.joules)
    assert all("watts" in row and "measured watts" not in row for row in report.timeline)
    assert machine.settings() == before
    assert not (root / "run").exists()


def test_prometheus_and_top_get_the_measured_energy(root, kernel, endless, eventually, command):
    kernel(intel(root))
    with lpel.launch(inline=True, metrics_port=0) as session:
        job = endless(session)
        eventually(lambda: Reading(session).sum("sensor_energy_joules_total", energy="measured"))
        shown = command("top", session.metrics_url, "--interval", "0.1").stdout
        job.cancel()
    assert "\nmeasured energy " in shown


def test_a_gap_is_not_exported_as_measured():
    chip = load_chip(cluster_cpus=1)
    metering = Metering(chip, "none", 1.0)
    metering.keep_totals()
    for gap in [(), (1.0, "it stood still", ("package-0",))]:
        metering.handle(Sensed(Measurement({"package-0": 30.0}, *gap), []))
        metering.handle(Spent(1.0, Pickled(chip.top), [1.0]))
    samples = metering.samples()
    assert samples["sensor_energy_joules_total", "package-0", "measured"] == 30
    assert [samples["energy_joules_total", energy] for energy in ("measured", "modelled")] == [30, 5]


def test_a_job_shorter_than_the_governors_period_has_a_timeline(root):
    report = lpel.run(snet.map(dict), [{}] * 3, inline=True)
    assert report.timeline
    assert all(row["watts"] > 0 < row["t"] <= report.seconds for row in report.timeline)


def test_a_machine_without_sensors_names_its_model(root):
    Machine(root)
    report = short_job()
    assert (report.energy, report.warnings) == ("modelled", [])
    assert "dynamic_watts 5, leakage_watts 0, idle_share 0.1" in report.energy_source


def test_a_counter_that_never_moves_is_not_reported_as_zero_watts(root):
    intel(root)
    report = short_job()
    assert report.energy == "modelled"
    assert report.joules > 0
    assert "energy is modelled, because package-0" in report.warnings[0]


def test_a_counter_that_only_root_may_read_is_not_reported_as_zero_watts(root, unprivileged, program):
    intel(root)
    (root / "sys/class/powercap/intel-rapl:0/energy_uj").chmod(0)
    report = json.loads(unprivileged("run", *program, "--output", "out.jsonl", "--json").stdout)
    assert report["energy"] == "modelled"
    assert report["joules"] > 0
    [obstacle] = json.loads(unprivileged("doctor", "--json").stdout)["measuring_obstacles"]
    assert "energy_uj: Permission denied" in obstacle["cause"]
    assert "deploy/90-lpel.rules" in obstacle["remedy"]


def test_an_emulated_chip_stays_modelled_beside_real_sensors(root, kernel):
    kernel(intel(root))
    assert short_job(chip="scc-island").energy == "modelled"


def test_energy_between_jobs_belongs_to_neither(root, endless, eventually):
    machine = Machine(root)
    counter = machine.zone("intel-rapl:0", "package-0", joules=100)
    with lpel.launch(inline=True) as session:
        for start in (100, 500):
            replace(counter, start * 1_000_000)
            job = endless(session)
            eventually(lambda job=job: job.report().records_in)
            replace(counter, (start + 7) * 1_000_000)
            job.stop()
            assert job.wait().sensor_joules == {"package-0": 7}
