"""Finds sensors that cover the machine's CPUs, and count no joule twice."""

from __future__ import annotations

import errno
import os
import re
from pathlib import Path
from typing import Literal

from msgspec import Struct

from hwmodel.chip import ChipError
from hwmodel.linux import tree
from hwmodel.linux.remedies import GRANT_ACCESS, MASKED, NO_SENSORS, Obstacle

CHOICE_VARIABLE = "LPEL_SENSORS"

# The hwmon drivers that watch a CPU or a board. Others watch graphics cards, disks or chargers.
_BOARD_DRIVERS = re.compile(r"power_meter|fam15h_power|ina\d+|sc[mp]i_sensors|apm_xgene")
# Two independent counters are almost never this close.
_MIRROR_JOULES = 1.0


class Sensor(Struct, frozen=True):
    """A counter's file holds microjoules and a gauge's microwatts. A battery's `path` is its folder."""

    name: str
    kind: Literal["counter", "gauge", "battery"]
    path: str
    wraps_at: int | None = None

    def read(self) -> float:
        """Joules for a counter, and otherwise watts. Raises `OSError`."""
        path = Path(self.path)
        return _battery_watts(path) if self.kind == "battery" else tree.read_number(path) / 1e6


class Findings(Struct):
    """The sensors to add up, and why better ones are not used."""

    sensors: list[Sensor]
    obstacles: list[Obstacle]


def find_sensors(root: Path) -> Findings:
    """RAPL's packages, or else a board's power monitor, or else the batteries."""
    if names := os.environ.get(CHOICE_VARIABLE):
        return Findings(_chosen(root, names), [])
    obstacles = []
    for find in (_packages, _board_monitor, _batteries):
        try:
            sensors = find(root)
            # Part of a machine must not pass for all of it, so one failure rules out the whole kind.
            for sensor in sensors:
                sensor.read()
        except PermissionError as error:
            obstacles.append(Obstacle(f"cannot read {tree.explain(error)}", GRANT_ACCESS))
        except _OnMains as error:
            obstacles.append(Obstacle(tree.explain(error), "Unplug the charger to measure by the battery."))
        except OSError as error:
            obstacles.append(Obstacle(f"cannot read {tree.explain(error)}", "See what `dmesg` says of it."))
        except _Ambiguous as error:
            remedy = f"Name those to add up, as in {CHOICE_VARIABLE}={error.args[0]}"
            obstacles.append(Obstacle(f"the monitors {', '.join(error.args)} may overlap", remedy))
        else:
            if sensors:
                return Findings(sensors, obstacles)
    return Findings([], [MASKED, *obstacles] if _is_masked(root) else obstacles or [NO_SENSORS])


def require_sensors(root: Path) -> list[Sensor]:
    found = find_sensors(root)
    if not found.sensors:
        raise ChipError(f"cannot measure this machine: {found.obstacles[0]}")
    return found.sensors


class _Ambiguous(Exception):
    """Nothing in sysfs says which of these rails feeds which."""


class _OnMains(OSError):
    pass


def _chosen(root: Path, names: str) -> list[Sensor]:
    known = {sensor.name: sensor for sensor in (*_zones(root), *_monitors(root), *_all_batteries(root))}
    try:
        # Each package has a zone of this name.
        memory = [name for name in known if name.endswith("/dram")] or ["dram"]
        wanted = (
            each
            for name in map(str.strip, names.split(","))
            for each in (memory if name == "dram" else [name])
        )
        sensors = [known[name] for name in dict.fromkeys(wanted)]
        for sensor in sensors:
            sensor.read()
    except KeyError as error:
        raise ChipError(
            f"{CHOICE_VARIABLE} names {error}, but this machine has {', '.join(known) or 'no sensors'}"
        ) from None
    except OSError as error:
        raise ChipError(f"{CHOICE_VARIABLE} names a sensor that fails: {tree.explain(error)}") from None
    return sensors


def _is_masked(root: Path) -> bool:
    """The zones are then still listed, but their links lead nowhere."""
    is_covered = " /sys/devices/virtual/powercap " in tree.read_or(root / "proc/self/mountinfo")
    folder = root / "sys/class/powercap"
    return is_covered or (folder.is_dir() and not all(link.exists() for link in folder.iterdir()))


