"""Describes a machine as a chip: each cpufreq policy is an island of one tile."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from hwmodel.chip import Chip, ChipError, CoreKind, Island, Point, Tile
from hwmodel.linux.cpufreq import FrequencyPolicy, fastest_policies
from hwmodel.linux.remedies import ControlError
from hwmodel.profile import load_chip

# Assumed, as a share of the top voltage: Linux does not give voltages.
_LOWEST_VOLTS = 0.65


def discovered_chip(root: Path, cores: int) -> Chip:
    """The host, left alone. Without cpufreq, each CPU is an island with one operating point."""
    try:
        return _assumed_chip(fastest_policies(root, cores))
    except ControlError:
        return load_chip("host", cluster_cpus=cores)


def controlled_chip(policies: Sequence[FrequencyPolicy], profile: Chip | None = None) -> Chip:
    """Its power model is that of a calibrated `profile`, if there is one."""
    chip = _assumed_chip(policies)
    if profile and _shape(profile) != _shape(chip):
        raise ChipError(
            f"control=True drives this machine, but the chip {profile.name!r} has other cores or "
            "frequencies. Leave the chip out, or give a profile that `lpel calibrate` made here."
        )
    return dataclasses.replace(profile or chip, emulated=False, controlled=True)


def side_by_side(chips: Sequence[Chip]) -> Chip:
    """Several machines as one chip."""
    tiles: list[Tile] = []
    islands: list[Island] = []
    for chip in chips:
        core, tile, island = tiles[-1].cores.stop if tiles else 0, len(tiles), len(islands)
        for one in chip.tiles:
            tiles.append(
                Tile(island + one.island, one.kind, range(core + one.cores.start, core + one.cores.stop))
            )
        islands += [Island(one.kind, tuple(tile + own for own in one.tiles)) for one in chip.islands]
    watts = sum(chip.constant_watts for chip in chips)
    return dataclasses.replace(chips[0], tiles=tuple(tiles), islands=tuple(islands), constant_watts=watts)


def _assumed_chip(policies: Sequence[FrequencyPolicy]) -> Chip:
    """With the host's power model, spread over the frequencies."""
    flat = load_chip("host", cores=1).islands[0].kind
    kinds = [_assumed_kind(policy, flat) for policy in policies]
    bounds = [0, *accumulate(len(policy.cpus) for policy in policies)]
    return Chip(
        "host",
        tuple(Tile(index, kind, range(*bounds[index : index + 2])) for index, kind in enumerate(kinds)),
        tuple(Island(kind, (index,)) for index, kind in enumerate(kinds)),
        constant_watts=0.0,
        voltage_change_seconds=0.0,
        emulated=False,
    )


def _assumed_kind(policy: FrequencyPolicy, flat: CoreKind) -> CoreKind:
    lowest, highest = policy.frequencies[0], policy.frequencies[-1]
    points = tuple(
        Point(khz / 1000, 1 - (1 - _LOWEST_VOLTS) * (highest - khz) / max(highest - lowest, 1))
        for khz in policy.frequencies
    )
    return dataclasses.replace(
        flat,
        name=f"{highest / 1000:g} MHz",
        points=points,
        dynamic_watts=flat.dynamic_watts * flat.points[-1].mhz / points[-1].mhz,
        capacity=policy.capacity,
    )


def _shape(chip: Chip) -> list[tuple[int, list[float]]]:
    return [(len(tile.cores), [point.mhz for point in tile.kind.points]) for tile in chip.tiles]
