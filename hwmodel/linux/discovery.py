"""Finds a machine's clocks and their operating points, and chooses the CPUs to run on. All in kHz."""

from __future__ import annotations

import contextlib
import errno
import math
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from msgspec import structs

from hwmodel.linux import tree
from hwmodel.linux.cpufreq import POLICY_FOLDER, FrequencyPolicy, read_state
from hwmodel.linux.cpus import CPU_FOLDER, allowed_cpus
from hwmodel.linux.remedies import ControlError
from hwmodel.linux.topology import module_of, packages, physical_cores, top_speeds

# For drivers that list no frequencies. Governors that move a step at a time need few steps.
_MOST_STEPS = 12
_STEP_KHZ = 100_000
# Intel's firmware lists boost as this much above the top frequency.
_BOOST_MARK_KHZ = 1000
# Assumed until it is calibrated, where nothing says how fast boost is.
_BOOST = 1.25
# What firmware gives as the highest performance when it does not mean a frequency.
_ANY_PERFORMANCE = 255
_INTEL_DRIVERS = ("intel_pstate", "intel_cpufreq")
_X86_DRIVERS = (*_INTEL_DRIVERS, "acpi-cpufreq")


def find_policies(root: Path, cpus: Collection[int]) -> list[FrequencyPolicy]:
    """One for each clock of these CPUs, with only those of them that it drives."""
    cores, speeds = physical_cores(root, cpus), top_speeds(root, cpus)
    policies: list[FrequencyPolicy] = []
    # By physical core: the place in `policies` of its clock.
    clocks: dict[int, int] = {}
    for folder in tree.in_order((root / POLICY_FOLDER).glob("policy[0-9]*")):
        # A policy whose CPUs are all offline refuses to be read.
        with contextlib.suppress(OSError):
            own = [cpu for cpu in tree.parse_cpus(tree.read(folder / "affected_cpus")) if cpu in cores]
            if not own:
                continue
            policy = _describe(root, folder, own, speeds.get(own[0]))
            # A clock runs at the highest frequency that any of its CPUs asks for.
            domain = tree.parse_cpus(tree.read_or(folder / "freqdomain_cpus"))
            # Small x86 cores come in modules with one cache and one clock, but each has a policy.
            domain += module_of(root, own[0]) if policy.driver in _X86_DRIVERS else []
            sharing = [cores[cpu] for cpu in (*own, *domain) if cpu in cores]
            place = next((clocks[core] for core in sharing if core in clocks), len(policies))
            clocks |= dict.fromkeys(sharing, place)
            if place == len(policies):
                policies.append(policy)
            else:
                first = policies[place]
                policies[place] = structs.replace(
                    first, cpus=first.cpus + policy.cpus, tied=(*first.tied, policy.name)
                )
    return policies


def fastest_policies(root: Path, cores: int) -> list[FrequencyPolicy]:
    """Those of so many usable CPUs. Raises `ControlError` if too few have one."""
    allowed = allowed_cpus(root)
    policies = find_policies(root, allowed)
    speeds = {cpu: policy.capacity * policy.speeds[-1] for policy in policies for cpu in policy.cpus}
    if len(speeds) < cores:
        missing = ", ".join(str(cpu) for cpu in allowed if cpu not in speeds)
        raise ControlError(
            f"{root / POLICY_FOLDER} has no policy" + (f" for the CPUs {missing}" if speeds else ""),
            "On hardware, enable frequency scaling in the firmware and load its cpufreq driver. "
            "A virtual machine usually has none.",
        )
    # A core's second thread adds less than any other core would. A package that is left alone can sleep.
    threads: Counter[int] = Counter()
    ranks, package = {}, packages(root, speeds)
    for cpu, core in sorted(physical_cores(root, speeds).items()):
        threads[core] += 1
        ranks[cpu] = (threads[core], -speeds[cpu], package[cpu], cpu)
    chosen = set(sorted(ranks, key=ranks.__getitem__)[:cores])
    return [
        structs.replace(policy, cpus=cpus)
        for policy in policies
        if (cpus := tuple(cpu for cpu in policy.cpus if cpu in chosen))
    ]


def _describe(root: Path, folder: Path, cpus: list[int], top_speed: int | None) -> FrequencyPolicy:
    state = read_state(root, folder.name)
    if not state.highest:
        raise OSError(errno.ENODATA, "its driver knows no frequency", str(folder))
    driver = tree.read_or(folder / "scaling_driver", "unknown")
    fastest = tree.read_number(folder / "cpuinfo_max_freq")
    listed = sorted(set(map(int, tree.read_or(folder / "scaling_available_frequencies").split())))
    asked = [khz for khz in listed if state.lowest <= khz <= state.highest]
    asked = asked or _steps(state.lowest, state.highest)
    speeds, guaranteed = list(asked), _guaranteed(root, folder, cpus[0], driver, asked)
    if driver == "acpi-cpufreq" and len(asked) > 1 and asked[-1] == max(listed, default=0):
        is_marked = asked[-1] - asked[-2] == _BOOST_MARK_KHZ
        # Asking for the top entry lets the processor boost. Older kernels have only the global switch.
        if tree.read_or(folder / "boost", tree.read_or(root / POLICY_FOLDER / "boost")) == "1":
            speeds[-1] = fastest if fastest > asked[-1] else round(asked[-1] // 10_000 * 10_000 * _BOOST)
            guaranteed = asked[-2]
        elif is_marked:
            del asked[-1], speeds[-1]
    return FrequencyPolicy(
        name=folder.name,
        cpus=tuple(cpus),
        driver=driver,
        governor=state.governor,
        frequencies=tuple(asked),
        speeds=tuple(speeds),
        guaranteed=min(guaranteed, asked[-1]),
        has_userspace="userspace" in tree.read_or(folder / "scaling_available_governors").split(),
        capacity=top_speed * 1000 / fastest if top_speed else 1.0,
    )


def _guaranteed(root: Path, folder: Path, cpu: int, driver: str, asked: list[int]) -> int:
    if "pstate" not in driver and driver not in _INTEL_DRIVERS:
        return asked[-1]
    if base := _number(folder / "base_frequency"):
        return base
    firmware = root / CPU_FOLDER / f"cpu{cpu}/acpi_cppc"
    sure, highest = _number(firmware / "guaranteed_perf"), _number(firmware / "highest_perf")
    # Intel's firmware may give a small core's top frequency as its nominal one.
    if driver in _INTEL_DRIVERS and 0 < sure < highest < _ANY_PERFORMANCE:
        return _number(folder / "cpuinfo_max_freq") * sure // highest
    # These drivers offer the whole turbo range, so without a figure nothing is sure.
    return _number(firmware / "nominal_freq") * 1000


def _number(path: Path) -> int:
    return int(text) if (text := tree.read_or(path)).isdecimal() else 0


def _steps(lowest: int, highest: int) -> list[int]:
    step = _STEP_KHZ * max(math.ceil((highest - lowest) / _STEP_KHZ / _MOST_STEPS), 1)
    return [*range(lowest or step, highest - step // 2, step), highest]
