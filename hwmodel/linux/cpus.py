"""Which CPUs this process may use, and how many of them at once."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from hwmodel.linux.tree import parse_cpus, read_or

CPU_FOLDER = "sys/devices/system/cpu"


def allowed_cpus(root: Path) -> list[int]:
    """Those that are online and within this process's affinity."""
    listed = re.search(r"^Cpus_allowed_list:(.*)", read_or(root / "proc/self/status"), re.MULTILINE)
    cpus = parse_cpus(listed[1]) if listed else _affinity()
    online = set(parse_cpus(read_or(root / CPU_FOLDER / "online")))
    return [cpu for cpu in cpus if cpu in online] or cpus


def cpu_quota(root: Path) -> float | None:
    """The tightest limit of this process's control groups, in CPUs."""
    return min(_quotas(root), default=None)


def usable_count(root: Path) -> int:
    allowed, quota = len(allowed_cpus(root)), cpu_quota(root)
    return allowed if quota is None else min(allowed, math.ceil(quota))


def pin(pid: int, cpus: Iterable[int]) -> None:
    """0 is the calling thread. If the CPUs have gone offline, it runs wherever the kernel puts it."""
    with contextlib.suppress(OSError):
        os.sched_setaffinity(pid, cpus)


def _affinity() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def _quotas(root: Path) -> Iterator[float]:
    groups = re.findall(r"^\d+:([^:]*):/(.*)", read_or(root / "proc/self/cgroup"), re.MULTILINE)
    for controllers, group in groups:
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 names no controllers. A container sees its own group at the top of the mount.
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for folder in (Path(group), *Path(group).parents):
            limit = " ".join(read_or(mount / folder / name) for name in files)
            if limited := re.fullmatch(r"([1-9]\d*) ([1-9]\d*)", limit):
                yield int(limited[1]) / int(limited[2])
