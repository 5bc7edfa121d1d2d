"""Which CPUs are threads of one physical core, and how much work each kind of core does in a cycle."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from hwmodel.linux.cpus import CPU_FOLDER
from hwmodel.linux.tree import parse_cpus, read_or


def physical_cores(root: Path, cpus: Collection[int]) -> dict[int, int]:
    """For each CPU, the lowest-numbered thread of its core."""
    folder = root / CPU_FOLDER
    listed = {cpu: parse_cpus(read_or(folder / f"cpu{cpu}/topology/thread_siblings_list")) for cpu in cpus}
    firsts: dict[tuple[int, str, int], int] = {}
    described = {
        # Some kernels number the cores of each die afresh.
        cpu: firsts.setdefault((package, read_or(folder / f"cpu{cpu}/topology/die_id"), core), cpu)
        for cpu, (package, core) in ({} if all(listed.values()) else _in_cpuinfo(root)).items()
    }
    return {cpu: min(threads, default=described.get(cpu, cpu)) for cpu, threads in listed.items()}


def packages(root: Path, cpus: Collection[int]) -> dict[int, int]:
    shown = {cpu: read_or(root / CPU_FOLDER / f"cpu{cpu}/topology/physical_package_id") for cpu in cpus}
    described = {} if all(shown.values()) else _in_cpuinfo(root)
    return {cpu: int(text) if text else described.get(cpu, (0, 0))[0] for cpu, text in shown.items()}


def module_of(root: Path, cpu: int) -> list[int]:
    """The CPUs that share its second-level cache."""
    return parse_cpus(read_or(root / CPU_FOLDER / f"cpu{cpu}/cache/index2/shared_cpu_list"))


def top_speeds(root: Path, cpus: Collection[int]) -> dict[int, int]:
    """Each CPU's speed at its top frequency, on one scale. Empty if all do the same work in a cycle."""
    # Elsewhere than on Intel's hybrid parts, the firmware's figure only ranks equal cores.
    is_hybrid = (root / "sys/devices/cpu_atom").exists()
    for file in ("cpu_capacity", "acpi_cppc/highest_perf") if is_hybrid else ("cpu_capacity",):
        shown = {cpu: read_or(root / CPU_FOLDER / f"cpu{cpu}" / file) for cpu in cpus}
        if len(set(shown.values())) > 1 and all(map(str.isdecimal, shown.values())):
            return {cpu: int(speed) for cpu, speed in shown.items()}
    return {}


def _in_cpuinfo(root: Path) -> dict[int, tuple[int, int]]:
    """The numbers of each CPU's package and core."""
    cores = {}
    for entry in read_or(root / "proc/cpuinfo").split("\n\n"):
        fields = dict(re.findall(r"^(processor|physical id|core id)\s*: (\d+)$", entry, re.MULTILINE))
        if len(fields) == 3:
            cores[int(fields["processor"])] = int(fields["physical id"]), int(fields["core id"])
    return cores
