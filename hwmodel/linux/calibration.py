"""Measures the machine's power at each frequency, and fits a profile to it."""

from __future__ import annotations

import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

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
# A point that is not this much faster than the one below it is left out.
_LEAST_GAIN = 1.02
# For each line of input it prints its laps for each CPU second. Its input ends if its parent is killed.
_SPINNER = """
import os, select, time
laps, since = 0, 0.0
while True:
    sum(range(100_000))
    laps += 1
    if select.select([0], [], [], 0)[0]:
        if not os.read(0, 1):
            break
        print(laps / (time.process_time() - since), flush=True)
        laps, since = 0, time.process_time()
"""


class Curve(Struct):
    """For policies that are alike: the watts that one working CPU adds, at each of their frequencies.

    One that waits adds `idle_share` of that. `mhz` is what was delivered when `asked_mhz` was set, and
    `capacity` is the work that was done in a cycle.
    """

    policies: list[str]
    mhz: list[float]
    measured_watts: list[float]
    fitted_watts: list[float]
    idle_share: float
    asked_mhz: list[float]
    capacity: float


class Step(NamedTuple):
    """What was asked for, and what one working CPU then added and did."""

    khz: int
    watts: float
    laps_per_second: float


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

            def measure(kind: Sequence[FrequencyPolicy], point: int, *, works: bool) -> tuple[float, float]:
                remote.set([policy.speeds[point if policy in kind else 0] for policy in policies])
                with spinning([cpu for policy in kind for cpu in policy.cpus if works]) as rate:
                    time.sleep(seconds * _SETTLING_SHARE)
                    rate()
                    watts, laps = _mean_watts(meter, seconds * (1 - _SETTLING_SHARE)), rate()
                if warnings := remote.warnings():
                    raise ChipError(f"cannot calibrate: {warnings[0]}")
                step = f"{kind[0].name} at {kind[0].frequencies[point] / 1000:g} MHz" if kind else None
                announce(f"{step or 'all at their slowest'}, {'working' if works else 'idle'}: {watts:.2f} W")
                return watts, laps

            idle, _ = measure([], 0, works=False)
            for alike in _kinds(policies):
                cpus, steps = sum(len(policy.cpus) for policy in alike), []
                waiting = (measure(alike, -1, works=False)[0] - idle) / cpus
                for point, khz in enumerate(alike[0].frequencies):
                    watts, laps = measure(alike, point, works=True)
                    steps.append(Step(khz, (watts - idle) / cpus, laps))
                curves.append(curve := fit_curve(alike, steps, waiting))
                if useless := len(steps) - len(curve.mhz):
                    announce(f"{alike[0].name}: {useless} higher points did no more work, and are left out")
    profile = _profile(name, policies, idle, curves)
    return Calibration(sensors=[one.name for one in sensors], idle_watts=idle, curves=curves, profile=profile)


def fit_curve(alike: Sequence[FrequencyPolicy], steps: list[Step], waiting_watts: float) -> Curve:
    """The least-squares fit in which the energy of a cycle never falls as frequency rises.

    A profile needs that, since it stands for a voltage. `waiting_watts` are at the top frequency.
    """
    from scipy.optimize import isotonic_regression

    sure = [step for step in steps if step.khz <= alike[0].guaranteed] or steps[:1]
    laps_per_khz = statistics.median(step.laps_per_second / step.khz for step in sure)
    delivered = {step.khz / 1000: step for step in sure}
    for step in steps[len(sure) :]:
        if (speed := round(step.laps_per_second / laps_per_khz / 1000)) > _LEAST_GAIN * max(delivered):
            delivered[speed] = step
    mhz, watts = list(delivered), [step.watts for step in delivered.values()]
    per_cycle = [one / at for one, at in zip(watts, mhz, strict=True)]
    rising = isotonic_regression(per_cycle, weights=[at**2 for at in mhz]).x
    if rising[-1] <= 0 or (len(watts) > 1 and watts[-1] <= watts[0]):
        raise ChipError(
            f"cannot calibrate: the power of {alike[0].name} did not rise with load and frequency. "
            "Stop other work, give slow sensors more --seconds, and see `lpel doctor`."
        )
    fitted = [float(max(one, _LEAST_SHARE * rising[-1])) * at for one, at in zip(rising, mhz, strict=True)]
    idle_share = min(max(waiting_watts / fitted[-1], 0.0), 1.0)
    asked = [step.khz / 1000 for step in delivered.values()]
    return Curve([policy.name for policy in alike], mhz, watts, fitted, idle_share, asked, laps_per_khz)


@contextlib.contextmanager
def spinning(cpus: Sequence[int]) -> Iterator[Callable[[], float]]:
    """Keeps each of these CPUs at work. Gives a function for their mean rate of work since its last call."""
    command, pipe = [sys.executable, "-I", "-S", "-c", _SPINNER], subprocess.PIPE
    spinners: list[subprocess.Popen[bytes]] = []

    def rate() -> float:
        for spinner in spinners:
            assert spinner.stdin
            spinner.stdin.write(b"\n")
        return sum(float(each.stdout.readline()) for each in spinners if each.stdout) / max(len(cpus), 1)

    with contextlib.ExitStack() as stack:
        for cpu in cpus:
            spinner = stack.enter_context(
                subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, process_group=0)
            )
            stack.callback(spinner.kill)
            pin(spinner.pid, [cpu])
            spinners.append(spinner)
        rate()
        yield rate


def _mean_watts(meter: MachineMeter, seconds: float) -> float:
    meter.start()
    try:
        time.sleep(seconds)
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
    most = max(curve.capacity for curve in curves)
    for curve in curves:
        per_ghz = [watts / mhz * 1000 for watts, mhz in zip(curve.fitted_watts, curve.mhz, strict=True)]
        kind = curve.policies[0]
        lines += [
            "",
            f"[kinds.{kind}]",
            f"dynamic_watts = {per_ghz[-1]:.6g}",
            f"idle_share = {curve.idle_share:.3f}",
        ]
        lines += [f"capacity = {curve.capacity / most:.4g}", "points = ["]
        for mhz, asked, one in zip(curve.mhz, curve.asked_mhz, per_ghz, strict=True):
            asking = "" if asked == mhz else f", asked_mhz = {asked}"
            lines.append(f"    {{ mhz = {mhz}, volts = {(one / per_ghz[-1]) ** 0.5:.6g}{asking} }},")
        lines.append("]")
    kind_of = {policy: curve.policies[0] for curve in curves for policy in curve.policies}
    for tile, policy in enumerate(policies):
        lines += ["", "[[islands]]", f'kind = "{kind_of[policy.name]}"', f"tiles = [{tile}]"]
        lines.append(f"cores_per_tile = {len(policy.cpus)}")
    return "\n".join([*lines, ""])
