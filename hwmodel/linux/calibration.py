"""Measures the machine's power at each frequency, and fits a profile to it."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from hwmodel.chip import ChipError
from hwmodel.linux.control import controlling
from hwmodel.linux.cpufreq import FrequencyPolicy
from hwmodel.linux.cpus import pin
from hwmodel.linux.meter import MachineMeter
from hwmodel.linux.remote import Remote
from hwmodel.linux.sensors import require_sensors

# The share of each step that is not measured, while clocks and sensors follow the change.
_SETTLING_SHARE = 0.3
# Of a cycle's energy at the top frequency. A slow CPU may add less than the sensors can tell from noise.
_LEAST_SHARE = 0.01
# It ends by itself if its parent is killed.
_SPINNER = """
import os, sys
print(flush=True)
while os.getppid() == int(sys.argv[1]):
    sum(range(100_000))
"""


class Curve(Struct):
    """For policies that are alike: the watts that one working CPU adds, at each of their frequencies.

    One that waits adds `idle_share` of that.
    """

    policies: list[str]
    mhz: list[float]
    measured_watts: list[float]
    fitted_watts: list[float]
    idle_share: float


class Calibration(Struct, kw_only=True):
    format: Literal[1] = 1
    sensors: list[str]
    idle_watts: float
    curves: list[Curve]
    profile: str


def calibrate(root: Path, name: str, seconds: float, announce: Callable[[str], None]) -> Calibration:
    """Each step takes `seconds`: the machine idle, and each kind at each frequency and idle at its top."""
    sensors = require_sensors(root)
    meter = MachineMeter(sensors)
    with controlling(root, None) as control:
        policies, curves = control.policies, []
        with contextlib.closing(Remote(control.address)) as remote:

            def watts_with(kind: Sequence[FrequencyPolicy], khz: int, *, works: bool) -> float:
                remote.set([khz if policy in kind else policy.frequencies[0] for policy in policies])
                with spinning([cpu for policy in kind for cpu in policy.cpus if works]):
                    watts = _mean_watts(meter, seconds)
                if warnings := remote.warnings():
                    raise ChipError(f"cannot calibrate: {warnings[0]}")
                step = f"{kind[0].name} at {khz / 1000:g} MHz" if kind else "all at their slowest"
                announce(f"{step}, {'working' if works else 'idle'}: {watts:.2f} W")
                return watts

            idle = watts_with([], 0, works=False)
            for alike in _kinds(policies):
                cpus = sum(len(policy.cpus) for policy in alike)
                steps = alike[0].frequencies
                waiting = (watts_with(alike, steps[-1], works=False) - idle) / cpus
                added = [(watts_with(alike, khz, works=True) - idle) / cpus for khz in steps]
                curves.append(fit_curve(alike, added, waiting))
    profile = _profile(name, policies, idle, curves)
    return Calibration(sensors=[one.name for one in sensors], idle_watts=idle, curves=curves, profile=profile)


def fit_curve(alike: Sequence[FrequencyPolicy], watts: list[float], waiting_watts: float) -> Curve:
    """The least-squares fit in which the energy of a cycle never falls as frequency rises.

    A profile needs that, since it stands for a voltage. `waiting_watts` are at the top frequency.
    """
    from scipy.optimize import isotonic_regression

    mhz = [khz / 1000 for khz in alike[0].frequencies]
    per_cycle = [one / at for one, at in zip(watts, mhz, strict=True)]
    rising = isotonic_regression(per_cycle, weights=[at**2 for at in mhz]).x
    if rising[-1] <= 0 or (len(watts) > 1 and watts[-1] <= watts[0]):
        raise ChipError(
            f"cannot calibrate: the power of {alike[0].name} did not rise with load and frequency. "
            "Stop other work, give slow sensors more --seconds, and see `lpel doctor`."
        )
    fitted = [float(max(one, _LEAST_SHARE * rising[-1])) * at for one, at in zip(rising, mhz, strict=True)]
    idle_share = min(max(waiting_watts / fitted[-1], 0.0), 1.0)
    return Curve([policy.name for policy in alike], mhz, watts, fitted, idle_share)


@contextlib.contextmanager
def spinning(cpus: Sequence[int]) -> Iterator[None]:
    """Keeps each of these CPUs at work."""
    with contextlib.ExitStack() as stack:
        for cpu in cpus:
            command = [sys.executable, "-I", "-S", "-c", _SPINNER, str(os.getpid())]
            process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0))
            stack.callback(process.kill)
            pin(process.pid, [cpu])
            assert process.stdout
            process.stdout.readline()
        yield


def _mean_watts(meter: MachineMeter, seconds: float) -> float:
    time.sleep(seconds * _SETTLING_SHARE)
    meter.start()
    try:
        time.sleep(seconds * (1 - _SETTLING_SHARE))
        measured = meter.take()
    finally:
        meter.stop()
    if measured.fault:
        raise ChipError(f"cannot calibrate: {measured.fault}")
    return sum(measured.joules.values()) / measured.seconds


def _kinds(policies: Sequence[FrequencyPolicy]) -> list[list[FrequencyPolicy]]:
    kinds: dict[object, list[FrequencyPolicy]] = {}
    for policy in policies:
        kinds.setdefault((policy.frequencies, policy.capacity), []).append(policy)
    return list(kinds.values())


def _profile(name: str, policies: Sequence[FrequencyPolicy], idle_watts: float, curves: list[Curve]) -> str:
    lines = [
        "# Fitted by `lpel calibrate`. The volts are not real: they carry the power through the formula.",
        "format = 1",
        f"name = {json.dumps(name, ensure_ascii=False)}",
        f"constant_watts = {idle_watts:.6g}",
    ]
    capacities = {policy.name: policy.capacity for policy in policies}
    for curve in curves:
        per_ghz = [watts / mhz * 1000 for watts, mhz in zip(curve.fitted_watts, curve.mhz, strict=True)]
        kind = curve.policies[0]
        lines += [
            "",
            f"[kinds.{kind}]",
            f"dynamic_watts = {per_ghz[-1]:.6g}",
            f"idle_share = {curve.idle_share:.3f}",
        ]
        lines += [f"capacity = {capacities[kind]:.6g}", "points = ["]
        for mhz, one in zip(curve.mhz, per_ghz, strict=True):
            lines.append(f"    {{ mhz = {mhz}, volts = {(one / per_ghz[-1]) ** 0.5:.6g} }},")
        lines.append("]")
    kind_of = {policy: curve.policies[0] for curve in curves for policy in curve.policies}
    for tile, policy in enumerate(policies):
        lines += ["", "[[islands]]", f'kind = "{kind_of[policy.name]}"', f"tiles = [{tile}]"]
        lines.append(f"cores_per_tile = {len(policy.cpus)}")
    return "\n".join([*lines, ""])
