"""A cpufreq policy: CPUs that share a frequency, and the files through which it is set. All in kHz."""

from __future__ import annotations

import contextlib
import errno
import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, structs

from hwmodel.linux import tree
from hwmodel.linux.cpus import CPU_FOLDER, allowed_cpus
from hwmodel.linux.remedies import ControlError

POLICY_FOLDER = f"{CPU_FOLDER}/cpufreq"

# For drivers that list no frequencies. Governors that move a step at a time need few steps.
_MOST_STEPS = 12
_STEP_KHZ = 100_000
# Drivers round a request to what the hardware has.
_ROUNDING = 0.04


class State(Struct, frozen=True, forbid_unknown_fields=True):
    """All that is ever changed of a policy. Only the userspace governor has a `speed`."""

    governor: Annotated[str, Meta(pattern=r"^[\w-]+$")]
    lowest: int
    highest: int
    speed: int | None = None

    def matches(self, other: State) -> bool:
        pairs = (self.lowest, other.lowest), (self.highest, other.highest), (self.speed, other.speed)
        return self.governor == other.governor and all(
            math.isclose(ours or 0, theirs or 0, rel_tol=_ROUNDING) for ours, theirs in pairs
        )

    def __str__(self) -> str:
        speed = f" at {self.speed / 1000:g} MHz" if self.speed else ""
        return f"{self.governor}{speed} within {self.lowest / 1000:g} to {self.highest / 1000:g} MHz"


class FrequencyPolicy(Struct, frozen=True):
    name: str
    cpus: tuple[int, ...]
    driver: str
    governor: str
    # Slowest first, and within the limits that the machine's owner has set.
    frequencies: tuple[int, ...]
    has_userspace: bool
    # Work per cycle, relative to the machine's other policies.
    capacity: float

    def state_at(self, khz: int, found: State) -> State:
        """What holds the policy at this frequency, or as near to it as the limits that were found allow."""
        khz = min(max(khz, found.lowest), found.highest)
        if self.has_userspace:
            return State("userspace", found.lowest, found.highest, khz)
        return State(found.governor, khz, khz)


def find_policies(root: Path, cpus: Collection[int]) -> list[FrequencyPolicy]:
    """The policies of these CPUs, each with only those of them that it has."""
    policies = []
    capacities = {tree.read_or(root / CPU_FOLDER / f"cpu{cpu}/cpu_capacity") for cpu in cpus}
    is_unequal = len(capacities) > 1 and all(map(str.isdecimal, capacities))
    for folder in tree.in_order((root / POLICY_FOLDER).glob("policy[0-9]*")):
        # A policy whose CPUs are all offline refuses to be read.
        with contextlib.suppress(OSError):
            if own := [cpu for cpu in tree.parse_cpus(tree.read(folder / "affected_cpus")) if cpu in cpus]:
                policies.append(_describe(root, folder, own, is_unequal))
    return policies


def fastest_policies(root: Path, cores: int) -> list[FrequencyPolicy]:
    """Those of so many usable CPUs. Raises `ControlError` if too few have one."""
    allowed = allowed_cpus(root)
    policies = find_policies(root, allowed)
    speeds = {cpu: policy.capacity * policy.frequencies[-1] for policy in policies for cpu in policy.cpus}
    if len(speeds) < cores:
        missing = ", ".join(str(cpu) for cpu in allowed if cpu not in speeds)
        raise ControlError(
            f"{root / POLICY_FOLDER} has no policy" + (f" for the CPUs {missing}" if speeds else ""),
            "On hardware, enable frequency scaling in the firmware and load its cpufreq driver. "
            "A virtual machine usually has none.",
        )
    chosen = set(sorted(speeds, key=lambda cpu: -speeds[cpu])[:cores])
    return [
        structs.replace(policy, cpus=cpus)
        for policy in policies
        if (cpus := tuple(cpu for cpu in policy.cpus if cpu in chosen))
    ]


def require_writable(root: Path, policy: FrequencyPolicy) -> None:
    """Raises `OSError`, and changes nothing."""
    by_userspace = ("scaling_governor", "scaling_setspeed") if policy.has_userspace else ()
    for name in (*by_userspace, "scaling_min_freq", "scaling_max_freq"):
        os.close(os.open(root / POLICY_FOLDER / policy.name / name, os.O_WRONLY))


def read_state(root: Path, name: str) -> State:
    folder = root / POLICY_FOLDER / name
    governor = tree.read(folder / "scaling_governor")
    speed = tree.read(folder / "scaling_setspeed") if governor == "userspace" else ""
    return State(
        governor,
        tree.read_number(folder / "scaling_min_freq"),
        tree.read_number(folder / "scaling_max_freq"),
        int(speed) if speed.isdecimal() else None,
    )


def running_khz(root: Path, name: str) -> int:
    """On x86 this is a measurement, and elsewhere mostly what the driver last asked for. 0 if unknown."""
    shown = tree.read_or(root / POLICY_FOLDER / name / "scaling_cur_freq")
    return int(shown) if shown.isdecimal() else 0


def write_state(root: Path, name: str, wanted: State, present: State, *, force: bool = False) -> None:
    """A limit that is as wanted is not written, unless forced: the kernel shows new limits after a delay,
    so a `present` that was just read may be out of date."""
    folder = root / POLICY_FOLDER / name
    limits = [
        ("scaling_min_freq", wanted.lowest, present.lowest),
        ("scaling_max_freq", wanted.highest, present.highest),
    ]
    # The limits must not cross, even for a moment.
    if wanted.lowest > present.highest:
        limits.reverse()
    if wanted.governor != present.governor:
        tree.write(folder / "scaling_governor", wanted.governor)
    for file, khz, was in limits:
        if force or khz != was:
            tree.write(folder / file, khz)
    if wanted.speed is not None:
        tree.write(folder / "scaling_setspeed", wanted.speed)


def _describe(root: Path, folder: Path, cpus: list[int], is_unequal: bool) -> FrequencyPolicy:
    state = read_state(root, folder.name)
    if not state.highest:
        raise OSError(errno.ENODATA, "its driver knows no frequency", str(folder))
    listed = sorted(set(map(int, tree.read_or(folder / "scaling_available_frequencies").split())))
    within = [khz for khz in listed if state.lowest <= khz <= state.highest]
    # This is a CPU's speed at its top frequency.
    capacity = tree.read_or(root / CPU_FOLDER / f"cpu{cpus[0]}/cpu_capacity")
    return FrequencyPolicy(
        folder.name,
        tuple(cpus),
        tree.read_or(folder / "scaling_driver", "unknown"),
        state.governor,
        tuple(within or _steps(state.lowest, state.highest)),
        "userspace" in tree.read_or(folder / "scaling_available_governors").split(),
        int(capacity) * 1000 / tree.read_number(folder / "cpuinfo_max_freq") if is_unequal else 1.0,
    )


def _steps(lowest: int, highest: int) -> list[int]:
    step = _STEP_KHZ * max(math.ceil((highest - lowest) / _STEP_KHZ / _MOST_STEPS), 1)
    return [*range(lowest or step, highest - step // 2, step), highest]
