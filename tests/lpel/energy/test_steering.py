"""Against a kernel that answers each write at once, which a process behind ordinary files cannot do."""

import errno
import itertools

import pytest

from hwmodel.linux import custody, tree
from hwmodel.linux.control import controllable_policies
from hwmodel.linux.cpufreq import read_state
from hwmodel.linux.steering import Steering
from tests.lpel.energy.machines import arm, intel


class Rig:
    def __init__(self, machine, monkeypatch):
        self.machine, self.found = machine, machine.settings()
        self.ignores, self.offline, self.warnings = False, set(), []
        self._write, self._read = tree.write, tree.read
        monkeypatch.setattr(tree, "write", self.write)
        monkeypatch.setattr(tree, "read", self.read)
        (machine.root / "run/lpel").mkdir(parents=True)
        self.policies = controllable_policies(machine.root, None)
        self.steering = Steering(machine.root, self.policies, self.warnings.append)

    def read(self, path):
        if path.parent.name in self.offline:
            raise OSError(errno.EBUSY, "Device or resource busy", str(path))
        return self._read(path)

    def write(self, path, value):
        state = read_state(self.machine.root, path.parent.name)
        assert self.machine.record.exists(), "a setting was changed before it was saved"
        assert path.name != "scaling_min_freq" or value <= state.highest
        assert path.name != "scaling_max_freq" or value >= state.lowest
        assert path.name != "scaling_setspeed" or state.governor == "userspace"
        if not self.ignores:
            self._write(path, value)


@pytest.fixture
def rig(root, monkeypatch):
    return Rig(intel(root, range(2)), monkeypatch)


def test_limits_never_cross_from_any_frequency_to_any_other(rig):
    for pair in itertools.permutations(rig.policies[0].frequencies[::3], 2):
        for khz in pair:
            rig.steering.set([khz, khz])
            assert rig.machine.settings()["policy1"] == ("powersave", str(khz), str(khz))
        rig.steering.release()
        assert rig.machine.settings() == rig.found
    assert not rig.machine.record.exists()


def test_the_userspace_governor_is_used_where_there_is_one(root, monkeypatch):
    rig = Rig(arm(root), monkeypatch)
    rig.steering.set([1_200_000, 800_000])
    rig.steering.check()
    assert str(read_state(root, "policy0")) == "userspace at 1200 MHz within 600 to 1800 MHz"
    rig.steering.release()
    assert (rig.machine.settings(), rig.warnings) == (rig.found, [])


def test_a_speed_that_the_owner_had_set_comes_back(root, monkeypatch):
    machine = arm(root)
    machine.put(machine.cpufreq / "policy0", scaling_governor="userspace", scaling_setspeed=1_200_000)
    steering = Rig(machine, monkeypatch).steering
    steering.set([600_000, 800_000])
    steering.release()
    assert read_state(root, "policy0").speed == 1_200_000


def test_a_driver_that_accepts_a_write_and_ignores_it_is_found_out(rig):
    rig.ignores = True
    rig.steering.set([800_000, 800_000])
    for _ in range(5):
        rig.steering.check()
    [warning] = rig.warnings
    assert "intel_pstate ignores writes" in warning


def test_a_driver_that_shows_new_limits_but_keeps_its_speed_is_found_out(rig):
    rig.machine.put(rig.machine.cpufreq / "policy1", scaling_cur_freq=4_200_000)
    for khz in (800_000, 1_100_000) * 3:
        rig.steering.set([khz, khz])
        rig.steering.check()
    assert rig.warnings == []
    for _ in range(5):
        rig.steering.check()
    [warning] = rig.warnings
    assert "policy1 was set to 1100 MHz, but runs at 4200 MHz" in warning


def test_a_driver_that_rounds_is_not_blamed(rig):
    rig.steering.set([2_000_000, 2_000_000])
    rig.machine.put(rig.machine.cpufreq / "policy0", scaling_min_freq=1_970_000, scaling_max_freq=1_970_000)
    for _ in range(5):
        rig.steering.check()
    assert rig.warnings == []


def test_a_setting_that_another_daemon_writes_back_is_set_again_and_reported(rig):
    rig.steering.set([800_000, 800_000])
    rig.steering.check()
    rig.machine.put(
        rig.machine.cpufreq / "policy0", scaling_governor="performance", scaling_max_freq=4_200_000
    )
    rig.steering.check()
    assert rig.machine.settings()["policy0"] == ("powersave", "800000", "800000")
    assert "something else changes it" in rig.warnings[0]


def test_a_cpu_that_goes_offline_does_not_stop_the_others_and_is_restored_on_its_return(rig, root):
    rig.steering.set([800_000, 800_000])
    rig.offline = {"policy0"}
    rig.steering.set([2_000_000, 2_000_000])
    assert rig.machine.settings()["policy1"] == ("powersave", "2000000", "2000000")
    assert "policy0 is offline" in rig.warnings[0]
    rig.steering.release()
    assert list(custody.saved_states(root)) == ["policy0"]

    rig.offline = set()
    rig.steering.set([1_100_000, 1_100_000])
    rig.steering.release()
    assert rig.machine.settings() == rig.found


def test_what_the_owner_changes_between_jobs_is_kept(rig):
    rig.steering.set([800_000, 800_000])
    rig.steering.release()
    rig.machine.put(rig.machine.cpufreq / "policy0", scaling_max_freq=3_000_000)
    rig.steering.set([4_200_000, 4_200_000])
    assert rig.machine.settings()["policy0"] == ("powersave", "3000000", "3000000")
    rig.steering.release()
    assert rig.machine.settings()["policy0"] == ("powersave", "800000", "3000000")