def _zones(root: Path) -> list[Sensor]:
    """RAPL's zones, with a part of one named like "package-0/dram". A package that MMIO shows a second
    time has the same name there."""
    zones: dict[str, Sensor] = {}
    names: dict[str, str] = {}
    places = ("sys/class/powercap", "host/powercap/intel-rapl*", "host/powercap/intel-rapl*/intel-rapl*")
    folders = tree.in_order(folder for place in places for folder in root.glob(f"{place}/intel-rapl*:*"))
    for folder in sorted(folders, key=lambda folder: "mmio" in folder.name):
        if name := tree.read_or(folder / "name"):
            whole = names.get(folder.name.rpartition(":")[0])
            name = names[folder.name] = f"{whole}/{name}" if whole else name
            span = tree.read_or(folder / "max_energy_range_uj")
            wraps_at = int(span) if span.isdecimal() else 0
            zones.setdefault(name, Sensor(name, "counter", str(folder / "energy_uj"), wraps_at or None))
    return list(zones.values())


def _packages(root: Path) -> list[Sensor]:
    kept: list[Sensor] = []
    for zone in _zones(root):
        package = zone.name.partition("-die-")[0]
        dies = [other for other in kept if other.name.partition("-die-")[0] == package]
        is_whole_again = bool(dies) and zone.name == package
        is_package = package.startswith("package-") and "/" not in zone.name
        if is_package and not is_whole_again and not any(_mirrors(zone, die) for die in dies):
            kept.append(zone)
    return kept


def _mirrors(one: Sensor, other: Sensor) -> bool:
    """Some processors show the package's one counter once for each die."""
    before, between, after = one.read(), other.read(), one.read()
    if after < before:
        return between >= before - _MIRROR_JOULES or between <= after + _MIRROR_JOULES
    return before - _MIRROR_JOULES <= between <= after + _MIRROR_JOULES


def _monitors(root: Path) -> list[Sensor]:
    channels: dict[str, Sensor] = {}
    for folder in tree.in_order((root / "sys/class/hwmon").glob("hwmon*")):
        # The ACPI meter keeps its files in the device's folder.
        home = folder if (folder / "name").exists() else folder / "device"
        driver = tree.read_or(home / "name")
        for pattern in ("power*_input", "power*_average", "energy*_input"):
            for file in tree.in_order(home.glob(pattern)):
                name = f"{driver}/{folder.name}/{file.name.partition('_')[0]}"
                kind: Literal["counter", "gauge"] = "counter" if pattern.startswith("energy") else "gauge"
                channels.setdefault(name, Sensor(name, kind, str(file)))
    return list(channels.values())


def _board_monitor(root: Path) -> list[Sensor]:
    monitors = [one for one in _monitors(root) if _BOARD_DRIVERS.fullmatch(one.name.partition("/")[0])]
    if len(monitors) > 1:
        raise _Ambiguous(*(monitor.name for monitor in monitors))
    return monitors


def _all_batteries(root: Path) -> list[Sensor]:
    return [
        Sensor(folder.name, "battery", str(folder))
        for folder in tree.in_order((root / "sys/class/power_supply").glob("*"))
        # A mouse's battery has the scope Device.
        if tree.read_or(folder / "type") == "Battery" and tree.read_or(folder / "scope") != "Device"
    ]


def _batteries(root: Path) -> list[Sensor]:
    """Of two batteries, one may rest while the other drains."""
    batteries = _all_batteries(root)
    return [one for one in batteries if _is_draining(Path(one.path))] or batteries


def _is_draining(battery: Path) -> bool:
    return tree.read_or(battery / "status") == "Discharging"


def _battery_watts(battery: Path) -> float:
    if not _is_draining(battery):
        raise _OnMains(errno.ENODATA, "the battery is not discharging", str(battery))
    # Drivers disagree about the sign of a discharge.
    if (battery / "power_now").exists():
        return abs(tree.read_number(battery / "power_now")) / 1e6
    return abs(tree.read_number(battery / "current_now")) * tree.read_number(battery / "voltage_now") / 1e12
