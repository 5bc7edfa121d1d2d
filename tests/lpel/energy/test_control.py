import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import lpel
import snet
from governor.fixed import Fixed
from hwmodel import ChipError
from lpel.runtime.janitor import kill
from tests.lpel.client.conftest import launch  # noqa: F401
from tests.lpel.client.processes import is_alive
from tests.lpel.energy.machines import Machine, amd, arm, intel, keeper_of

SLOWEST = ("powersave", "800000", "800000")
OWNER = """
import itertools, lpel, snet
from governor.fixed import Fixed
records = ({} for _ in itertools.count())
lpel.run(snet.map(dict), records, rate=20, cores=4, control=True, governor=Fixed(0), inline=True)
"""


def is_slowest(machine):
    """In every policy, so that the keeper is not in the middle of a write."""
    return set(machine.settings().values()) == {SLOWEST}


def mhz(machine, policy):
    governor, _, highest = machine.settings()[policy]
    speed = (
        (machine.cpufreq / policy / "scaling_setspeed").read_text() if governor == "userspace" else highest
    )
    return int(speed) / 1000 if speed.strip().isdecimal() else None


@pytest.mark.parametrize(
    ("build", "lowest", "latency"), [(intel, 800, None), (amd, 400, "2s"), (arm, 600, None), (arm, 600, "2s")]
)
def test_the_default_governor_slows_a_light_job_and_then_gives_the_machine_back(
    root, kernel, endless, eventually, build, lowest, latency
):
    machine = kernel(build(root))
    found = machine.settings()
    with lpel.launch(control=True, inline=True, cores=len(machine.cpus)) as session:
        assert machine.settings() == found
        job = endless(session, latency=latency)
        eventually(lambda: mhz(machine, "policy0") == lowest and job.report().energy == "measured")
        job.stop()
        report = job.wait()
        eventually(lambda: not machine.record.exists())
        assert machine.settings() == found
    assert (report.energy, report.governor) == ("measured", "target" if latency else "ema")
    assert lowest < report.mean_mhz < session.chip.top.mean_mhz


def test_cpu_time_on_a_slow_core_counts_as_less_work_and_is_not_throttled(root, tmp_path):
    def burn(record):
        until = time.thread_time() + 0.01
        while time.thread_time() < until:
            pass
        return record

    intel(root)
    options = {"control": True, "governor": Fixed(0), "inline": True, "record": tmp_path / "trace.csv"}
    report = lpel.run(snet.map(burn), [{}] * 20, rate=30, **options)
    assert report.delivered_speed is None
    [costs] = lpel.read_trace(tmp_path / "trace.csv").stages.values()
    assert min(costs) == pytest.approx(0.01 * 800 / 4200, rel=0.3)


def test_nothing_runs_while_no_job_does(root, endless, eventually):
    machine = intel(root)
    with lpel.launch(control=True, inline=True) as session:
        job = endless(session)
        eventually(machine.record.exists)
        job.cancel()
        eventually(lambda: not machine.record.exists())
        eventually(lambda: "lpel-sensors" not in [thread.name for thread in threading.enumerate()])
        keeper = keeper_of(root)
        switches = keeper.num_ctx_switches().voluntary
        time.sleep(1)
        assert keeper.num_ctx_switches().voluntary - switches <= 2
    eventually(lambda: not is_alive(keeper))


def test_a_daemon_that_keeps_writing_back_is_named_in_the_report(root, kernel, endless, eventually):
    (root / "daemon").touch()
    kernel(intel(root))
    with lpel.launch(control=True, governor=Fixed(0), inline=True) as session:
        job = endless(session)
        eventually(lambda: any("power daemon" in warning for warning in job.report().warnings))
        job.cancel()


def test_two_instances_never_control_one_machine(root, endless, eventually, command):
    machine = intel(root)
    with lpel.launch(control=True, governor=Fixed(0), inline=True, cores=4) as session:
        job = endless(session)
        eventually(lambda: is_slowest(machine))
        with pytest.raises(ChipError, match="another instance controls it"):
            lpel.launch(control=True, inline=True)
        lpel.launch(inline=True).close()
        assert "another instance controls it" in command("doctor", "--restore").stderr
        assert is_slowest(machine)
        job.cancel()
    lpel.launch(control=True, inline=True).close()


