"""Plays the kernel for a tree: counters and gauges follow the frequencies that its files ask for.

The CPUs listed in the file `working` draw power; without that file all do. While the file `daemon` exists,
a power daemon keeps putting the limits back. The file `watts` shows the present draw.
"""

import contextlib
import os
import sys
import time
from pathlib import Path

from tests.lpel.energy.machines import RANGE, replace

IDLE_WATTS = 2.0


def cpu_watts(mhz):
    return mhz / 1000 + (mhz / 1000) ** 3 / 4


def watts(root):
    total, working = IDLE_WATTS, root / "working"
    for policy in root.glob("sys/devices/system/cpu/cpufreq/policy*"):
        if (root / "daemon").exists():
            replace(policy / "scaling_min_freq", int((policy / "cpuinfo_min_freq").read_text()))
            replace(policy / "scaling_max_freq", int((policy / "cpuinfo_max_freq").read_text()))
        is_userspace = (policy / "scaling_governor").read_text() == "userspace\n"
        khz = int((policy / ("scaling_setspeed" if is_userspace else "scaling_max_freq")).read_text())
        cpus = set((policy / "affected_cpus").read_text().split())
        total += cpu_watts(khz / 1000) * len(
            cpus & set(working.read_text().split()) if working.exists() else cpus
        )
    return total


def play(root):
    counters = [path for path in root.glob("sys/class/powercap/*/energy_uj") if not path.is_symlink()]
    parent, drawn, before = os.getppid(), IDLE_WATTS, time.monotonic()
    while os.getppid() == parent:
        now = time.monotonic()
        for counter in counters:
            replace(counter, (int(counter.read_text()) + round(drawn * (now - before) * 1e6)) % RANGE)
        # An ordinary file is empty for a moment while it is written.
        with contextlib.suppress(ValueError, OSError):
            drawn = watts(root)
        for gauge in root.glob("sys/class/hwmon/*/power1_input"):
            replace(gauge, round(drawn * 1e6))
        replace(root / "watts", drawn)
        before = now
        time.sleep(0.01)


if __name__ == "__main__":
    play(Path(sys.argv[1]))
