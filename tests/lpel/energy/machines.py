"""Trees of sysfs and proc, laid out as the kernel's documentation describes them."""

import contextlib
import ctypes
import os
import uuid
from pathlib import Path

import psutil

RANGE = 262_143_328_850
WRITABLE = ("scaling_governor", "scaling_min_freq", "scaling_max_freq")
KEEPER = "hwmodel.linux.keeper"
GENERIC = "conservative ondemand userspace powersave performance schedutil"

_DROP_CAPABILITY, _DAC_OVERRIDE, _DAC_READ_SEARCH = 24, 1, 2
_prctl = ctypes.CDLL(None).prctl


class Machine:
    """With nothing added, it is a virtual machine."""

    def __init__(self, root, cpus=range(4)):
        self.root = Path(root)
        self.cpus = list(cpus)
        self.cpufreq = self.root / "sys/devices/system/cpu/cpufreq"
        self.cpufreq.mkdir(parents=True, exist_ok=True)
        self.record = self.root / "run/lpel/cpufreq.json"
        listed = ",".join(map(str, self.cpus))
        self.put("proc/self", status=f"Name:\tpython\nCpus_allowed_list:\t{listed}", cgroup="0::/")
        self.put("proc/sys/kernel/random", boot_id=uuid.uuid4())
        self.put("sys/devices/system/cpu", online=listed)

    def put(self, folder, **files):
        (folder := self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            replace(folder / name, value)
        return folder

    def policy(self, cpus, driver, governor, governors, lowest, highest, **more):
        listed = " ".join(map(str, cpus))
        self.put(
            self.cpufreq / f"policy{cpus[0]}",
            affected_cpus=listed,
            related_cpus=listed,
            scaling_driver=driver,
            scaling_governor=governor,
            scaling_available_governors=governors,
            scaling_setspeed="<unsupported>",
            scaling_min_freq=lowest,
            scaling_max_freq=highest,
            cpuinfo_min_freq=lowest,
            cpuinfo_max_freq=highest,
            **more,
        )

    def zone(self, folder, name, joules=50_000, wraps_at=RANGE):
        files = {"name": name, "energy_uj": int(joules * 1e6)}
        if wraps_at:
            files["max_energy_range_uj"] = wraps_at
        return self.put(f"sys/class/powercap/{folder}", **files) / "energy_uj"

    def settings(self):
        return {
            policy.name: tuple((policy / name).read_text().strip() for name in WRITABLE)
            for policy in self.cpufreq.glob("policy*")
        }

    def joules(self):
        """What the first package has counted."""
        return int((self.root / "sys/class/powercap/intel-rapl:0/energy_uj").read_text()) / 1e6

    def files(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


def replace(path, value):
    """A reader of sysfs never sees half a value."""
    draft = path.with_name(f".{path.name}")
    draft.write_text(f"{value}\n")
    draft.replace(path)


def give_up_privilege():
    """For `preexec_fn`: the modes of files then bind the new process, even if the tests run as root."""
    if os.geteuid() == 0:
        for capability in (_DAC_OVERRIDE, _DAC_READ_SEARCH):
            assert _prctl(_DROP_CAPABILITY, capability, 0, 0, 0) == 0


def keeper_of(root):
    """It is nobody's child, but it holds this machine's lock."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            held = Path(f"/proc/{process.pid}/fd").iterdir() if KEEPER in process.cmdline() else ()
            if root / "run/lpel" in (path.resolve() for path in held):
                return process
    raise LookupError(f"{root} has no keeper")


def intel(root, cpus=range(4)):
    machine = Machine(root, cpus)
    for cpu in cpus:
        machine.policy([cpu], "intel_pstate", "powersave", "performance powersave", 800_000, 4_200_000)
    machine.put("sys/class/powercap/intel-rapl", enabled=1)
    machine.zone("intel-rapl:0", "package-0")
    machine.zone("intel-rapl:0:0", "core")
    machine.zone("intel-rapl:0:1", "uncore")
    machine.zone("intel-rapl:1", "psys")
    machine.zone("intel-rapl-mmio:0", "package-0")
    return machine


def amd(root):
    """Two sockets of two dies. Both dies of a socket show its one counter."""
    machine = Machine(root)
    for cpu in machine.cpus:
        machine.policy([cpu], "amd-pstate-epp", "powersave", "performance powersave", 400_000, 3_700_000)
    for socket in (0, 1):
        counter = machine.zone(f"intel-rapl:{2 * socket}", f"package-{socket}-die-0", 1000 * (socket + 1))
        mirror = machine.zone(f"intel-rapl:{2 * socket + 1}", f"package-{socket}-die-1")
        mirror.unlink()
        mirror.symlink_to(counter)
    return machine


def arm(root):
    machine = Machine(root, range(6))
    clusters = [([0, 1, 2, 3], 400, [600_000, 1_200_000, 1_800_000]), ([4, 5], 1024, [800_000, 2_400_000])]
    for cpus, capacity, khz in clusters:
        listed = " ".join(map(str, reversed(khz)))
        machine.policy(
            cpus, "cpufreq-dt", "schedutil", GENERIC, khz[0], khz[-1], scaling_available_frequencies=listed
        )
        for cpu in cpus:
            machine.put(f"sys/devices/system/cpu/cpu{cpu}", cpu_capacity=capacity)
    machine.put("sys/class/hwmon/hwmon0", name="cpu_thermal", temp1_input=41_000)
    machine.put("sys/class/hwmon/hwmon1", name="ina226", power1_input=3_000_000)
    return machine