@pytest.mark.parametrize("closed", ["sys/devices/system/cpu/cpufreq/policy3/scaling_max_freq", "run"])
def test_without_permission_nothing_starts_and_nothing_changes(root, unprivileged, program, tmp_path, closed):
    machine = intel(root)
    machine.put("run")
    (root / closed).chmod(0o555)
    before = machine.files()
    done = unprivileged("run", *program, "--control", "--cores", "4", "--output", "out.jsonl")
    assert done.returncode == 1
    assert str(root / closed) in done.stderr
    assert "deploy/90-lpel.rules" in done.stderr
    assert machine.files() == before
    assert not list(tmp_path.glob("*out.jsonl*"))


def test_a_virtual_machine_cannot_be_controlled(root):
    Machine(root)
    with pytest.raises(ChipError, match="cpufreq has no policy"):
        lpel.launch(control=True)


def test_a_launch_that_fails_lets_go_of_the_machine(root):
    intel(root)
    with pytest.raises(ChipError, match="'scc' has other cores"):
        lpel.launch(control=True, chip="scc")
    lpel.launch(control=True, inline=True).close()


@pytest.fixture
def owner(root, eventually):
    """A machine, its settings as found, a process whose job holds it at its slowest, and the keeper."""
    machine = intel(root)
    found = machine.settings()
    process = subprocess.Popen([sys.executable, "-c", OWNER], start_new_session=True)
    try:
        eventually(lambda: is_slowest(machine))
        yield machine, found, process, keeper_of(root)
    finally:
        process.kill()
        process.wait()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda one: one.name)
def test_settings_come_back_after_a_signal_to_the_whole_job(owner, eventually, number):
    machine, found, process, keeper = owner
    os.killpg(process.pid, number)
    eventually(lambda: not is_alive(keeper))
    assert machine.settings() == found
    assert not machine.record.exists()


def test_settings_come_back_after_the_job_and_all_its_descendants_are_killed(owner, eventually):
    machine, found, process, keeper = owner
    kill([*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)])
    eventually(lambda: not is_alive(keeper))
    assert machine.settings() == found


def test_settings_come_back_if_the_keeper_is_killed_and_the_report_says_so(root, endless, eventually):
    machine = intel(root)
    found = machine.settings()
    with lpel.launch(control=True, governor=Fixed(0), inline=True, cores=4) as session:
        job = endless(session)
        eventually(lambda: is_slowest(machine))
        keeper_of(root).kill()
        eventually(lambda: machine.settings() == found)
        job.stop()
        assert any("left to the host" in warning for warning in job.wait().warnings)


@pytest.mark.parametrize("finisher", ["doctor", "launch", "control"])
def test_the_record_lets_another_finish_when_every_process_was_killed(owner, eventually, command, finisher):
    machine, found, process, keeper = owner
    keeper.suspend()
    process.kill()
    process.wait()
    keeper.kill()
    eventually(lambda: not is_alive(keeper))
    assert machine.settings() != found
    if finisher == "doctor":
        assert "lpel doctor --restore" in command("doctor").stdout
        assert "policy0 is back at powersave within 800 to 4200 MHz" in command("doctor", "--restore").stderr
    else:
        with lpel.launch(control=finisher == "control", inline=True) as session:
            assert len(session.chip.frequencies) == 12
    assert machine.settings() == found


@pytest.mark.parametrize("record", ["", '{"format": 2, "policies": {}}'])
def test_a_record_that_cannot_be_read_stops_control(root, record):
    intel(root).put("run/lpel", **{"cpufreq.json": record})
    with pytest.raises(ChipError, match=r"cannot read the saved settings in .*cpufreq\.json"):
        lpel.launch(control=True, inline=True)


def test_cores_are_pinned_and_no_death_loses_a_joule_or_a_setting(
    launch,  # noqa: F811
    root,
    kernel,
    endless,
    eventually,
):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    machine = kernel(intel(root, cpus))
    found = machine.settings()
    instance, actors = launch(control=True, governor=Fixed(0))

    def are_pinned():
        return sorted(core.cpu_affinity() for core in actors("Core")) == [[cpu] for cpu in cpus]

    before = machine.joules()
    job = endless(instance)
    eventually(lambda: job.report().records_out)
    begun = machine.joules()
    assert are_pinned()
    eventually(lambda: machine.joules() > begun + 5)
    dead = [actors("Meter")[0], actors("Core")[0]]
    for process in dead:
        process.kill()
    eventually(lambda: not any(map(is_alive, dead)) and actors("Meter") and are_pinned(), seconds=120)
    surely = machine.joules() - begun
    assert surely - 0.001 <= job.report().sensor_joules["package-0"] <= machine.joules() - before + 0.001
    assert is_slowest(machine)

    actors("Conductor")[0].kill()
    eventually(lambda: machine.settings() == found)
