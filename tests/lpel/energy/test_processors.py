"""Sibling threads, boost, hybrid parts and containers, on trees shaped like those of real machines."""

import json

import pytest

from hwmodel import ChipError, load_chip
from hwmodel.linux import calibration
from hwmodel.linux.chip import calibrated, controlled_chip
from hwmodel.linux.control import controllable_policies
from hwmodel.linux.cpufreq import read_state
from hwmodel.linux.sensors import find_sensors
from hwmodel.linux.steering import Steering
from tests.lpel.energy.machines import GENERIC, Machine, intel

CPU = "sys/devices/system/cpu"


def laptop(root, siblings_in="sysfs"):
    """Two fast cores with two threads each, and two small cores."""
    machine, cores = Machine(root, range(6)), [0, 0, 4, 4, 8, 9]
    for cpu, core in enumerate(cores):
        base, top, perf = (2_000_000, 4_000_000, 52) if cpu < 4 else (1_500_000, 3_000_000, 30)
        machine.policy([cpu], "intel_pstate", "powersave", "powersave", 400_000, top, base_frequency=base)
        machine.put(f"{CPU}/cpu{cpu}/acpi_cppc", highest_perf=perf)
        if siblings_in == "sysfs":
            threads = ",".join(str(n) for n, other in enumerate(cores) if other == core)
            machine.put(f"{CPU}/cpu{cpu}/topology", thread_siblings_list=threads)
    entries = [f"processor\t: {n}\nphysical id\t: 0\ncore id\t\t: {core}\n" for n, core in enumerate(cores)]
    machine.put("proc", cpuinfo="\n".join(entries) if siblings_in == "cpuinfo" else "")
    machine.put("sys/devices/cpu_atom", cpus="4-5")
    return machine


def server(root, listed, fastest, boost):
    machine = Machine(root, range(2))
    more = {"scaling_available_frequencies": " ".join(map(str, listed)), "freqdomain_cpus": "0 1"}
    for cpu in machine.cpus:
        machine.policy([cpu], "acpi-cpufreq", "schedutil", GENERIC, listed[-1], listed[0], **more)
        machine.put(f"{CPU}/cpufreq/policy{cpu}", cpuinfo_max_freq=fastest)
    machine.put(f"{CPU}/cpufreq", boost=boost)
    return machine


def steering_of(root, policies):
    (root / "run/lpel").mkdir(parents=True)
    warnings = []
    return Steering(root, policies, warnings.append), warnings


@pytest.mark.parametrize("siblings_in", ["sysfs", "cpuinfo"])
def test_every_physical_core_is_taken_before_a_second_thread(root, siblings_in):
    laptop(root, siblings_in)
    taken = {n: [policy.cpus for policy in controllable_policies(root, n)] for n in (2, 3, 5)}
    assert taken == {2: [(0,), (2,)], 3: [(0,), (2,), (4,)], 5: [(0, 1), (2,), (4,), (5,)]}


