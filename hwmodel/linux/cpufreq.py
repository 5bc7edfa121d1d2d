"""A cpufreq policy: CPUs that share a frequency, and the files through which it is set. All in kHz."""

from __future__ import annotations

import math
import os
from bisect import bisect_left
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from hwmodel.linux import tree
from hwmodel.linux.cpus import CPU_FOLDER

POLICY_FOLDER = f"{CPU_FOLDER}/cpufreq"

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


class FrequencyPolicy(Struct, frozen=True, kw_only=True):
    """One clock. Sibling threads each have a policy of their own, which are `tied` to the first."""

    name: str
    tied: tuple[str, ...] = ()
    cpus: tuple[int, ...]
    driver: str
    governor: str
    # What can be asked for: slowest first, and within the limits that the machine's owner has set.
    frequencies: tuple[int, ...]
    # How fast it is taken to run at each of those. They differ with boost, and after calibration.
    speeds: tuple[int, ...]
    # Above this frequency, the processor gives what its power and temperature allow. 0 if unknown.
    guaranteed: int
    has_userspace: bool
    # Work per cycle, relative to the machine's other policies.
    capacity: float

    def frequency_for(self, speed: int) -> int:
        """What to ask for, to run at least this fast."""
        return self.frequencies[bisect_left(self.speeds, speed, hi=len(self.speeds) - 1)]

    def state_at(self, khz: int, found: State) -> State:
        """What holds the policy at this frequency, or as near to it as the limits that were found allow."""
        khz = min(max(khz, found.lowest), found.highest)
        if self.has_userspace:
            return State("userspace", found.lowest, found.highest, khz)
        return State(found.governor, khz, khz)


def require_writable(root: Path, policy: FrequencyPolicy) -> None:
    """Raises `OSError`, and changes nothing."""
    by_userspace = ("scaling_governor", "scaling_setspeed") if policy.has_userspace else ()
    for name in (policy.name, *policy.tied):
        for file in (*by_userspace, "scaling_min_freq", "scaling_max_freq"):
            os.close(os.open(root / POLICY_FOLDER / name / file, os.O_WRONLY))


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
