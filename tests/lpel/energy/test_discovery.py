import pytest

import lpel
from hwmodel import ChipError, load_chip
from hwmodel.linux.chip import controlled_chip
from hwmodel.linux.control import controllable_policies
from hwmodel.linux.sensors import find_sensors
from tests.lpel.energy.machines import Machine, amd, arm, intel


def names(root):
    return [sensor.name for sensor in find_sensors(root).sensors]


def test_psys_mmio_and_parts_of_a_package_are_not_counted_on_top_of_it(root):
    intel(root)
    [sensor] = find_sensors(root).sensors
    assert sensor.path.endswith("intel-rapl:0/energy_uj")


def test_mmio_serves_where_nothing_else_shows_the_package(root):
    Machine(root).zone("intel-rapl-mmio:0", "package-0")
    assert names(root) == ["package-0"]


def test_dies_that_mirror_one_counter_are_counted_once(root):
    amd(root)
    assert names(root) == ["package-0-die-0", "package-1-die-0"]


def test_dies_with_counters_of_their_own_are_all_counted(root):
    machine = Machine(root)
    machine.zone("intel-rapl:0", "package-0-die-0", joules=1000)
    machine.zone("intel-rapl:1", "package-0-die-1", joules=1200)
    machine.zone("intel-rapl-mmio:0", "package-0")
    assert names(root) == ["package-0-die-0", "package-0-die-1"]


def test_one_unreadable_socket_does_not_leave_half_a_machine_measured(root):
    machine = Machine(root)
    machine.zone("intel-rapl:0", "package-0")
    machine.zone("intel-rapl:1", "package-1").write_text("")
    survey = find_sensors(root)
    assert survey.sensors == []
    assert "intel-rapl:1/energy_uj" in survey.obstacles[0].cause


def test_a_graphics_card_is_not_taken_for_the_board(root):
    arm(root).put("sys/class/hwmon/hwmon2", name="amdgpu", power1_average=30_000_000)
    assert names(root) == ["ina226/hwmon1/power1"]


def test_rails_that_may_overlap_are_left_for_the_user_to_name(root, monkeypatch):
    arm(root).put("sys/class/hwmon/hwmon2", name="ina231", power1_input=1_000_000)
    assert names(root) == []
    assert "LPEL_SENSORS=ina226/hwmon1/power1" in find_sensors(root).obstacles[0].remedy
    monkeypatch.setenv("LPEL_SENSORS", "ina231/hwmon2/power1")
    assert names(root) == ["ina231/hwmon2/power1"]
    monkeypatch.setenv("LPEL_SENSORS", "ina")
    with pytest.raises(ChipError, match="names 'ina', but this machine has ina226"):
        find_sensors(root)


def test_a_battery_measures_only_while_it_drains(root):
    machine = Machine(root)
    battery = "sys/class/power_supply/BAT0"
    machine.put(battery, type="Battery", status="Discharging", current_now=-500_000, voltage_now=12_000_000)
    machine.put("sys/class/power_supply/mouse", type="Battery", status="Discharging", scope="Device")
    assert [(sensor.name, sensor.read()) for sensor in find_sensors(root).sensors] == [("BAT0", 6.0)]
    machine.put(battery, status="Charging")
    assert names(root) == []
    assert "Unplug" in find_sensors(root).obstacles[0].remedy


@pytest.mark.parametrize(
    ("cgroup", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 4),
        ("0::/a/b", {"a/b/cpu.max": "300000 100000", "a/cpu.max": "150000 100000"}, 2),
        ("3:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 4),
    ],
)
def test_the_host_has_no_more_cores_than_its_quota(root, cgroup, files, cores):
    machine = Machine(root)
    machine.put("proc/self", cgroup=cgroup)
    for path, text in files.items():
        folder, _, name = path.rpartition("/")
        machine.put(f"sys/fs/cgroup/{folder}", **{name: text})
    assert load_chip("host").cores == cores


def test_a_cpu_that_is_offline_or_outside_the_affinity_is_left_out(root):
    machine = intel(root)
    machine.put("sys/devices/system/cpu", online="0-1,3")
    machine.put("proc/self", status="Cpus_allowed_list:\t1-3")
    (machine.cpufreq / "policy2/affected_cpus").unlink()
    assert load_chip("host").cores == 2
    assert [policy.name for policy in controllable_policies(root, None)] == ["policy1", "policy3"]


def test_unequal_clusters_become_islands_and_the_fast_one_is_used_first(root):
    arm(root)
    chip = controlled_chip(controllable_policies(root, None))
    assert [len(tile.cores) for tile in chip.tiles] == [4, 2]
    assert chip.frequencies == (600, 800, 1200, 1800, 2400)
    assert chip.top.speeds == pytest.approx([400 / 1024] * 4 + [1, 1])
    assert [policy.cpus for policy in controllable_policies(root, 3)] == [(0,), (4, 5)]


def test_without_control_the_host_has_the_same_islands_and_needs_no_permission(root):
    machine = arm(root)
    before = machine.files()
    with lpel.launch(inline=True, cores=6) as session:
        chip = session.chip
    assert (chip.tiles, chip.is_governed) == (controlled_chip(controllable_policies(root, None)).tiles, False)
    assert machine.files() == before


def test_a_driver_that_knows_no_frequency_leaves_the_host_flat(root):
    Machine(root, [0]).policy([0], "intel_pstate", "powersave", "powersave", 0, 0)
    with lpel.launch(inline=True) as session:
        assert session.chip == load_chip("host")


def test_operating_points_stay_within_the_limits_that_the_owner_set(root):
    intel(root).put("sys/devices/system/cpu/cpufreq/policy0", scaling_max_freq=1_150_000)
    capped, free, *_ = controllable_policies(root, None)
    assert capped.frequencies == (800_000, 900_000, 1_000_000, 1_150_000)
    assert (free.frequencies[0], free.frequencies[-1], len(free.frequencies)) == (800_000, 4_200_000, 12)