def test_one_package_is_filled_first_and_each_die_may_number_its_cores_afresh(root):
    machine = intel(root, range(8))
    entries = [f"processor\t: {n}\nphysical id\t: {n % 2}\ncore id\t\t: {n // 2 % 2}\n" for n in range(8)]
    machine.put("proc", cpuinfo="\n".join(entries))
    for cpu in machine.cpus:
        machine.put(f"{CPU}/cpu{cpu}/topology", die_id=cpu // 4)
    assert [policy.cpus for policy in controllable_policies(root, 4)] == [(0,), (2,), (4,), (6,)]


def test_small_cores_that_share_a_cache_share_a_clock(root):
    machine = laptop(root)
    for cpu in (4, 5):
        machine.put(f"{CPU}/cpu{cpu}/cache/index2", shared_cpu_list="4-5")
    assert [policy.cpus for policy in controllable_policies(root, None)] == [(0, 1), (2, 3), (4, 5)]


def test_without_a_base_frequency_the_firmware_says_what_is_guaranteed(root):
    machine = Machine(root, [0])
    machine.policy([0], "intel_cpufreq", "schedutil", GENERIC, 400_000, 3_600_000)
    machine.put(f"{CPU}/cpu0/acpi_cppc", guaranteed_perf=9, highest_perf=36, nominal_freq=3600)
    assert controllable_policies(root, None)[0].guaranteed == 900_000


def test_doctor_shows_the_cpus_that_it_would_take(root, command):
    laptop(root)
    assert json.loads(command("doctor", "--cores", "2", "--json").stdout)["cpus"] == [0, 2]
    assert "on CPUs 0,2,4-5\n" in command("doctor", "--cores", "4").stdout
    assert "1 to 6 CPUs" in command("doctor", "--cores", "7").stderr


def test_an_unused_sibling_is_set_with_its_core_and_put_back(root):
    machine = laptop(root)
    found = machine.settings()
    steering, _ = steering_of(root, controllable_policies(root, 1))
    steering.set([400_000])
    assert [read_state(root, f"policy{n}").highest for n in range(3)] == [400_000, 400_000, 4_000_000]
    steering.release()
    assert machine.settings() == found


def test_a_small_core_does_less_in_a_cycle(root):
    laptop(root)
    assert controlled_chip(controllable_policies(root, None)).top.speeds == pytest.approx(
        [1] * 4 + [30 / 52] * 2
    )


@pytest.mark.parametrize(
    ("listed", "fastest", "boost", "mhz"),
    [
        ([2_200_000, 1_900_000, 1_500_000], 3_300_000, 1, (1500, 1900, 3300)),
        ([2_200_000, 1_900_000, 1_500_000], 3_300_000, 0, (1500, 1900, 2200)),
        ([2_401_000, 2_400_000, 1_200_000], 2_401_000, 1, (1200, 2400, 3000)),
        ([2_401_000, 2_400_000, 1_200_000], 2_401_000, 0, (1200, 2400)),
    ],
)
def test_the_top_listed_frequency_counts_as_what_boost_makes_of_it(root, listed, fastest, boost, mhz):
    server(root, listed, fastest, boost)
    chip = controlled_chip(controllable_policies(root, None))
    assert (chip.frequencies, len(chip.islands)) == (mhz, 1)


def test_boost_is_asked_for_by_its_listed_frequency_and_is_no_fault(root):
    machine = server(root, [2_200_000, 1_900_000, 1_500_000], 3_300_000, 1)
    steering, warnings = steering_of(root, controllable_policies(root, None))
    steering.set([3_300_000])
    machine.put(f"{CPU}/cpufreq/policy0", scaling_cur_freq=3_290_000)
    for _ in range(5):
        steering.check()
    assert (read_state(root, "policy0").speed, warnings) == (2_200_000, [])


def test_calibration_goes_by_the_work_done_above_the_guaranteed_frequency(root, tmp_path):
    machine = intel(root, range(1))
    machine.put(f"{CPU}/cpufreq/policy0", base_frequency=2_000_000)
    policies = controllable_policies(root, None)
    # Its power limit holds it at 2.5 GHz.
    ran = {khz: min(khz, 2_500_000) for khz in policies[0].frequencies}
    steps = [calibration.Step(khz, (real / 1e6) ** 2, real / 7) for khz, real in ran.items()]
    curve = calibration.fit_curve(policies, steps, 0)
    (tmp_path / "laptop.toml").write_text(calibration._profile("laptop", policies, 1.0, [curve]))
    profile = load_chip(tmp_path / "laptop.toml")

    [policy] = calibrated(policies, profile)
    assert controlled_chip([policy], profile).frequencies[-3:] == (2000, 2300, 2500)
    assert policy.frequency_for(2_500_000) == 2_600_000


def test_a_profile_with_an_island_for_each_thread_still_fits_its_machine(root, tmp_path):
    server(root, [2_200_000, 1_500_000], 2_200_000, 0)
    points = "[{ mhz = 1500.0, volts = 0.8 }, { mhz = 2200.0, volts = 1 }]"
    kind = f'format = 1\nname = "old"\n[kinds.policy0]\ndynamic_watts = 2\npoints = {points}\n'
    islands = [f'[[islands]]\nkind = "policy0"\ntiles = [{n}]\n' for n in range(2)]
    (tmp_path / "old.toml").write_text(kind + "".join(islands))
    profile = load_chip(tmp_path / "old.toml")

    chip = controlled_chip(controllable_policies(root, None), profile)
    assert [(len(tile.cores), tile.kind) for tile in chip.tiles] == [(2, profile.tiles[0].kind)]
    with pytest.raises(ChipError, match="other cores or frequencies"):
        controlled_chip(controllable_policies(root, 1), profile)


def test_a_container_is_told_of_the_mask_and_measures_through_another_path(root):
    machine = Machine(root)
    link = machine.put("sys/class/powercap") / "intel-rapl:0"
    link.symlink_to("../../devices/virtual/powercap/intel-rapl/intel-rapl:0")
    [obstacle] = find_sensors(root).obstacles
    assert "masked" in obstacle.cause and "modprobe" not in obstacle.remedy

    machine.put("host/powercap/intel-rapl/intel-rapl:0", name="package-0", energy_uj=5_000_000)
    assert [(sensor.name, sensor.read()) for sensor in find_sensors(root).sensors] == [("package-0", 5)]


def test_dram_is_counted_only_when_it_is_named(root, monkeypatch):
    machine = Machine(root)
    for socket in (0, 1):
        machine.zone(f"intel-rapl:{socket}", f"package-{socket}", joules=100 * socket)
        machine.zone(f"intel-rapl:{socket}:0", "dram")
    assert [sensor.name for sensor in find_sensors(root).sensors] == ["package-0", "package-1"]
    monkeypatch.setenv("LPEL_SENSORS", "package-0, dram")
    names = [sensor.name for sensor in find_sensors(root).sensors]
    assert names == ["package-0", "package-0/dram", "package-1/dram"]
