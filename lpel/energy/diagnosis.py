"""What this machine can measure and control, and what stands in the way."""

from __future__ import annotations

from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from hwmodel import load_chip
from hwmodel.linux import custody, tree
from hwmodel.linux.chip import discovered_chip
from hwmodel.linux.control import controllable_policies
from hwmodel.linux.cpufreq import FrequencyPolicy
from hwmodel.linux.cpus import allowed_cpus, cpu_quota
from hwmodel.linux.discovery import fastest_policies, find_policies
from hwmodel.linux.remedies import ControlError, Obstacle
from hwmodel.linux.sensors import find_sensors
from hwmodel.power import describe_model

# By the name that /proc gives, which is cut at 15 characters: the service of each.
_POWER_DAEMONS = {
    "auto-cpufreq": "auto-cpufreq",
    "cpufreqd": "cpufreqd",
    "power-profiles-": "power-profiles-daemon",
    "system76-power": "com.system76.PowerDaemon",
    "thermald": "thermald",
    "tuned": "tuned",
}


class Diagnosis(Struct, kw_only=True):
    format: Literal[1] = 1
    cores: int
    cpus: list[int]
    quota: float | None
    energy: Literal["measured", "modelled"]
    energy_source: str
    measuring_obstacles: list[Obstacle]
    policies: list[FrequencyPolicy]
    can_control: bool
    control_obstacles: list[Obstacle]
    cautions: list[Obstacle]

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    def __str__(self) -> str:
        quota = "" if self.quota is None else f", under a quota of {self.quota:g}"
        alike = Counter(map(_describe, self.policies))
        lines = [
            f"cores    {self.cores}, on {_listed(self.cpus)}{quota}",
            f"energy   {self.energy} by {self.energy_source}",
            *_advice(self.measuring_obstacles),
            f"control  {'yes' if self.can_control else 'no'}",
            *(f"         {count} × {policy}" for policy, count in alike.items()),
            *_advice(self.control_obstacles),
            *_advice(self.cautions),
        ]
        return "\n".join(lines)


def diagnose(root: Path, cores: int | None = None) -> Diagnosis:
    """For an instance of so many cores, or else for every CPU. Changes nothing."""
    cpus, found = allowed_cpus(root), find_sensors(root)
    count = load_chip("host", cores=cores).cores
    obstacles, cautions = [], []
    policies = find_policies(root, cpus)
    try:
        if cores:
            policies = fastest_policies(root, cores)
            cpus = sorted(cpu for policy in policies for cpu in policy.cpus)
        controllable_policies(root, cores)
        custody.require_free(root)
        if left := custody.saved_states(root):
            cause = f"an earlier instance has not put {', '.join(left)} back"
            cautions.append(Obstacle(cause, "Run: lpel doctor --restore"))
    except ControlError as error:
        obstacles.append(error.obstacle)
    sensors = " + ".join(sensor.name for sensor in found.sensors)
    return Diagnosis(
        cores=count,
        cpus=cpus,
        quota=cpu_quota(root),
        energy="measured" if sensors else "modelled",
        energy_source=sensors or describe_model(discovered_chip(root, count)),
        measuring_obstacles=found.obstacles,
        policies=policies,
        can_control=not obstacles,
        control_obstacles=obstacles,
        cautions=cautions + (_rivals(root) if policies else []),
    )


def _rivals(root: Path) -> list[Obstacle]:
    running = {tree.read_or(name) for name in (root / "proc").glob("[0-9]*/comm")}
    return [
        Obstacle(f"{service} runs, and may change frequencies too", f"Run: sudo systemctl stop {service}")
        for name, service in _POWER_DAEMONS.items()
        if name in running
    ]


def _describe(policy: FrequencyPolicy) -> str:
    steps, cpus = policy.speeds, len(policy.cpus)
    sure = f" (guaranteed to {policy.guaranteed / 1000:g})" if 0 < policy.guaranteed < steps[-1] else ""
    return (
        f"{cpus} {'CPU' if cpus == 1 else 'CPUs'}, {steps[0] / 1000:g} to {steps[-1] / 1000:g} MHz{sure}"
        f" in {len(steps)} points, {policy.driver} with {policy.governor},"
        f" set by {'scaling_setspeed' if policy.has_userspace else 'the limits'}"
    )


def _listed(cpus: list[int]) -> str:
    """As the kernel writes them."""
    runs = [[cpu for _, cpu in run] for _, run in groupby(enumerate(cpus), lambda pair: pair[1] - pair[0])]
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return f"{'CPU' if len(cpus) == 1 else 'CPUs'} {','.join(spans)}"


def _advice(obstacles: list[Obstacle]) -> list[str]:
    return [f"         problem: {one.cause}\n         remedy:  {one.remedy}" for one in obstacles]
